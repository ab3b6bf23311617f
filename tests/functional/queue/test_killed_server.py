"""Clients join the queue and release their cards, while a real server is killed under them."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import requests

from tests.support.cloud import CLAIMS
from tests.support.hardware import card
from tests.support.queue import member, set_quota
from tests.support.waiting import wait_for

PER_PROJECT, PER_USER = 4, 3
_HELD = """
    SELECT project_id, user_id, COUNT(*) FROM accelyard_holds
    WHERE ended_at IS NULL GROUP BY project_id, user_id
"""
_SERVED = """
    SELECT instance_uuid, COUNT(*), COUNT(DISTINCT started_at) FROM accelyard_holds
    GROUP BY instance_uuid
"""
_ACTIVE = "SELECT uuid FROM accelyard_claims WHERE state = 'active'"


def test_no_waiter_is_lost_or_served_twice_and_no_quota_is_passed(
    make_cloud, commands, clock, tmp_path
):
    # This replica's jobs do not run until the end, so until then the real server does it all.
    cloud = make_cloud("[conductor]\nhost_grace_period = 999999\n", alone=True)
    for name in "ab":
        cloud.add_host(name).send(*(card(name, bus) for bus in (1, 2, 3)))
    set_quota(cloud, cards=PER_PROJECT, cards_per_user=PER_USER)
    users = [member(cloud, f"user{n}", f"project{n % 2}") for n in range(4)]
    rng = random.Random(17)
    asked = [
        (rng.choice(users), {"key": str(n), "count": rng.randint(1, 3), "queue": True})
        for n in range(36)
    ]
    answered = {}

    def check_quotas():
        held = cloud.sql(_HELD)
        for project, _, cards in held:
            assert cards <= PER_USER
            assert sum(each[2] for each in held if each[0] == project) <= PER_PROJECT

    def release_all(url):
        for (uuid,) in cloud.sql(_ACTIVE):
            headers = cloud.admin.headers
            requests.delete(f"{url}{CLAIMS}/{uuid}", headers=headers, timeout=60).raise_for_status()
            check_quotas()

    def act(url, user, body):
        """A call that gets no answer is repeated later, with the same key."""
        if body["key"] not in answered:
            answer = requests.post(url + CLAIMS, json=body, headers=user.headers, timeout=60)
            assert answer.status_code == 201, answer.text
            answered[body["key"]] = answer.json()["uuid"], body["count"]
            check_quotas()
            if int(body["key"]) % 4 == 3:
                release_all(url)

    def until_killed(server, last, user, body):
        with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            act(server.url, user, body)
        if len(answered) >= last:
            server.process.kill()

    for last in (rng.randint(8, 14), rng.randint(20, 28)):
        state = ("--state-dir", tmp_path / "real", "--port", 0)
        server = commands.start("serve", "--config-file", cloud.config_file, *state)
        assert server.url
        with ThreadPoolExecutor(4) as pool:
            for call in [pool.submit(until_killed, server, last, *each) for each in asked]:
                call.result()
        server.process.wait()
        assert cloud.admin.get("/api/v1/queue")["total"]

    def all_served():
        release_all(cloud.url)
        clock.advance(seconds=10)
        check_quotas()
        return not cloud.admin.get(CLAIMS)["claims"]

    for user, body in asked:
        act(cloud.url, user, body)
    wait_for(all_served, 120)

    served = {uuid: (cards, times) for uuid, cards, times in cloud.sql(_SERVED)}
    assert served == {uuid: (count, 1) for uuid, count in answered.values()}
    assert len(served) == len(cloud.admin.get(f"{CLAIMS}?all=true")["claims"]) == len(asked)
