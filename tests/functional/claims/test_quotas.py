import json
import random
import threading
from collections import Counter
from contextlib import closing
from functools import partial

import pytest

from accelyard.auth import local
from tests.support.cloud import CLAIMS, Cloud, User, all_at_once
from tests.support.hardware import card
from tests.support.pages import Visitor

QUOTAS = "/api/v1/quotas"
H100 = {"model_name": "NVIDIA H100 80GB HBM3", "memory_mib": 81559}
T4 = {"model_name": "Tesla T4", "memory_mib": 15360}


def add_hosts(cloud, names="ab"):
    """Each has three H100s and three T4s."""
    for name in names:
        facts = enumerate([H100] * 3 + [T4] * 3, 1)
        cloud.add_host(name).send(*(card(name, bus, **kind) for bus, kind in facts))
    cloud.settle()


@pytest.fixture
def lab(make_cloud):
    add_hosts(cloud := make_cloud(alone=True))
    return cloud


def token(cloud, name, project="alpha", role="member"):
    return cloud.service.db.write(local.create, None, name, project_id=project, roles=[role])


def member(cloud, name, project="alpha", role="member"):
    return User(cloud, token(cloud, name, project, role))


def set_quota(cloud, **fields):
    answer = cloud.admin.call("POST", QUOTAS, fields)
    assert answer.status_code == 200, answer.text
    return answer.json()


def claimed(user, **need):
    answer = user.call("POST", CLAIMS, need)
    assert answer.status_code == 201, answer.text
    return answer.json()


def over(user, path=CLAIMS, **body):
    error = user.call("POST", path, body).json()["error"]
    assert error["code"] == "over_quota", error
    return error["message"]


def release(user, claim):
    assert user.call("DELETE", f"{CLAIMS}/{claim['uuid']}").status_code == 200


def test_a_member_claims_once_a_quota_covers_their_project(lab):
    ann, bob = member(lab, "ann"), member(lab, "bob", "beta")
    refused = ann.call("POST", CLAIMS, {})
    assert refused.status_code == 403 and "No quota covers the project 'alpha'" in refused.text

    set_quota(lab, project_id="alpha", cards=2)
    claim = claimed(ann)
    assert bob.call("POST", CLAIMS, {}).status_code == 403
    assert member(lab, "eve", role="reader").call("POST", CLAIMS, {}).status_code == 403
    assert ann.call("POST", QUOTAS, {"project_id": "alpha", "cards": 9}).status_code == 403
    assert bob.get(QUOTAS)["quotas"] == []
    assert bob.call("GET", "/api/v1/allowance?project_id=alpha").status_code == 403

    assert lab.admin.call("DELETE", f"{QUOTAS}?project_id=alpha").status_code == 200
    assert ann.call("POST", CLAIMS, {}).status_code == 403
    release(ann, claim)
    set_quota(lab, default=True, cards="unlimited")
    claimed(bob)
    actions = [event["action"] for event in lab.admin.get("/api/v1/events")["events"]]
    assert (actions.count("quota.set"), actions.count("quota.delete")) == (2, 1)


def test_an_operators_rule_wins_over_a_quota(make_cloud, tmp_path):
    (tmp_path / "policy.yaml").write_text("accelyard:claim:create: role:manager and has_quota:True")
    add_hosts(cloud := make_cloud(alone=True), "a")
    manager = member(cloud, "max", role="manager")
    assert manager.call("POST", CLAIMS, {}).status_code == 403

    set_quota(cloud, default=True, cards=1)

    assert member(cloud, "ann").call("POST", CLAIMS, {}).status_code == 403
    claimed(manager)


def test_limits_by_project_user_and_model_hold_for_needs_and_profiles(lab):
    ann, bob = member(lab, "ann"), member(lab, "bob")
    set_quota(lab, default=True, cards=1, cards_per_user=3)
    set_quota(lab, project_id="alpha", cards=5)
    set_quota(lab, project_id="alpha", model="H100", cards=1)
    lab.add_profile("two", *[{"resources:PGPU": "1"}] * 2)

    assert over(ann, count=2, models=["h100"]) == (
        "The quota of project alpha is 1 H100 card: this would take 2."
    )
    first = claimed(ann, models=["h100"])
    # The model that is liked best is over its quota, so the next is given.
    assert claimed(bob, models=["h100", "t4"])["cards"][0]["model"] == "Tesla T4"
    assert {entry["model"] for entry in claimed(ann, profile="two")["cards"]} == {"Tesla T4"}
    assert over(ann) == (
        "The quota of ann in project alpha is 3 cards: it holds 3, and this would add 1."
    )
    assert "project alpha is 5 cards: it holds 4" in over(bob, profile="two")
    assert "project alpha is 5 cards" in over(lab.admin, count=2, project_id="alpha")
    assert "project beta is 1 card" in over(member(lab, "cat", "beta"), count=2)

    set_quota(lab, project_id="alpha", user_id="ann", cards="unlimited")
    claimed(ann)
    assert "keep them" in set_quota(lab, project_id="alpha", cards=4)["warnings"][0]
    assert "accelyard_projects_at_quota 1.0" in lab.admin.call("GET", "/metrics").text
    release(ann, first)
    assert "it holds 4" in over(bob)
    assert [tuple(limit.values()) for limit in bob.get("/api/v1/allowance")["limits"]] == [
        (None, None, 4, 4),
        ("bob", None, 3, 1),
        (None, "H100", 1, 0),
    ]


