"""A real agent, in a process of its own, notices its simulated cards' faults."""

from accelyard.simulation import cards, faults
from accelyard.simulation.machine import H100, Machine
from accelyard.simulation.tools import Toolbox, nvidia_smi
from tests.support.hardware import address
from tests.support.health import effects
from tests.support.waiting import wait_for

# No periodic report comes during the test, so the agent must notice each fault by itself.
CONFIG = "[DEFAULT]\nhost = a\nperiodic_interval = 7200\n"
SOUND, LOGGED, BROKEN, AMD = map(address, (1, 2, 3, 4))


def test_each_fault_withdraws_its_own_card_and_none_is_lost_in_an_outage(cloud, commands, tmp_path):
    def withdrawn():
        return {device["local_id"] for device in cloud.devices() if device["state"] == "unhealthy"}

    machine = Machine(tmp_path / "root")
    for card in (SOUND, LOGGED, BROKEN):
        cards.nvidia(machine, card, H100)
        faults.add_link(machine, card)
    cards.kfd_card(machine, AMD, cards.MI308X, 192)
    Toolbox(machine.root).install("nvidia-smi")
    nvidia_smi.prepare(Toolbox(machine.root), {})
    (file := tmp_path / "agent.conf").write_text(CONFIG)
    (token := tmp_path / "token").write_text(cloud.join_token)
    commands.start(
        *("agent", "--server", cloud.url, "--join-token-file", token, "--config-file", file),
        *("--root", machine.root, "--state-dir", tmp_path / "agent"),
    ).wait_for_line("Reported")
    assert (len(cloud.devices()), withdrawn()) == (4, set())

    faults.cause(machine, SOUND, "xid.13")
    faults.cause(machine, LOGGED, "xid.79")
    faults.cause(machine, AMD, "ras.ue")
    wait_for(lambda: withdrawn() == {LOGGED, AMD}, 120)

    cloud.close()
    faults.cause(machine, BROKEN, "aer.fatal")
    cloud.start()
    wait_for(lambda: withdrawn() == {LOGGED, AMD, BROKEN}, 120)
    assert effects(cloud) == dict.fromkeys(("xid.79", "ras.ue.umc", "aer.fatal"), "withdrawn")
