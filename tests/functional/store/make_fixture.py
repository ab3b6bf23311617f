"""Write `schema-NNNN.json`: rows in each of today's tables, and the API's answers for them.

It also records the release's protocol and stored documents. Run it once for a release:

    PYTHONPATH=lab python -m tests.functional.store.make_fixture
"""

import json
import sys
import tempfile
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from accelyard.auth.certificates import ensure_authority
from accelyard.auth.sessions import Session, Sessions
from accelyard.model.lending.protocol import DRIVER
from accelyard.model.protocol import Report
from accelyard.simulation import cards, drives, faults, images, processes
from accelyard.simulation.machine import A100, T4
from accelyard.store import tables
from accelyard.store.admin import revisions
from tests.support import fpga, layouts, loans, queue, reservations
from tests.support.appliance import Appliance
from tests.support.clock import movable_clock
from tests.support.cloud import Cloud
from tests.support.cyborg import Cyborg
from tests.support.fixtures import dump
from tests.support.hardware import DRIVE, address, drive_config
from tests.support.kubernetes_objects import (
    container,
    gpu_node,
    node,
    pod,
    resource_slice,
    slice_device,
)
from tests.support.neighbours import FakeNova, PlacementFront
from tests.support.pages import measure
from tests.support.people import list_user
from tests.support.receivers import WebhookReceiver
from tests.support.synced_cluster import SyncedCluster
from tests.support.upgrades import releases

# Lists whose answers do not depend on the time of day.
PATHS = (
    *("/v2/devices", "/v2/deployables", "/v2/attributes", "/v2/device_profiles"),
    *("/v2/accelerator_requests", "/api/v1/profiles", "/api/v1/claims"),
    "/api/v1/faults",
)


def add_agents(cloud):
    """GPUs that are held, claimed, quarantined and free; an FPGA that has been programmed."""
    host = cloud.add_host("old")
    host.tools.install()
    for bus in range(1, 6):
        cards.nvidia(host.machine, address(bus), T4)
    host.report()
    board = cloud.add_host("fpga", config="enabled_drivers = intel_fpga_driver")
    board.tools.install()
    cards.intel_fpga(board.machine, address(1))
    board.report()
    cloud.settle()
    assert fpga.program(cloud, board, images.gbs(fpga.NEW))["state"] == "done"

    cloud.release(cloud.boot(host, 1))
    held = cloud.boot(host, 1)
    cloud.placement.allocate(held["instance_uuid"], host.deployable(1))
    for bus in (2, 3, 4):
        path = f"/api/v1/devices/old:{address(bus)}/quarantine"
        assert cloud.admin.call("POST", path, {"reason": "Lüfter 🔥"}).ok
    cloud.settle()
    assert cloud.claim().status_code == 201
    assert cloud.admin.call("POST", f"/api/v1/devices/old:{address(2)}/restore", {}).ok
    assert cloud.admin.call("POST", f"/api/v1/devices/old:{address(3)}/restore", {}).ok
    return host, held


def add_moved_drive(cloud):
    """A drive that left one host unerased, and is withheld in the next."""
    first, second = (cloud.add_host(name, config=drive_config()) for name in ("disk1", "disk2"))
    first.tools.install()
    second.tools.install()
    drives.plug(first.machine, address(1))
    first.report()
    arq = cloud.boot(first, profile=DRIVE)
    first.machine.unplug(address(1))
    first.report()
    cloud.release(arq)
    path = f"/api/v1/devices/disk1:{address(1)}/clean"
    assert cloud.admin.call("POST", path, {"assume_clean": True}).ok
    drives.plug(second.machine, address(1))
    second.report()
    assert cloud.device(second)["state"] == "withheld"


def add_failing_cards(cloud):
    """A host that is drained and labelled, with a card that has failed and been reset."""
    host = cloud.add_host("ailing")
    for bus in (1, 2):
        host.machine.plug(address(bus), T4, driver="vfio-pci", reset="", serial_number=f"0-{bus}")
        faults.add_link(host.machine, address(bus))
    host.report()
    faults.cause(host.machine, address(1), "aer.fatal.inaccessible")
    host.report()
    cloud.settle()
    host.work()
    assert cloud.admin.call("POST", "/api/v1/hosts/ailing/labels", {"set": {"rack": "7"}}).ok
    assert cloud.admin.call("POST", "/api/v1/hosts/ailing/drain", {"reason": "new driver"}).ok
    assert cloud.admin.call("POST", "/api/v1/notifications/test", {}).ok
    cloud.settle()
    return host


def add_others_devices(cloud, cluster):
    cloud.placement.add_provider("old_0000:AF:00.0", "old")
    cloud.placement.edit("old_0000:AF:00.0", "inventories", {"PGPU": {"total": 1}})
    cluster.seen_by(cloud)
    cluster.wait_for_state("ok")
    cluster.put(
        gpu_node("k1", "GPU-0"),
        pod("shared", "k1", "GPU-0,NVIDIA,4000,25:;"),
        node("k2", capacity={"nvidia.com/gpu": 4}),
        pod("plain", "k2", containers=[container(limits={"nvidia.com/gpu": 1})]),
        resource_slice(
            "lent",
            "lender",
            slice_device("pci-0000-01-00-0", pciAddress=address(1), type="gpu"),
            driver=DRIVER,
        ),
    )


