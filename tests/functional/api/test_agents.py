import msgspec
import pytest
from msgspec.structs import replace

from accelyard.client.processes import boot_id
from accelyard.model.errors import Unavailable
from accelyard.model.protocol import ENROL_PATH, REPORT_PATH, DriverResult, Inventory, Report
from tests.support.cloud import User
from tests.support.hardware import card


@pytest.fixture
def cloud(make_cloud):
    return make_cloud(alone=True)


def test_an_unchanged_host_sends_only_a_digest(cloud):
    host = cloud.add_host(gpus=1)
    digest = replace(host.discovery.run(), runs_on=boot_id()).digest()

    assert not host.link.send(Report(digest)).send_inventory
    assert host.link.send(Report("0" * 64)).send_inventory


def test_a_host_name_enrols_once_until_an_admin_resets_it(cloud, commands):
    host = cloud.add_host("a", gpus=1)
    arq, first_link = cloud.boot(host), host.link
    (host.folder / "agent-a.credential").unlink()
    host.start_agent()
    with pytest.raises(Unavailable, match="accelyard enrolment reset a"):
        host.report()
    with pytest.raises(Unavailable, match="already enrolled"):
        cloud.add_host("A", gpus=1)

    commands.output("enrolment", "reset", "a", "--config-file", cloud.config_file)
    host.report()

    assert cloud.arq(arq["uuid"]) == arq
    with pytest.raises(Unavailable, match="already enrolled"):
        first_link.send(Report("0" * 64))


def test_a_revoked_credential_never_works_again(cloud, commands):
    host = cloud.add_host(gpus=1)
    old = (host.folder / "agent-a.credential").read_text().strip()

    commands.output("enrolment", "revoke", "a", "--config-file", cloud.config_file)
    with pytest.raises(Unavailable, match="already revoked"):
        host.report()
    assert cloud.bind(cloud.request(), host).status_code == 409

    commands.output("enrolment", "reset", "a", "--config-file", cloud.config_file)
    host.report()
    assert cloud.device(host)["state"] == "available"
    assert User(cloud, old).call("POST", REPORT_PATH, {"digest": "0" * 64}).status_code == 401


def test_enrolling_may_be_repeated_but_a_credential_serves_one_host(cloud):
    def enrol(host):
        body = {"host": host, "credential_hash": "a" * 64}
        return User(cloud, cloud.join_token).call("POST", ENROL_PATH, body).status_code

    assert [enrol("a"), enrol("a"), enrol("b"), enrol("a b"), enrol("")] == [
        204,
        204,
        409,
        400,
        400,
    ]


def test_a_report_that_breaks_the_rules_is_refused_whole(cloud):
    host = cloud.add_host(gpus=1)
    before = cloud.devices()
    agent = User(cloud, (host.folder / "agent-a.credential").read_text().strip())
    good = Inventory((DriverResult("d", (card("a", 1), card("a", 2))),))
    text = msgspec.json.encode(Report(good.digest(), good)).decode()

    for old, new, cause in (
        ('"PGPU"', '"VCPU"', "'VCPU'"),
        ('"address":"0000:02:00.0"', '"address":"0000:01:00.0"', "address 0000:01:00.0"),
        ('"bus":"02"', '"bus":"1"', "handle PCI 0000:01:00.0"),
        ('"bus":"02"', '"bus":"zz"', "not a PCI address"),
        ('"T4"', '"' + "x" * 256 + '"', "model"),
    ):
        answer = agent.call("POST", REPORT_PATH, msgspec.json.decode(text.replace(old, new)))
        assert (answer.status_code, cause in answer.json()["error"]["message"]) == (400, True)
    assert cloud.devices() == before
