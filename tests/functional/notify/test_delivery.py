"""Messages reach a real SMTP server and a webhook receiver: once, in digests, or visibly not."""

from contextlib import closing

import pytest

from accelyard.conductor.notify.delivery import MAX_ATTEMPTS, MAX_LISTED
from accelyard.conductor.notify.outbox import tell
from accelyard.conductor.periodic import JobName
from accelyard.model.notices import NoticeKind
from accelyard.store.database import Database
from tests.support.cloud import all_at_once
from tests.support.pages import Visitor
from tests.support.receivers import WebhookReceiver
from tests.support.waiting import closed_port, wait_for

NOTIFICATIONS = "/api/v1/notifications"


def withdraw(db, *hosts, kind=NoticeKind.CARD_WITHDRAWN):
    def work(conn):
        for host in hosts:
            tell(conn, kind, f"A card on {host} has failed.", host=host)

    db.write(work)


def deliver(cloud):
    """Run the receivers' jobs as their threads would, without forcing what is not yet due."""
    cloud.service.conductor.periodic_jobs.settle(JobName.NOTIFY, force=False)


def listed(cloud, **query):
    return cloud.admin.get(NOTIFICATIONS, params=query)["notifications"]


def test_admins_hear_of_silent_hosts_and_a_storm_is_one_digest(make_cloud, clock, smtp, hook):
    old_key = "whsec_" + "A" * 32
    config = hook.config.replace("webhook_secret = ", f"webhook_secret = {old_key}, ")
    cloud = make_cloud(f"[notify]\n{smtp.config}{config}", alone=True)
    host = cloud.add_host("a", gpus=1)
    clock.advance(minutes=11)
    host.report()
    cloud.settle()

    assert [(mail.to, mail.subject) for mail in smtp.messages] == [
        (["ops@example.org"], "Accelyard: a host is silent (a)"),
        (["ops@example.org"], "Accelyard: a host reports again (a)"),
    ]
    assert [(n["kind"], n["host"]) for n in hook.notices] == [
        ("host.silent", "a"),
        ("host.returned", "a"),
    ]

    db = cloud.service.db
    withdraw(db, *(f"h{number}" for number in range(MAX_LISTED + 200)))
    clock.skip(seconds=10)
    deliver(cloud)
    assert len(hook.messages) == 2, "It is less than a minute since the last message."
    withdraw(db, None, kind=NoticeKind.BREAKER_TRIPPED)
    clock.skip(seconds=60)
    deliver(cloud)

    (mail,), (digest,) = smtp.messages[2:], hook.messages[2:]
    assert mail.subject == "Accelyard: the circuit breaker has tripped, 1200 cards are withdrawn"
    assert "A card on h0 has failed." in mail.body and "There are 1,101 more" in mail.body
    assert digest["data"]["counts"] == {"breaker.tripped": 1, "card.withdrawn": 1200}
    assert len(digest["data"]["notices"]) == MAX_LISTED
    assert digest["data"]["notices"][0]["kind"] == "breaker.tripped"

    clock.skip(days=31)
    cloud.service.conductor.periodic_jobs.settle(JobName.PRUNING)
    assert listed(cloud) == []


def test_a_storm_that_does_not_end_is_still_told_of(make_cloud, clock, hook):
    cloud = make_cloud(f"[notify]\n{hook.config}quiet_period = 600\n", alone=True)
    for _ in range(7):
        assert hook.messages == []
        withdraw(cloud.service.db, "a")
        clock.skip(seconds=450)
        deliver(cloud)
    assert [message["data"]["counts"] for message in hook.messages] == [{"card.withdrawn": 7}]


def test_nothing_is_queued_with_no_receiver_or_by_a_transaction_that_fails(make_cloud, hook):
    cloud = make_cloud(alone=True)
    withdraw(cloud.service.db, "a")
    assert cloud.sql("SELECT id FROM accelyard_notices") == []
    refused = cloud.admin.call("POST", f"{NOTIFICATIONS}/test", {})
    assert refused.status_code == 409 and "[notify] urls" in refused.text

    def fail(conn):
        tell(conn, NoticeKind.CARD_WITHDRAWN, "It never happened.")
        raise LookupError

    cloud.config_file.write_text(f"{cloud.config_file.read_text()}[notify]\n{hook.config}")
    cloud.restart()
    with pytest.raises(LookupError):
        cloud.service.db.write(fail)
    cloud.settle()
    assert hook.ids == []


