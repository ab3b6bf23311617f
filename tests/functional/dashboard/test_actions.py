import pytest

from accelyard.simulation import cards, drives
from accelyard.simulation.images import xclbin
from accelyard.simulation.machine import T4
from accelyard.store import tables
from tests.support.cloud import CLAIMS
from tests.support.fpga import NEW, shown
from tests.support.hardware import DRIVE, address, drive_config


@pytest.mark.parametrize("thing", ["hosts/a", f"devices/a:{address(1)}"])
def test_a_quarantine_shows_who_is_affected_first_and_can_be_lifted(cloud, host, admin, thing):
    instance = cloud.boot(host)["instance_uuid"]
    assert admin.read(f"{thing}/quarantine").rows("Holders")[0][:2] == [
        f"VM {instance[:8]}",
        "alpha",
    ]
    refused = admin.send(f"{thing}/quarantine", reason=" ")
    assert refused.status == 400 and "The reason must be" in refused.text

    assert "fan é" in admin.send(f"{thing}/quarantine", reason="fan é").text
    cloud.settle()
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (1, 1)}
    assert "fan é" in admin.read("events").text

    assert admin.send(f"{thing}/restore").status == 200
    assert cloud.device(host)["state"] == "allocated"


def test_a_claim_form_that_is_sent_twice_makes_one_claim_which_can_be_released(cloud, host, admin):
    cloud.add_profile("gpu", {"resources:PGPU": "1"})
    refused = admin.send("profiles/gpu/claim", duration="soon", project_id="kept")
    assert refused.status == 400 and 'value="kept"' in refused.html

    fields = {"once": "same", "duration": "4h", "project_id": "alpha"}
    first, second = (admin.send("profiles/gpu/claim", **fields) for _ in range(2))
    (claim,) = cloud.admin.get(CLAIMS)["claims"]
    assert first.url == second.url and claim["uuid"] in first.url
    assert claim["project_id"] == "alpha" and claim["expires_at"]

    assert "released" in admin.send(f"workloads/{claim['uuid']}/release").text
    assert cloud.admin.get(CLAIMS)["claims"] == []


def test_a_profile_says_why_it_does_not_fit(cloud, host, admin):
    cloud.add_profile("all", *[{"resources:PGPU": "1"}] * 3)
    cloud.boot(host)
    assert admin.read("profiles/all").rows("Hosts") == [["2 free: 1 held", "1", "a"]]
    assert admin.send("profiles/all/claim").status == 409


def test_an_fpga_is_programmed_from_a_file(cloud, admin):
    host = cloud.add_host(config="enabled_drivers = xilinx_fpga_driver")
    cards.alveo(host.machine, address(1))
    host.tools.install()
    host.report()
    path = f"devices/a:{address(1)}/program"
    assert "Choose a file" in admin.send(path).text
    assert "is empty" in admin.send(path, files={"file": ("e.xclbin", b"")}).text

    assert "Programming, queued" in admin.send(path, files={"file": ("n.xclbin", xclbin(NEW))}).text
    host.work()
    assert shown(host.machine) == NEW
    assert "Function n.xclbin" in admin.read(device := path.removesuffix("/program")).text
    cloud.service.db.write(lambda conn: conn.execute(tables.work.delete()))  # As after 30 days.
    assert "Function n.xclbin" in admin.read(device).text


def test_a_failed_cleaning_is_retried(cloud, admin):
    host = cloud.add_host(config=drive_config())
    drives.plug(host.machine, address(1), abilities="crypto")
    host.tools.install()
    host.report()
    host.tools.plan("nvme", "fail")
    cloud.release(cloud.boot(host, profile=DRIVE))
    host.work()

    assert "Retry cleaning" in admin.read(path := f"devices/a:{address(1)}").text
    assert admin.send(f"{path}/clean").status == 200
    host.work()
    assert cloud.device(host)["state"] == "available"


def test_an_idle_card_is_reset_and_checked(cloud, admin):
    host = cloud.add_host(config="[recovery_pgpu]\ncheck_command = false {address}")
    folder = host.machine.plug(address(1), T4, reset="")
    host.report()
    path = f"devices/a:{address(1)}"

    assert "Checking, queued" in admin.send(f"{path}/check").text
    assert "has not ended" in admin.send(f"{path}/reset").text
    host.work()
    assert "it failed its check: false exited with status 1" in admin.read(path).text

    host.start_agent("[recovery_pgpu]\ncheck_command = true {address}")
    assert admin.send(f"{path}/reset").status == 200
    host.work()
    assert "Reset just now" in admin.read(path).text
    assert ((folder / "reset").read_text(), cloud.device(host)["state"]) == ("1", "available")


class TestTheDoctor:
    @pytest.fixture
    def cloud(self, make_cloud):
        return make_cloud("[conductor]\ndoctor_patience = 0")

    def test_it_applies_only_the_fix_that_was_chosen(self, cloud, admin):
        chosen, other = cloud.request(), cloud.request()
        assert admin.send("doctor", to="doctor/check").text.count("Apply the fix") == 2

        fix = {"to": "doctor/fix", "kind": "never_bound", "subject": chosen}
        assert admin.send("doctor", **fix).text.startswith("Fixed.")
        assert [arq["uuid"] for arq in cloud.arqs()] == [other]
        assert admin.send("doctor", **fix).text.startswith("That finding had already gone.")


def test_a_form_that_is_too_large_or_cut_is_refused(host, admin):
    path = "hosts/a/quarantine"
    assert "at most 64 KiB" in admin.send(path, reason="x" * 70_000).text
    broken = {"Content-Type": "multipart/form-data; boundary=x"}
    assert admin.send(path, reason="x", headers=broken).status == 400


def test_workloads_are_found_by_profile_and_ordered_by_expiry_on_every_database(cloud, host, admin):
    late, soon = (cloud.claim(duration=duration).json()["uuid"][:8] for duration in ("3d", "2d"))
    rows = admin.read("workloads", q="pgpu", sort="expires").rows("Workloads")
    assert [(row[0], row[-1]) for row in rows] == [
        (f"Claim {soon} of admin PGPU", "in 2 days"),
        (f"Claim {late} of admin PGPU", "in 3 days"),
    ]
