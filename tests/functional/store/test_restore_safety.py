"""After a restore nothing is released, erased or programmed by itself, or offered unclean."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from accelyard.cli.main import app
from accelyard.simulation import cards, drives, images
from tests.support import fpga, layouts
from tests.support.cloud import CLAIMS, Cloud
from tests.support.hardware import DRIVE, address, drive_config
from tests.support.health import effects, logged, observe_only
from tests.support.statements import just_before

DATA = b"a tenant's data"


class Deployment:
    """A server on SQLite, and a host with a drive."""

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "accelyard.sqlite"
        self.backup = folder / "backup"
        self.cloud = Cloud(folder, f"sqlite:///{self.file}", None, None, "")
        self.host = self.add_drive_host("a")
        self.cloud.add_profile(DRIVE, {f"resources:{DRIVE}": "1"})

    def add_drive_host(self, name):
        host = self.cloud.add_host(name, config=drive_config())
        host.tools.install()
        host.node = drives.plug(host.machine, address(1), abilities="crypto", serial=f"S-{name}")
        host.report()
        return host

    def db(self, *args):
        argv = ["db", *map(str, args), "--state-dir", str(self.folder)]
        done = CliRunner().invoke(app, argv, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    def back_up(self):
        self.db("backup", self.backup)

    def restore(self, how="over the database", *more):
        """Gives what was said, once the server and the agent have done all that they want to."""
        said = ""
        if how == "over the database":
            said = self.db("restore", self.backup, *more)
        else:
            self.cloud._stop()
            self.file.unlink()
            if how == "after its loss":
                said = self.db("restore", self.backup, *more)
            else:
                shutil.copy(self.backup, self.file)
            if how == "elsewhere, with other tools":
                (self.folder / "last-served").unlink(missing_ok=True)
                said = self.db("mark-restored")
            self.cloud.start()
        self.cloud.settle()
        self.host.report()
        self.host.work()
        return said

    def claim(self, **more):
        made = self.cloud.claim(DRIVE, **more)
        assert made.status_code == 201, made.text
        return made.json()["uuid"]

    def shown(self, claim):
        return self.cloud.admin.get(f"{CLAIMS}/{claim}")

    def release(self, claim):
        assert self.cloud.admin.call("DELETE", f"{CLAIMS}/{claim}").ok

    def write(self, host=None):
        with (host or self.host).node.open("r+b") as drive:
            drive.write(DATA)

    def has_data(self):
        return self.host.node.read_bytes().startswith(DATA)

    def state(self, host=None):
        return self.cloud.device(host or self.host)["state"]

    def close(self):
        self.cloud.close()


@pytest.fixture
def deployment(tmp_path):
    with closing(Deployment(tmp_path)) as deployment:
        yield deployment


LOSSES = ("after its loss", "with other tools", "elsewhere, with other tools")


@pytest.mark.parametrize("how", ["over the database", *LOSSES])
def test_a_claim_that_was_extended_since_the_backup_keeps_its_drive(deployment, how, clock):
    claim = deployment.claim(duration="1h", release_on_expiry=True)
    deployment.write()
    clock.skip(minutes=61)
    deployment.back_up()
    extended = deployment.cloud.admin.call(
        "POST", f"{CLAIMS}/{claim}/extend", {"duration": "9h"}
    ).json()

    deployment.restore(how)

    assert (deployment.shown(claim)["state"], deployment.has_data()) == ("active", True)
    if how in LOSSES:
        assert (
            deployment.shown(claim)["overdue"],
            deployment.shown(claim)["release_on_expiry"],
        ) == (1, 0)
    else:
        assert deployment.shown(claim) == extended


@pytest.mark.parametrize("bus", [1, 2], ids=["in the backup", "added since"])
def test_a_card_that_has_failed_since_the_backup_stays_out(deployment, bus):
    deployment.back_up()
    if bus == 2:
        drives.plug(deployment.host.machine, address(2), number=1, serial_number="NEW-1")
    observe_only(deployment.host, logged("aer.fatal", bus))

    deployment.restore()

    assert effects(deployment.cloud) == {"aer.fatal": "withdrawn"}
    assert deployment.cloud.device(deployment.host, bus)["state"] == "unhealthy"


@pytest.mark.parametrize("how", ["over the database", "after its loss"])
def test_an_erase_that_the_backup_had_planned_spares_the_next_holder(deployment, how):
    deployment.release(deployment.claim())
    deployment.back_up()
    deployment.host.work()
    deployment.claim()
    deployment.write()

    said = deployment.restore(how, "--force")

    assert (deployment.has_data(), deployment.state()) == (True, "withheld")
    assert f"Device a:{address(1)} is withheld" in said
    assert deployment.cloud.claim(DRIVE).status_code == 409
    assert deployment.cloud.admin.call("POST", f"/api/v1/devices/a:{address(1)}/clean", {}).ok
    deployment.host.work()
    assert (deployment.has_data(), deployment.state()) == (False, "available")


@pytest.mark.parametrize("how", ["over the database", "after its loss"])
def test_the_release_of_a_former_holder_does_not_erase_the_next_ones_data(deployment, how):
    first = deployment.claim()
    deployment.back_up()
    deployment.release(first)
    deployment.host.work()
    deployment.claim()
    deployment.write()

    deployment.restore(how, "--force")
    deployment.release(first)
    deployment.host.work()

    assert (deployment.has_data(), deployment.state()) == (True, "withheld")


@pytest.mark.parametrize("how", ["over the database", "after its loss"])
def test_a_drive_that_was_handed_out_since_the_backup_is_not_clean(deployment, how):
    deployment.back_up()
    claim = deployment.claim()
    deployment.write()
    deployment.release(claim)

    deployment.restore(how, "--force")

    assert (deployment.has_data(), deployment.state()) == (True, "withheld")


def test_a_drive_that_the_backup_does_not_know_is_not_clean_either(deployment):
    deployment.back_up()
    later = deployment.add_drive_host("b")
    deployment.claim(host="b")

    deployment.restore("over the database", "--force")
    later.start_agent()
    later.report()

    assert (deployment.state(), deployment.state(later)) == ("available", "withheld")


def test_holds_that_have_ended_since_the_backup_stay_on_record(deployment):
    def record():
        holds = deployment.cloud.admin.get("/api/v1/holds?all=true")["holds"]
        return holds, deployment.cloud.admin.get(f"{CLAIMS}?all=true")["claims"]

    instance = deployment.cloud.boot(deployment.host, profile=DRIVE)
    deployment.back_up()
    deployment.cloud.release(instance)
    deployment.host.work()
    deployment.release(claim := deployment.claim(project_id="beta"))
    deployment.host.work()
    before = record()

    said = deployment.restore()

    assert (record(), len(before[0])) == (before, 2)
    assert (deployment.cloud.arqs(), deployment.state(), "withheld" in said) == (
        [],
        "available",
        False,
    )
    events = deployment.cloud.admin.get(f"/api/v1/events?subject={claim}")["events"]
    assert [event["action"] for event in events] == ["claim.release", "claim.create"]


def test_an_event_since_the_backup_is_still_found_by_its_device(deployment):
    deployment.back_up()
    deployment.host.send()

    deployment.restore()

    events = deployment.cloud.admin.get(f"/api/v1/events?subject=a:{address(1)}")["events"]
    assert [event["action"] for event in events][-2:] == ["device.missing", "device.add"]


def test_an_erase_that_is_still_due_goes_on(deployment):
    deployment.write()
    deployment.release(deployment.claim())
    deployment.back_up()

    deployment.restore()

    assert (deployment.has_data(), deployment.state()) == (False, "available")


@pytest.mark.parametrize(
    ("how", "states"),
    [("over the database", ("Bound", "allocated")), ("after its loss", ("BindFailed", "withheld"))],
)
def test_a_bind_that_was_waiting_at_the_backup_erases_nothing(deployment, how, states):
    deployment.release(deployment.claim())
    deployment.host.report()
    instance = deployment.cloud.boot(deployment.host, profile=DRIVE)
    assert instance["state"] == "BindStarted"
    deployment.back_up()
    deployment.host.work()
    deployment.write()

    deployment.restore(how)

    assert deployment.has_data()
    assert (deployment.cloud.state(instance["uuid"]), deployment.state()) == states


@pytest.mark.parametrize(
    ("how", "state", "deletion"),
    [("over the database", "active", 409), ("after its loss", "failed", 204)],
)
def test_a_claim_that_was_waiting_at_the_backup_ends_as_far_as_is_known(
    deployment, how, state, deletion
):
    board = deployment.cloud.add_host("fpga", config="enabled_drivers = intel_fpga_driver")
    board.tools.install()
    cards.intel_fpga(board.machine, address(1))
    board.report()
    image = fpga.upload(deployment.cloud.admin, images.gbs(fpga.NEW))
    deployment.cloud.add_profile("p", {"resources:FPGA": "1", "accel:bitstream_id": image})
    claim = deployment.cloud.claim("p").json()
    assert claim["state"] == "waiting"
    deployment.back_up()
    board.work()

    deployment.restore(how)

    assert deployment.shown(claim["uuid"])["state"] == state
    assert bool(deployment.cloud.device(board)["holders"]) == (state == "active")
    assert deployment.cloud.admin.call("DELETE", "/api/v1/profiles/p").status_code == deletion


@pytest.mark.parametrize("how", ["over the database", "after its loss"])
def test_an_image_that_the_backup_had_planned_is_not_written_again(deployment, how):
    board = deployment.cloud.add_host("fpga", config="enabled_drivers = intel_fpga_driver")
    board.tools.install()
    cards.intel_fpga(board.machine, address(1))
    board.report()
    assert fpga.ask_to_program(deployment.cloud, board, images.gbs(fpga.OLD)).status_code == 202
    deployment.back_up()
    board.work()
    fpga.program(deployment.cloud, board, images.gbs(fpga.NEW))

    deployment.restore(how)
    board.work()

    assert fpga.shown(board.machine) == fpga.NEW
    assert (deployment.state(board) == "available") == (how == "over the database")


def test_a_move_to_another_machine_withholds_nothing(deployment):
    deployment.back_up()

    said = deployment.restore("after its loss", "--unchanged")
    deployment.cloud.restart()

    assert (deployment.state(), "withheld" in said) == ("available", False)


@pytest.mark.parametrize(("how", "kept"), [("over the database", "queued"), (LOSSES[0], "failed")])
def test_a_waiter_stays_only_if_it_is_known_not_to_have_had_its_turn(deployment, how, kept):
    holder = deployment.claim()
    served, waiting = (deployment.claim(queue=True) for _ in range(2))
    deployment.back_up()
    deployment.release(holder)
    deployment.host.work()
    assert deployment.shown(served)["state"] == "active"

    assert f"Claim {served} has left the queue" in deployment.restore(how, "--force")
    assert [deployment.shown(claim)["state"] for claim in (served, waiting)] == ["failed", kept]


@pytest.mark.parametrize("how", ["over the database", "after its loss"])
def test_a_card_is_not_put_back_in_the_layout_of_the_backup(deployment, how):
    host = layouts.nic_host(deployment.cloud, "b", ports=1)
    layouts.reshape(deployment.cloud, host, vfs=1)
    deployment.back_up()
    layouts.reshape(deployment.cloud, host, whole=True)

    deployment.restore(how, "--force")
    host.report()
    host.work()

    shown = layouts.layout(deployment.cloud, host)
    state = "applied" if how == "over the database" else "drifted"
    assert (shown["current"], shown["state"]) == ({}, state)


def test_no_bind_comes_between_a_restores_look_at_the_database_and_its_replacement(deployment):
    deployment.back_up()
    outcomes = []

    def write_as_a_server_would(_cursor):
        with closing(sqlite3.connect(deployment.file, timeout=0)) as server:
            try:
                server.execute("BEGIN IMMEDIATE")
                outcomes.append("let in")
            except sqlite3.OperationalError as error:
                outcomes.append(str(error))

    with just_before("DELETE FROM accelyard_leases", write_as_a_server_would):
        deployment.db("restore", deployment.backup)

    assert set(outcomes) == {"database is locked"}
