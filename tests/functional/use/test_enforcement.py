"""With `[agent] enforce`, only a claim's owner can open its cards."""

import pytest

from accelyard.agent.enforcement.enforcer import start_enforcing
from accelyard.model.enforcement import Access, Grant
from accelyard.model.errors import Unavailable
from accelyard.simulation import cards, mig
from accelyard.simulation.machine import T4, account, write
from tests.support.cloud import CLAIMS, new_uuid
from tests.support.device_cgroup import FakeKernel
from tests.support.hardware import address
from tests.support.partitions import ask, cut_host
from tests.support.use import person

ENFORCE = "enforce = true"
UIDS = {"root": 0, "monitor": 999, "ann": 1000, "bo": 1001, "libvirt-qemu": 64055}
ANNS_CONTAINER = 100_005
SYSTEM = {"root", "monitor", "libvirt-qemu"}
NVIDIA, DRM = 195, 226


def enforcing(host, config=""):
    for name, uid in UIDS.items():
        account(host.machine.root, name, uid)
    write(host.machine.root / "etc/subuid", "ann:100000:65536")
    host.start_agent(f"{ENFORCE}\n{config}", kernel := FakeKernel())
    host.report()
    host.report()  # The first may have enrolled it.
    return kernel


def t4_host(cloud, count):
    host = cloud.add_host()
    for bus in range(1, count + 1):
        host.machine.plug(address(bus), T4, driver="nvidia")
        mig.minor(host.machine.root, address(bus))
    return host


def people_on(kernel, major, minor):
    """Those who can open a node, besides root and services, who always can."""
    allowed = {name for name, uid in UIDS.items() if kernel.allows(uid, major, minor)}
    assert allowed >= SYSTEM
    return allowed - SYSTEM


def state(cloud, claim):
    return cloud.admin.get(f"{CLAIMS}/{claim['uuid']}")["state"]


def test_a_card_is_open_to_its_owner_before_the_claim_is_active_and_closed_before_the_next(
    make_cloud,
):
    cloud = make_cloud(alone=True)
    host = t4_host(cloud, 1)
    kernel, cloud.agents_listen = enforcing(host), False
    assert people_on(kernel, NVIDIA, 0) == set()
    # The driver's own node, a terminal, and a card that the agent does not offer.
    for node in ((NVIDIA, 255), (5, 0), (NVIDIA, 1)):
        assert people_on(kernel, *node) == {"ann", "bo"}

    first = cloud.claim(by=person(cloud, "ann")).json()
    cloud.settle()
    assert (state(cloud, first), people_on(kernel, NVIDIA, 0)) == ("waiting", set())
    host.work()
    assert (state(cloud, first), people_on(kernel, NVIDIA, 0)) == ("active", {"ann"})
    assert kernel.allows(ANNS_CONTAINER, NVIDIA, 0)

    cloud.admin.call("DELETE", f"{CLAIMS}/{first['uuid']}")
    second = cloud.claim(by=person(cloud, "bo")).json()
    assert second["state"] == "waiting"
    host.work()
    assert (state(cloud, second), people_on(kernel, NVIDIA, 0)) == ("active", {"bo"})

    cloud.admin.call("DELETE", f"{CLAIMS}/{second['uuid']}")
    host.work()
    assert people_on(kernel, NVIDIA, 0) == set()
    assert cloud.problems(host) == ""


def test_a_claim_that_the_agent_has_just_missed_waits_for_one_more_report(make_cloud):
    cloud = make_cloud(alone=True)
    host, bo, made = t4_host(cloud, 1), person(cloud, "bo"), []
    kernel = enforcing(host)
    first = cloud.claim(by=person(cloud, "ann")).json()
    cloud.agents_listen = False
    cloud.admin.call("DELETE", f"{CLAIMS}/{first['uuid']}")

    # The claim comes after the agent has asked who holds the cards, and before it reports.
    kernel.meanwhile = lambda: made or made.append(cloud.claim(by=bo).json())
    host.work()

    assert (state(cloud, made[0]), people_on(kernel, NVIDIA, 0)) == ("active", {"bo"})


