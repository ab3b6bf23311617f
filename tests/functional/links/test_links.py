"""Linked sets, from a real agent's report to claims, the queue, pages and Placement."""

import pytest

from accelyard.simulation import cards, links
from accelyard.simulation.machine import A100, H100, NVSWITCH
from accelyard.simulation.tools import nvidia_smi
from tests.support.cloud import ARQS, CLAIMS, new_uuid, operations
from tests.support.hardware import address
from tests.support.pages import Visitor
from tests.support.partitions import ask, release

A, B, C, D = map(address, (4, 5, 8, 9))
PAIR = "CUSTOM_WHOLE_SET_OF_2"


def report(cloud, host):
    nvidia_smi.prepare(host.tools, {})
    host.report()
    cloud.settle()


def paired_host(cloud, name="a", pairs=((A, B), (C, D)), config=""):
    """Four A100s, of which the last two share a PCIe switch with an RDMA NIC."""
    host = cloud.add_host(name, config=config)
    host.tools.install("nvidia-smi")
    for at in (A, B, C, D):
        cards.nvidia(host.machine, at, A100)
    for pair in pairs:
        links.nvlink(host.machine, *pair)
    links.rdma_nic(host.machine, address(10), "mlx5_1")
    links.pcie_switch(host.machine, C, D, address(10))
    report(cloud, host)
    return host


def got(response):
    assert response.ok, response.text
    return sorted(card["address"] for card in response.json()["cards"])


def linked_sets(cloud, host):
    topology = cloud.admin.get(f"/api/v1/hosts/{host.name}")["topology"]
    return [each["cards"] for each in topology["linked_sets"]]


def offered(cloud, host):
    return [cloud.placement.inventories(host.deployable(bus)) for bus in (4, 5, 8, 9)]


def boot(cloud, host, bus, profile=PAIR):
    """Do as Nova does: bind every request of the group to the one provider that it chose."""
    if profile not in (made["name"] for made in cloud.admin.get("/api/v1/profiles")["profiles"]):
        cloud.add_profile(profile, {f"resources:{profile}": "1"})
    arqs = cloud.alpha.call("POST", ARQS, {"device_profile_name": profile}).json()["arqs"]
    wanted = operations(host.name, host.provider(bus), new_uuid())
    answer = cloud.alpha.call("PATCH", ARQS, {arq["uuid"]: wanted for arq in arqs})
    cloud.settle()
    return answer, [cloud.arq(arq["uuid"]) for arq in arqs]


def test_claims_get_linked_cards_and_their_nic_or_hear_why_not(cloud, commands, monkeypatch):
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", cloud.admin.headers["X-Auth-Token"])
    host = paired_host(cloud, pairs=((A, C), (B, D)))
    shown = commands.output("host", "show", "a")
    assert "CUSTOM_LINKED_SET_2" in shown
    assert "mlx5_1" in shown
    assert "CUSTOM_LINKED_SET_2" in cloud.placement.provider(host.deployable(9))["traits"]

    assert "No linked set has more than 2" in ask(cloud, count=3, linked=True).text
    assert "No host has more than 2 such near" in ask(cloud, count=3, near_nic=True).text
    assert "No linked set has more than 1" in ask(cloud, count=2, linked=True, near_nic=True).text
    assert ask(cloud, profile="any", linked=True).status_code == 400

    env = commands.output("claim", "create", "--near-nic", "--print", "env").splitlines()
    assert {f"export ACCELYARD_ADDRESSES={C}", "export NCCL_IB_HCA==mlx5_1"} <= set(env)
    assert got(ask(cloud, count=1)) == [A]
    pair = ask(cloud, count=2, linked=True)
    assert got(pair) == [B, D]
    assert pair.json()["env"]["ACCELYARD_NICS"] == "mlx5_1"
    assert "NCCL_IB_HCA" not in pair.json()["env"]
    refused = commands.run("claim", "create", "--count", "2", "--linked")
    assert (refused.returncode, "in the linked set with most room" in refused.stderr) == (5, True)


def test_the_hosts_page_draws_its_links_and_the_form_asks_for_them(cloud):
    paired_host(cloud, pairs=((A, B), (B, C)))
    admin = Visitor(cloud.url, token=cloud.token("admin", project="ops"))

    page = admin.read("hosts/a")

    assert page.html.count('<path class="link"') == 2
    assert page.rows("Links")[2:] == [
        [C, "NVLink to 1 card, with the trait CUSTOM_LINKED_SET_1", "mlx5_1"],
        [D, "None", "mlx5_1"],
    ]
    assert "No linked set has more than 3" in admin.send("claim", count=4, linked="on").text
    assert "No host has more than 2" in admin.send("claim", count=4, near_nic="on").text