def test_a_part_of_a_card_counts_for_its_share_and_a_vm_not_at_all(cloud):
    host = cloud.add_host()
    host.send(card("a"), card("a", 2, kind="VGPU", functions=range(7)))
    cloud.settle()
    cloud.boot(host)
    set_quota(cloud, project_id="alpha", cards=0.5)

    answers = [cloud.claim("VGPU", project_id="alpha") for _ in range(4)]

    assert [answer.status_code for answer in answers] == [201, 201, 201, 409]
    assert "is 0.5 cards: it holds 0.43, and this would add 0.14." in answers[3].text


def test_no_claim_outlasts_the_longest(lab, clock):
    ann = member(lab, "ann")
    set_quota(lab, default=True, longest="2 days")
    assert "last 2d, not 49h" in over(ann, duration="49h")
    endless, short = claimed(ann), claimed(ann, duration="30h")
    extend = f"{CLAIMS}/{short['uuid']}/extend"

    clock.skip(hours=24)
    assert "Ask for 23h59m or less." in over(ann, extend, duration="25h")
    assert ann.call("POST", extend, {"duration": "23h"}).status_code == 200
    clock.advance(hours=22)
    assert len(ann.get(CLAIMS)["claims"]) == 2
    clock.advance(hours=3)

    assert ann.get(CLAIMS)["claims"] == []
    assert ann.get(f"{CLAIMS}/{endless['uuid']}")["reason"] == "it expired"


def test_claims_that_race_on_two_replicas_fill_a_quota_exactly(cloud, database_url):
    # No two claims share a host's lock, so only the quota's keeps them apart.
    hosts = [cloud.add_host(name, gpus=1).name for name in "abcdefgh"]
    cloud.settle()
    set_quota(cloud, default=True, cards_per_user=2)
    set_quota(cloud, project_id="alpha", cards=3)
    tokens = [token(cloud, name) for name in ("ann", "bob")]
    # All have found the quota empty before any of them takes its card.
    together = threading.Barrier(len(hosts), timeout=60)
    cloud.placement.before_call = lambda call: call.startswith("PUT /alloc") and together.wait()

    with closing(Cloud(cloud.folder, database_url, cloud.placement, cloud.nova, "")) as replica:
        users = [User(server, secret) for server in (cloud, replica) for secret in tokens] * 2
        asks = zip(users, hosts, strict=True)
        answers = all_at_once(
            *(partial(user.call, "POST", CLAIMS, {"host": host}) for user, host in asks)
        )

    made = [answer.json() for answer in answers if answer.status_code == 201]
    assert sorted(Counter(claim["user_id"] for claim in made).values()) == [1, 2]
    assert sum("over_quota" in answer.text for answer in answers) == 5
    cloud.settle()
    assert sum(bool(device["holders"]) for device in cloud.devices()) == 3


@pytest.mark.parametrize("seed", range(2))
def test_a_claim_is_refused_exactly_when_it_would_pass_a_limit(make_cloud, seed):
    """The limits are kept here as plain numbers too. The fleet always has room."""
    add_hosts(cloud := make_cloud(alone=True), "abcdefgh")
    rng, limits, held, outcomes = random.Random(seed), {}, [], Counter()
    people = {(p, name): member(cloud, name, p) for p in ("alpha", "beta") for name in ("x", "y")}
    set_quota(cloud, default=True, cards=4)
    limits[None, None, "cards"] = 4

    def fits(project, user, model, count):
        for counted in (None, model):
            for field, users in (("cards", "xy"), ("cards_per_user", user)):
                most = limits.get((project, counted, field), limits.get((None, counted, field), 99))
                mine = (c for c in held if c[0] == project and c[1] in users)
                if count + sum(c[3] for c in mine if counted in (None, c[2])) > most:
                    return False
        return True

    for _ in range(70):
        (project, user), roll = rng.choice(list(people)), rng.random()
        if roll < 0.15:
            owner, model = rng.choice([None, project]), rng.choice([None, "h100", "t4"])
            field, most = rng.choice(["cards", "cards_per_user"]), rng.randint(1, 5)
            set_quota(cloud, project_id=owner, default=not owner, model=model, **{field: most})
            limits[owner, model, field] = most
        elif roll < 0.4 and held:
            release(cloud.admin, held.pop(rng.randrange(len(held)))[4])
        else:
            model, count = rng.choice(["h100", "t4"]), rng.randint(1, 2)
            answer = people[project, user].call("POST", CLAIMS, {"models": [model], "count": count})
            outcomes[expected := fits(project, user, model, count)] += 1
            assert (answer.status_code == 201) == expected, answer.text
            if expected:
                held.append((project, user, model, count, answer.json()))
            else:
                assert answer.json()["error"]["code"] == "over_quota"
    assert min(outcomes[True], outcomes[False]) >= 5


