"""The simulated nvidia-smi fails as NVIDIA's guide says, and the driver reads what it prints."""

import pytest

from accelyard.drivers.builtin.nvidia import mig as reader
from accelyard.drivers.tools import Tools
from accelyard.model.hardware.mig import MigInstance
from accelyard.model.hardware.mig_models import known_profiles
from accelyard.simulation import cards, mig, processes
from accelyard.simulation.machine import A100, H100

A, B = "0000:1a:00.0", "0000:1b:00.0"


@pytest.fixture
def smi(host):
    cards.nvidia(host, A, H100)
    cards.nvidia(host, B, A100)
    host.tools.install("nvidia-smi")

    def run(line):
        ended = Tools(host.root).execute(["nvidia-smi", *line.split()], 60)
        return ended.status, ended.output.decode()

    return run


def test_a_careless_order_fails_and_keeps_the_instances_made_so_far(host, smi):
    assert smi(f"mig -i {A} -lgip")[0] == 3
    assert smi(f"-i {A} -mig 1")[0] == 0
    status, said = smi(f"mig -i {A} -cgi 19,19,14,9 -C")
    assert (status, "Insufficient Resources" in said) == (23, True)
    state = reader.read(Tools(host.root), A)
    assert state.card.profiles == known_profiles(H100.product)
    assert [made.profile for made in state.card.instances] == ["2g.20gb", "1g.10gb", "1g.10gb"]

    mig.cut(host, A)
    assert smi(f"mig -i {A} -cgi 9,19,14,19 -C")[0] == 0


def test_what_is_in_use_does_not_change_and_a_reboot_loses_the_instances(host, smi):
    mig.cut(host, B, "3g.40gb")
    gpu = mig.Gpu(host, B)
    assert gpu.layout == [MigInstance("3g.40gb", 4, 4)]
    processes.start(host, A, B, nodes=gpu.nodes(gpu.state.instances[0]))
    assert smi(f"mig -i {B} -dci -gi 2")[0] == smi(f"mig -i {B} -dgi -gi 2")[0] == 19

    status, said = smi(f"-i {A} -mig 1")
    assert (status, "pending enable" in said, said.endswith("All done.\n")) == (0, True, True)
    assert not mig.Gpu(host, A).state.enabled

    mig.reboot(host)
    assert [(gpu.state.enabled, gpu.layout) for gpu in mig.gpus(host)] == [(False, []), (True, [])]