def test_a_waiter_for_linked_cards_lets_unlinked_ones_pass(cloud):
    paired_host(cloud)
    singles = {got(answer)[0]: answer.json() for answer in (ask(cloud, count=1) for _ in range(4))}
    waiter = f"{CLAIMS}/{ask(cloud, count=2, linked=True, queue=True).json()['uuid']}"
    for at in (A, C):
        release(cloud, singles[at])
    assert cloud.admin.get(waiter)["state"] == "queued"

    release(cloud, singles[D])

    assert sorted(card["address"] for card in cloud.admin.get(waiter)["cards"]) == [C, D]


def test_links_are_remembered_under_vfio_and_forgotten_once_seen_to_be_gone(cloud):
    host = paired_host(cloud)
    first, second = new_uuid(), new_uuid()
    for step in (
        lambda: host.machine.start_guest(first, A),
        lambda: host.machine.start_guest(second, B),
        lambda: host.machine.stop_guest(first),
    ):
        step()
        host.start_agent()
        report(cloud, host)
        assert linked_sets(cloud, host) == [[A, B], [C, D]]
    assert "CUSTOM_LINKED_SET_1" in cloud.placement.provider(host.deployable(5))["traits"]

    host.machine.stop_guest(second)
    links.unlink(host.machine, A)
    report(cloud, host)

    assert linked_sets(cloud, host) == [[C, D]]
    assert "CUSTOM_LINKED_SET_1" not in cloud.placement.provider(host.deployable(5))["traits"]


def test_nova_may_choose_any_whole_set_that_no_claim_has_broken(cloud):
    host = paired_host(cloud, config="linked_sets_for_vms = whole")
    free, taken, kept = {PAIR: (1, 0)}, {PAIR: (1, 1)}, {"PGPU": (1, 1)}
    assert offered(cloud, host) == [free, kept, free, kept]

    claim = ask(cloud, near_nic=True)
    cloud.settle()
    assert offered(cloud, host) == [free, kept, taken, kept]
    answer, arqs = boot(cloud, host, 8)
    assert (answer.status_code, {arq["state"] for arq in arqs}) == (409, {"BindFailed"})
    assert cloud.admin.get(f"/api/v1/capacity/{PAIR}")["fits"] == 1
    assert "--count 2 --linked" in ask(cloud, profile=PAIR).text

    # Nova's allocation comes before its bind, and a claim must not break the set in between.
    cloud.placement.allocate(new_uuid(), host.deployable(4), resource_class=PAIR)
    assert ask(cloud, count=2, linked=True).status_code == 409
    _, arqs = boot(cloud, host, 4)
    assert sorted(arq["attach_handle_info"]["bus"] for arq in arqs) == ["04", "05"]
    assert {arq["device_rp_uuid"] for arq in arqs} == {host.provider(4)}
    release(cloud, claim.json())
    assert offered(cloud, host) == [free, kept, free, kept]

    claim = ask(cloud, count=1).json()
    host.start_agent("linked_sets_for_vms = cards")
    report(cloud, host)
    assert "changes once the VM" in cloud.problems(host)
    assert offered(cloud, host) == [free, kept, taken, kept]


@pytest.mark.parametrize("setting", ["", "linked_sets_for_vms = Cards"])
def test_an_nvswitch_host_is_split_among_vms_only_if_the_operator_says_so(cloud, setting):
    host = cloud.add_host(config=setting)
    for at in (A, B, C, D):
        host.machine.plug(at, H100, driver="vfio-pci")
    host.machine.plug(address(20), NVSWITCH, driver="vfio-pci")
    host.report()
    cloud.settle()

    statuses = [boot(cloud, host, bus, "PGPU")[0].status_code for bus in (4, 9)]
    whole, arqs = boot(cloud, host, 4, "CUSTOM_WHOLE_SET_OF_4")

    assert (statuses, whole.status_code) == (([202, 202], 400) if setting else ([409, 409], 202))
    assert len(arqs) == 4
    assert sum(each == {"PGPU": (1, 1)} for each in offered(cloud, host)) == (0 if setting else 3)