def test_what_does_not_arrive_is_retried_under_its_id_and_is_seen(
    make_cloud, clock, smtp, hook, log
):
    dead = f"json://ann:hunter2@127.0.0.1:{closed_port()}/T0KEN-s3cret"
    cloud = make_cloud(f"[notify]\n{smtp.config}urls = {dead}\n{hook.config}", alone=True)
    with closing(WebhookReceiver()) as elsewhere:
        elsewhere.secret = hook.secret
        hook.status, hook.headers = 307, {"Location": elsewhere.url, "Retry-After": "600"}
        smtp.refusal = "451 Try later"
        withdraw(cloud.service.db, "a")
        cloud.settle()
        assert elsewhere.ids == []

    errors = {message["receiver"]: message["error"] for message in listed(cloud, state="sending")}
    assert errors["webhook"] == "It answered 307."
    assert "Try later" in errors["mailto"] and "refused" in errors["json"]
    findings = cloud.admin.get("/api/v1/doctor")["findings"]
    assert {f["subject"] for f in findings if f["kind"] == "not_notified"} == set(errors)
    metrics = cloud.admin.call("GET", "/metrics").text
    assert 'accelyard_notifications_undelivered{receiver="json",state="sending"} 1' in metrics
    page = Visitor(cloud.url, token=cloud.admin.headers["X-Auth-Token"]).read("notifications")
    assert "It answered 307." in page.text and "A card on a has failed." in page.text
    stored = [cloud.sql(f"SELECT * FROM accelyard_{name}") for name in ("messages", "receivers")]
    assert "to json will be retried" in log.getvalue()
    shown = f"{stored}{findings}{listed(cloud)}{page.html}{log.getvalue()}"
    for secret in ("hunter2", "T0KEN", hook.url.rpartition("/")[2], hook.secret):
        assert secret not in shown

    hook.status, hook.headers, smtp.refusal = 204, {}, None
    clock.skip(seconds=10)
    deliver(cloud)
    assert (len(smtp.messages), len(hook.messages)) == (1, 0), "The webhook asked for a pause."
    clock.skip(minutes=10)
    deliver(cloud)
    assert (len(smtp.messages), len(hook.messages)) == (1, 1)
    assert len(hook.ids) == 2 and len(set(hook.ids)) == 1

    for _ in range(MAX_ATTEMPTS):
        cloud.service.conductor.periodic_jobs.settle(JobName.NOTIFY)
    (failed,) = listed(cloud, state="failed")
    assert (failed["receiver"], failed["attempts"]) == ("json", MAX_ATTEMPTS)
    assert cloud.admin.call("POST", f"{NOTIFICATIONS}/retry").json() == {"messages": 1}
    assert [message["uuid"] for message in listed(cloud, state="sending")] == [failed["uuid"]]


def test_an_address_that_is_refused_does_not_bring_the_others_the_mail_again(make_cloud, smtp):
    smtp.unknown = {"left@example.org"}
    urls = f"{smtp.url}&to=left@example.org,ops@example.org"
    cloud = make_cloud(f"[notify]\nurls = {urls}\n", alone=True)
    withdraw(cloud.service.db, "a")
    for _ in range(3):
        cloud.settle()
    assert [mail.to for mail in smtp.messages] == [["ops@example.org"]]
    assert listed(cloud, state="sending")[0]["attempts"] >= 3

    smtp.unknown = set()
    cloud.settle()
    assert [mail.to for mail in smtp.messages[1:]] == [["left@example.org"]]
    assert listed(cloud, state="sending") == []


def test_a_chat_service_cannot_send_a_message_elsewhere(make_cloud, hook):
    cloud = make_cloud(f"[notify]\nurls = {hook.url.replace('http', 'json')}\n", alone=True)
    with closing(WebhookReceiver()) as elsewhere:
        hook.status, hook.headers = 307, {"Location": elsewhere.url}
        withdraw(cloud.service.db, "a")
        cloud.settle()
    assert hook.requests and not elsewhere.requests
    assert listed(cloud, state="sending")[0]["error"]


def test_replicas_that_race_send_each_message_once(make_cloud, hook):
    config = f"[notify]\n{hook.config}quiet_period = 0\ndigest_interval = 0\n"
    replicas = [make_cloud(config, alone=True) for _ in range(2)]
    for number in range(8):
        withdraw(replicas[number % 2].service.db, f"h{number}")
        all_at_once(*(lambda replica=replica: deliver(replica) for replica in replicas))
    assert [notice["host"] for notice in hook.notices] == [f"h{number}" for number in range(8)]


def test_a_hanging_receiver_delays_no_other_and_a_killed_server_loses_nothing(
    commands, database_url, tmp_path, smtp, hook
):
    def serve(quiet_period):
        (file := tmp_path / "server.conf").write_text(
            f"[database]\nconnection = {database_url}\n[notify]\n{smtp.config}{hook.config}"
            f"quiet_period = {quiet_period}\ndigest_interval = 0\n"
        )
        server = commands.start("serve", "--config-file", file, "--port", 0, *state)
        assert server.url
        return server

    def drop_leases(conn):
        conn.exec_driver_sql("DELETE FROM accelyard_leases")

    state = ("--state-dir", tmp_path / "state")
    server = serve(quiet_period=600)
    with closing(Database(database_url)) as db:
        withdraw(db, "before-the-crash")
        server.kill()
        db.write(drop_leases)  # This spares the next server a wait.
        hook.answering.clear()
        serve(quiet_period=0)
        wait_for(lambda: smtp.messages and hook.ids, 120)
        withdraw(db, "meanwhile")
        wait_for(lambda: len(smtp.messages) == 2, 120)
        assert hook.messages == []
        hook.answering.set()
        wait_for(lambda: "meanwhile" in {notice["host"] for notice in hook.notices}, 120)

    assert [mail.subject.rpartition(" ")[2] for mail in smtp.messages] == [
        "(before-the-crash)",
        "(meanwhile)",
    ]
    assert len(set(hook.ids)) == 2
    assert "withdrawn (meanwhile)" in commands.output("notify", "list", *state)
    hook.status = 500
    tested = commands.run("notify", "test", *state)
    assert tested.returncode == 1 and "It answered 500." in tested.stdout
    assert smtp.messages[-1].subject == "Accelyard: a test message"
