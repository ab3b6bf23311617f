"""What the drivers learn of links, and how often they run a tool for it."""

import pytest

from accelyard.model.errors import BadConfiguration
from accelyard.model.links.view import view_of
from accelyard.simulation import cards, links
from accelyard.simulation import machine as m
from accelyard.simulation.tools import nvidia_smi
from tests.support.hardware import address

A, B, C = map(address, (4, 5, 8))
NVIDIA = "nvidia_gpu_driver"
INSTANCE = "0a1b2c3d-0000-4000-8000-000000000000"


def sets_of(discovery):
    return [(each.kind, each.cards) for each in view_of(discovery.run().topology).linked_sets]


def with_tool(host, nvlink=None):
    """Give the host an nvidia-smi that notes each run, and return a function that lists them."""
    host.tools.install("nvidia-smi")
    nvidia_smi.prepare(host.tools, {})
    tool, log = host.root / "usr/bin/nvidia-smi", host.root / "runs"
    own = f'[ "$1" = nvlink ] && {{ {nvlink}; }}\n' if nvlink else ""
    tool.write_text(tool.read_text().replace("\n", f'\necho "$1" >> {log}\n{own}', 1))
    return lambda: log.read_text().split()


@pytest.mark.parametrize("answer", [None, "exit 3"])
def test_the_tool_is_asked_for_links_again_only_when_the_cards_have_changed(host, answer):
    for at in (A, B, C):
        cards.nvidia(host, at, m.A100)
    links.nvlink(host, A, B)
    runs, discovery = with_tool(host, answer), host.discovery(NVIDIA)

    found = [sets_of(discovery) for _ in range(3)]
    assert found == [[] if answer else [("nvlink", [A, B])]] * 3
    assert runs().count("nvlink") == 1

    host.start_guest(INSTANCE, C)
    with_tool(host, answer)
    assert (sets_of(discovery), runs().count("nvlink")) == (found[0], 2)


def test_an_nvswitch_board_needs_no_tool_and_leaves_out_the_display_card(host):
    for at, card in ((A, m.H100), (B, m.H100), (C, m.T4)):
        cards.nvidia(host, at, card)
    host.plug(address(20), m.NVSWITCH)
    runs = with_tool(host)

    assert sets_of(host.discovery(NVIDIA)) == [("nvswitch", [A, B])]
    assert "nvlink" not in runs()


def test_an_end_without_an_address_is_a_switch_unless_a_guest_has_a_card(host):
    for at in (A, B, C):
        cards.nvidia(host, at, m.H100)
    far = r"\n\t Link 0: Remote Device FFFFFFFF:FF:FF.0: Link 0"
    answer = f"sed 's/$/{far}/' {host.root}/{m.OWN_FOLDER}/*'nvlink -R'; exit"
    with_tool(host, answer)
    assert sets_of(host.discovery(NVIDIA)) == [("nvswitch", [A, B, C])]

    host.start_guest(INSTANCE, C)
    with_tool(host, answer)
    assert sets_of(host.discovery(NVIDIA)) == []


def test_a_hive_is_a_set_and_only_a_nic_that_is_up_and_on_the_switch_is_near(host):
    for at in (A, B):
        cards.kfd_card(host, at, cards.MI308X, 192)
    links.hive(host)
    cards.kfd_card(host, C, cards.MI308X, 192)
    for bus, name in ((6, "mlx5_0"), (7, "mlx5_1"), (30, "mlx5_2")):
        links.rdma_nic(host, address(bus), name, active=name != "mlx5_1")
    links.pcie_switch(host, A, address(6), address(7))

    view = view_of(host.discovery("amd_gpu_driver").run().topology)

    assert [(each.kind, each.cards) for each in view.linked_sets] == [("xgmi", [A, B])]
    assert [card.near_nics for card in view.cards] == [["mlx5_0"], [], []]


def test_a_misspelt_setting_is_refused(host):
    with pytest.raises(BadConfiguration, match="auto, whole or cards"):
        host.discovery(NVIDIA, "linked_sets_for_vms = split")