def test_the_rules_outlast_an_outage_and_a_reboot_and_go_when_it_is_turned_off(make_cloud):
    cloud = make_cloud(alone=True)
    host = t4_host(cloud, 2)
    host.report()
    claim = cloud.claim(by=person(cloud, "ann")).json()  # From before it was turned on.
    minor = [address(1), address(2)].index(claim["cards"][0]["address"])
    kernel = enforcing(host)
    assert people_on(kernel, NVIDIA, minor) == {"ann"}

    # The host boots with its cards numbered the other way round, and the server is away.
    cloud.close()
    for number, bus in enumerate((2, 1)):
        file = host.machine.root / "proc/driver/nvidia/gpus" / address(bus) / "information"
        write(file, f"Device Minor: {number}")
    host.start_agent(kernel=(kernel := FakeKernel()))
    with pytest.raises(Unavailable):
        host.report()
    assert [people_on(kernel, NVIDIA, n) for n in (minor, 1 - minor)] == [set(), {"ann"}]

    host.start_agent("", kernel)
    assert kernel.program is None


def test_a_failure_is_shown_and_no_program_starts_on_a_card_that_stays_closed(make_cloud):
    cloud = make_cloud(alone=True)
    host = t4_host(cloud, 3)
    host.start_agent(ENFORCE)  # The real cgroup, of which a simulated host has none.
    host.report()
    host.report()
    assert "may be open to all: /sys/fs/cgroup is not of cgroup v2" in cloud.problems(host)
    findings = cloud.admin.get("/api/v1/doctor")["findings"]
    assert [found["subject"] for found in findings if found["kind"] == "not_enforced"] == ["a"]
    assert cloud.claim(by=person(cloud, "nemo")).json()["state"] == "active"

    kernel = enforcing(host)
    assert "belongs to nemo, who has no account here" in cloud.problems(host)

    kernel.refusal = "Cannot allocate memory"
    refused = cloud.claim(by=person(cloud, "ann")).json()
    assert state(cloud, refused) == "failed"
    kernel.refusal = None
    assert state(cloud, cloud.claim(by=person(cloud, "ann")).json()) == "active"


def test_the_holders_of_mig_instances_share_the_cards_node_and_no_capability(make_cloud):
    cloud = make_cloud(alone=True)
    host = cut_host(cloud, ["3g.40gb", "2g.20gb", "1g.10gb"])
    kernel = enforcing(host)
    ask(cloud, by=person(cloud, "ann"), models=["3g.40gb"])
    ask(cloud, by=person(cloud, "bo"), models=["2g.20gb"])

    gpu, devices = mig.Gpu(host.machine, address(1)), host.machine.root / "proc/devices"
    major = int(devices.read_text().partition(" nvidia-caps")[0].split()[-1])
    users = {
        made.profile.name: [
            people_on(kernel, major, int(node.rpartition("cap")[2]))
            for node in gpu.nodes(made)
            if "cap" in node
        ]
        for made in gpu.state.instances
    }
    assert users == {"3g.40gb": [{"ann"}] * 2, "2g.20gb": [{"bo"}] * 2, "1g.10gb": [set()] * 2}
    assert people_on(kernel, NVIDIA, 0) == {"ann", "bo"}


def test_an_amd_partition_and_a_card_on_vfio_open_only_to_their_owners(make_cloud):
    cloud = make_cloud(alone=True)
    host = cloud.add_host()
    cards.kfd_card(host.machine, address(1), cards.MI308X, 192, partitions=2)
    host.machine.plug(address(2), T4, driver="vfio-pci", iommu_group="7")
    write(host.machine.root / "sys/class/vfio/7/dev", "242:7")
    kernel = enforcing(host, "enabled_drivers = amd_gpu_driver, nvidia_gpu_driver")

    (part,) = ask(cloud, by=person(cloud, "ann"), min_memory="90G").json()["cards"]
    assert ask(cloud, by=person(cloud, "bo"), vendor="nvidia").ok

    own = int(part["handle_info"]["render_minor"])
    (other,) = {128, 129} - {own}
    assert [people_on(kernel, DRM, minor) for minor in (own, other)] == [{"ann"}, set()]
    assert people_on(kernel, 242, 7) == {"bo"}


def test_the_server_can_name_nothing_that_the_hosts_drivers_have_not_found(make_cloud, tmp_path):
    host = t4_host(make_cloud(alone=True), 1)
    closed = enforcing(host).program
    grants = [
        Grant(claim_uuid=new_uuid(), user=user, handle_key=key, handle_uuid=new_uuid())
        for user, key in (("ann", "/dev/kvm"), ("ann", "PCI ../../dev/sda"), ("../\0", "PCI"))
    ]
    answer = Access(tuple(grants), ("/dev/tty",))
    settings, kernel = host.discovery.settings, FakeKernel()
    enforcer = start_enforcing(settings, host.machine.root, tmp_path, lambda: answer, kernel)

    enforcer.before_pass(must_be_fresh=True)
    enforcer.after_pass(host.discovery.run())

    assert kernel.program == closed