def test_a_quota_that_is_unclear_is_refused(cloud):
    for fields, words in [
        ({"cards": 1}, "either a project or the default"),
        ({"default": True}, "Give a limit"),
        ({"default": True, "cards": "four"}, "must be a number"),
        ({"default": True, "cards": 1e300}, "must be a number"),
        ({"default": True, "longest": "0"}, "give each number its unit"),
        ({"default": True, "model": "a100,h100", "cards": 1}, "for one model"),
        ({"default": True, "model": "h100", "longest": "1d"}, "holds for all models"),
        ({"project_id": "Alpha", "cards": 1}, "Did you mean 'alpha'"),
        ({"project_id": "default", "cards": 1}, "For the default quota"),
        ({"project_id": " ", "cards": 1}, "The project must be"),
    ]:
        answer = cloud.admin.call("POST", QUOTAS, fields)
        assert answer.status_code == 400 and words in answer.text, answer.text
    assert cloud.admin.get(QUOTAS)["quotas"] == []


def test_the_commands(lab, commands, monkeypatch):
    monkeypatch.setenv("ACCELYARD_URL", lab.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", lab.admin.headers["X-Auth-Token"])

    def run(line):
        return commands.run(*line.split())

    assert run("quota set alpha --cards 2 --longest 3d").returncode == 0
    assert "Did you mean h100?" in run("quota set alpha --model h1000 --cards 1").stderr
    made = run("claim create --count 2 --min-memory 40G --project alpha --format json")
    assert [entry["model"] for entry in json.loads(made.stdout)["cards"]] == [
        H100["model_name"]
    ] * 2
    refused = run("claim create --model t4 --project alpha")
    assert (refused.returncode, "quota of project alpha" in refused.stderr) == (5, True)
    shown = " ".join(run("quota show alpha").stdout.split())
    assert shown.endswith("alpha 2 2 alpha h1000 0 1 A claim may last 3d.")
    assert run("quota delete alpha --model H1000").returncode == 0
    (quota,) = json.loads(run("quota list --format json").stdout)
    assert (quota["cards"], quota["used"], quota["longest"]) == (2, 2, "3d")


def test_the_quotas_page_and_the_claim_form(lab):
    admin = Visitor(lab.url, token=lab.token("admin", project="ops"))
    ann = Visitor(lab.url, token=token(lab, "ann"))
    assert ann.open("claim").status == 403
    refused = admin.send("quotas/set", project_id="alpha", cards="many")
    assert refused.status == 400 and 'value="many"' in refused.html
    admin.send("quotas/set", project_id="alpha", cards="3", longest="1d")

    form = ann.read("claim").text
    assert "alpha holds 0 of 3 cards. A claim may last 1d" in form
    assert "NVIDIA H100 80GB HBM3 (80G) 6 of 6 free, up to 3 on one host" in form
    fields = {"once": "same", "count": "2", "model": [H100["model_name"]]}
    first, second = ann.send("claim", **fields), ann.send("claim", **fields)
    assert first.url == second.url and "Claimed." in first.text
    assert "it holds 2" in ann.send("claim", count="2").text
    assert "The largest such card has 80G" in ann.send("claim", min_memory="96 GB").text
    assert admin.read("quotas").rows("Use of quotas") == [["alpha", "2", "67% 2 of 3", "1d"]]

    changed = admin.send("quotas/set?project_id=alpha", cards="4", longest="")
    assert changed.rows("Quotas")[0][:4] == ["alpha", "4", "not set", "not set"]
    assert "There is no quota yet." in admin.send("quotas/delete?project_id=alpha").text
    assert admin.open("quotas/set?project_id=alpha").status == 404
