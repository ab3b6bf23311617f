"""Holders hear of their own cards and claims, at addresses that no user chose."""

import pytest

from accelyard.auth import local
from accelyard.conductor.notify.outbox import tell
from accelyard.config.files import Config
from accelyard.config.notify import NotifySettings
from accelyard.model.errors import BadConfiguration
from accelyard.model.notices import Holders, NoticeKind
from accelyard.server import receivers
from tests.support.cloud import CLAIMS, User

KEY = "whsec_" + "A" * 32
MAIL = "mailto://ann:hunter2@127.0.0.1?from=gpus@example.org"


def configured(folder, text):
    (file := folder / "notify.conf").write_text(text)
    config = Config([file])
    return receivers.configured(config, NotifySettings.read(config))


def test_each_holder_hears_only_of_their_own(make_cloud, clock, smtp, hook):
    cloud = make_cloud(
        f"[notify]\n{hook.config}holder_url = {smtp.url}\nuser_addresses = ann: ann@example.org\n"
        "project_addresses = vision:vision@example.org, speech:speech@example.org\n",
        alone=True,
    )

    def person(name, project):
        token = cloud.service.db.write(
            local.create, None, name, project_id=project, roles=["admin"]
        )
        return User(cloud, token)

    def mail():
        taken, smtp.messages = smtp.messages, []
        return {to: message.body for message in taken for to in message.to}

    host = cloud.add_host(gpus=3)
    stranger = "x@evil.example&to=y@evil.example"
    people = {"ann": "vision", "bo": "speech", stranger: "other"}
    ann, bo, _ = (
        cloud.claim(by=person(name, project), duration="8h" if name == "ann" else "2d").json()
        for name, project in people.items()
    )
    cloud.service.db.write(
        tell,
        NoticeKind.HELD_CARD_FAILED,
        "It failed.\r\nBcc: z@evil.example",
        to=Holders(host_name="a"),
    )
    cloud.settle()

    bodies = mail()
    assert bodies.keys() == {"ann@example.org", "vision@example.org", "speech@example.org"}
    for to, body in bodies.items():
        own = bo if to.startswith("speech") else ann
        (line,) = body.splitlines()
        assert line.endswith(f"Claim {own['uuid']}: It failed. Bcc: z@evil.example")
    (failed,) = cloud.admin.get("/api/v1/notifications?state=failed")["notifications"]
    assert failed["error"] == f"No address is known for user {stranger} of project other."
    assert {notice["holder"]["project_id"] for notice in hook.notices} == set(people.values())
    assert len(hook.messages) == 1
    assert cloud.alpha.call("GET", "/api/v1/notifications").status_code == 403

    def reminders_after(**duration):
        clock.skip(**duration)
        host.report()
        cloud.settle()
        return mail()

    assert reminders_after(hours=6) == {}
    for _ in range(2):
        reminded = reminders_after(minutes=90)
        assert reminded.keys() == {"ann@example.org", "vision@example.org"}
        assert f"accelyard claim extend {ann['uuid'][:8]}" in reminded["ann@example.org"]
        assert reminders_after(minutes=5) == {}
        extended = cloud.admin.call("POST", f"{CLAIMS}/{ann['uuid']}/extend", {"duration": "2h"})
        assert extended.status_code == 200
        assert reminders_after(minutes=5) == {}

    tested = cloud.admin.call("POST", "/api/v1/notifications/test", {"user_id": "ann"}).json()
    assert tested == {"results": [{"receiver": "holders", "state": "sent", "error": None}]}
    assert mail().keys() == {"ann@example.org"}


def test_urls_are_read_as_people_list_them(tmp_path):
    text = f"[notify]\nurls = {MAIL}&to=a@example.org,b@example.org, json://127.0.0.1,\n"
    text += f"  JSON://127.0.0.1/2\nurls = {MAIL}\nurls =\n"
    text += 'urls = "json://127.0.0.1/3"; "json://127.0.0.1/4"\n'
    names = [receiver.name for receiver in configured(tmp_path, text)]
    assert names == ["mailto", "json", "json-2", "mailto-2", "json-3", "json-4"]


def test_a_key_on_a_line_of_its_own_is_not_taken_for_an_options_name(tmp_path):
    keys = f"{KEY},\n  whsec_{'B' * 42}A= {KEY}"
    (file := tmp_path / "notify.conf").write_text(
        f"[notify]\nwebhook_url = http://127.0.0.1\nwebhook_secret = {keys}\n"
    )
    config = Config([file])
    assert len(NotifySettings.read(config).webhook_keys) == 3
    assert [option.name for option in config.written] == ["webhook_url", "webhook_secret"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("urls = hunter2", "number 1 does not start with a scheme"),
        ("urls = nosuch://hunter2", "the nosuch URL is not one that Apprise can use"),
        ("urls = slack://hunter2", "the slack URL is not one that Apprise can use"),
        (f"urls = {MAIL}&to=ops", "valid addresses"),
        ("urls = mailto://ann:hunter2#1@127.0.0.1?from=gpus@example.org", "needs a server"),
        ("urls = json://127.0.0.1:99999/hunter2", "the json URL is not one"),
        ("webhook_url = http://127.0.0.1/hunter2,http://127.0.0.1/b", "must be one URL"),
        ("webhook_url = ftp://127.0.0.1/hunter2", "must be one URL"),
        ("webhook_url = http://127.0.0.1:hunter2/", "must be one URL"),
        ("webhook_url = http://127.0.0.1/hunter2", "needs a webhook_secret"),
        ("webhook_url = http://127.0.0.1\nwebhook_secret = hunter2é", "24 to 64 bytes"),
        (f"webhook_url = http://127.0.0.1\nwebhook_secret = {KEY}\nwebhook_ca_file = x", "PEM"),
        (f"holder_url = {MAIL}\nuser_addresses = ann", "is not like"),
        (f"holder_url = {MAIL}\nuser_addresses = a:a@x.org, a:b@x.org", "two addresses"),
        (f"holder_url = {MAIL}&bcc=c@x.org\nuser_addresses = a:a@x.org", "no recipient"),
        ("holder_url = json://127.0.0.1/hunter2\nuser_addresses = a:a@x.org", "must be a mailto"),
    ],
)
def test_a_bad_setting_is_named_and_its_secret_is_not(tmp_path, log, options, cause):
    with pytest.raises(BadConfiguration, match=cause) as refusal:
        configured(tmp_path, f"[notify]\n{options}\n")
    assert "hunter2" not in f"{refusal.value}{log.getvalue()}"
