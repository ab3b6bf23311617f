"""The targets of `make fuzz-parsers` still fit the code. These tests need no atheris."""

import pytest

from accelyard.model.errors import Invalid, NotFound
from fuzzing import planted
from fuzzing.target import Broken, Target
from fuzzing.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_accepts_its_seeds_and_survives_their_halves(name):
    target = TARGETS[name]
    assert target.seed_bytes()
    for seed in target.seed_bytes():
        target.parse(seed)
        target.accepts(seed[: len(seed) // 2])


def test_only_a_targets_own_short_refusal_is_no_finding():
    def raising(error):
        def parse(data):
            raise error

        return Target("any", parse, list, Invalid)

    assert not raising(Invalid("No.")).accepts(b"")
    with pytest.raises(NotFound):
        raising(NotFound("No.")).accepts(b"")
    with pytest.raises(Broken):
        raising(Invalid("No." * 10_000)).accepts(b"")


def test_each_fault_can_still_be_planted():
    for plant in planted.PLANTS.values():
        assert (planted.SOURCE / plant.file).read_text().count(plant.sound) == 1
