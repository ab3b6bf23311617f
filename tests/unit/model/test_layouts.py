"""What a request means for a card."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelyard.model.errors import Invalid
from accelyard.model.hardware import mig
from accelyard.model.hardware.layouts import WHOLE, CardLayouts, Layout, Mode
from accelyard.model.hardware.mig_models import known_profiles
from accelyard.model.layouts.planning import LayoutSpec, check, plan

PROFILES = known_profiles("2330")
NAMES = st.lists(st.sampled_from([profile.name for profile in PROFILES]), max_size=4)


def h100(current=WHOLE):
    return CardLayouts(address="0000:01:00.0", current=current, mig_profiles=PROFILES)


def placed(names, keep=()):
    try:
        return mig.place(PROFILES, names, keep)
    except mig.DoesNotFit:
        return None


@given(NAMES, NAMES, st.data())
def test_a_plan_has_what_was_asked_for_spares_busy_instances_and_is_stable(before, asked, data):
    present = placed(before) or ()
    busy = [instance for instance in present if data.draw(st.booleans())]
    card, spec = h100(Layout(mig=present)), LayoutSpec(mig=tuple(asked))
    if placed(asked) is None:
        with pytest.raises(mig.DoesNotFit):
            plan(card, spec, busy=busy)
        return

    layout = plan(card, spec, busy=busy)

    assert sorted(instance.profile for instance in layout.mig) == sorted(asked)
    check(h100(), layout)
    others = list(asked)
    for instance in busy:
        others.remove(instance.profile) if instance.profile in others else others.append(None)
    if None not in others and placed(others, busy) is not None:
        assert set(busy) <= set(layout.mig)
    assert plan(h100(layout), LayoutSpec.of(layout)) == plan(card, spec, wanted=layout) == layout


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["3g.40gb@1"], "only at slot 0 or 4"),
        (["3g.40gb@0", "1g.10gb@2"], "would overlap the 3g.40gb at slot 0"),
        (["1g.10gb@0", "4g.40gb"], "would overlap wherever"),
        (["3g.40gb@"], "no MIG profile '3g.40gb@'"),
    ],
)
def test_a_slot_that_cannot_be_is_refused_with_the_reason(words, said):
    with pytest.raises(Invalid, match=said):
        plan(h100(), LayoutSpec(mig=tuple(words)))


def test_a_fixed_slot_moves_an_instance_that_is_elsewhere():
    card = h100(plan(h100(), LayoutSpec(mig=("3g.40gb@0",))))
    assert [made.start for made in plan(card, LayoutSpec(mig=("3g.40gb@4",))).mig] == [4]


def test_no_instance_stays_in_use_while_the_cards_virtual_functions_are_removed():
    halves = plan(h100(), LayoutSpec(mig=("3g.40gb", "3g.40gb")))
    assert halves.changes_only_instances(Layout(mig=halves.mig[:1]))
    assert not halves.changes_only_instances(Layout(mig=halves.mig[:1], vfs=16))


def test_spx_means_whole_unless_the_memory_is_divided():
    facts = {"address": "0000:01:00.0", "compute_partitions": (Mode(name="CPX"),)}
    facts["current"], spec = Layout(compute_partition="CPX"), LayoutSpec(compute_partition="spx")
    assert plan(CardLayouts(**facts), spec) == WHOLE
    with pytest.raises(Invalid, match="cannot be whole: its memory is NPS4"):
        plan(CardLayouts(**facts, never_whole="its memory is NPS4"), spec)