def add_people(cloud, clock):
    """A user with a quota, an idle claim and a waiting one, and a reservation."""
    host = cloud.add_host("lab")
    for bus in (1, 2, 3):
        host.machine.plug(address(bus), A100)
    host.report()
    cloud.settle()
    list_user(cloud, "zoë", "alpha", full_name="Zoë", email="zoe@example.org")
    queue.set_quota(cloud, "alpha", cards=4)
    user = queue.member(cloud, "zoë")
    (card,) = queue.ask(user, count=1, models=["a100"])["cards"]
    (idle,) = (bus for bus in (1, 2, 3) if address(bus) == card["address"])
    for _ in range(6):
        clock.skip(minutes=5)
        measure(cloud, host, **{f"b{idle}": 0})
    reservations.made(reservations.reserve(cloud.admin, models=["a100"], project_id="alpha"))
    processes.start(host.machine, card["address"])
    host.report()
    queue.join(user, count=3, models=["a100"], host="lab")
    cloud.settle()


def add_other_kinds(cloud, vault):
    """A card that is split, a device that hosts share, and a card that a pod has on loan."""
    layouts.reshape(cloud, layouts.nic_host(cloud, "nic"), vfs=2)
    cloud.add_host("near", config=f"enabled_drivers = shared_driver\n{vault.options()}").report()
    driver = loans.lending_host(cloud, "lender", gpus=1, cluster="a")
    answer = loans.lend(cloud, cluster="a")
    assert answer.ok, answer.text
    driver.say("lent", pod="team/train")
    cloud.settle()


def fill(cloud, cluster, vault, clock):
    host, held = add_agents(cloud)
    add_moved_drive(cloud)
    add_people(cloud, clock)
    add_other_kinds(cloud, vault)
    add_others_devices(cloud, cluster)
    ailing = add_failing_cards(cloud)
    cloud.service.db.write(ensure_authority)  # Its key has never signed for a real server.
    cloud.admin.get("/api/v1/doctor")
    cloud.nova.reply = lambda _: (503, [])  # So that its event stays in the outbox.
    owed = cloud.boot(host, 2)
    faults.cause(ailing.machine, address(2), "aer.fatal.inaccessible")
    ailing.report()  # No job runs after this, so its notice is not yet in a message.
    inventory = host.discovery.run()
    admin = cloud.admin.headers["X-Auth-Token"]
    Sessions(cloud.service.db).begin(Session(admin, "admin"))
    return {
        "secrets": {
            "admin": admin,
            "agent": (host.folder / "agent-old.credential").read_text().strip(),
        },
        "report": msgspec.to_builtins(Report(inventory.digest(), inventory)),
        "held": held,
        "owed": owed["uuid"],
        "free_provider": host.provider(3),
    }


def make(folder):
    url = f"sqlite:///{folder / 'accelyard.sqlite'}"
    Cyborg.in_same_database(folder, url).run_import()
    with ExitStack() as stack:
        clock = stack.enter_context(movable_clock())
        clock.set_wall_clock(datetime.now(UTC) - timedelta(hours=1))  # Some of it is to pass.
        vault = stack.enter_context(closing(Appliance()))
        placement, nova, cluster, hook = (
            stack.enter_context(closing(peer))
            for peer in (PlacementFront(None), FakeNova(), SyncedCluster(folder), WebhookReceiver())
        )
        config = f"[notify]\n{hook.config}[kubernetes]\nclusters = a\n{cluster.section()}"
        config += f"{reservations.PATIENT}[idle]\nwarn_after = 840\n"
        cloud = stack.enter_context(closing(Cloud(folder, url, placement, nova, config)))
        facts = fill(cloud, cluster, vault, clock)
        texts = {path: cloud.admin.call("GET", path, version="2.3").text for path in PATHS}
        dumped = {t.name: cloud.service.db.read(dump, t) for t in tables.metadata.sorted_tables}
    assert not (empty := [name for name, table in dumped.items() if not table["rows"]]), empty
    answers = {path: json.loads(text.replace(cloud.url, "")) for path, text in texts.items()}
    return {"revision": revisions.newest(), **facts, "answers": answers, "tables": dumped}


def main():
    target = Path(__file__).with_name(f"schema-{revisions.newest()}.json")
    if target.exists():
        sys.exit(f"{target.name} exists. What a release stored is never made again.")
    with tempfile.TemporaryDirectory() as scratch:
        made = make(Path(scratch))
        dumped = made.pop("tables")

        def lines(items):
            return ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in items.items())

        text = f'{{\n{lines(made)},\n "tables": {{\n{lines(dumped)}\n }}\n}}\n'
        target.write_text(text.replace(scratch, "/var/lib/cyborg"))
    releases.record(revisions.newest(), releases.today())
    print(target)


if __name__ == "__main__":
    main()
