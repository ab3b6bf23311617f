"""The MIG planner, against a search of every layout that shares none of its code or tables."""

from collections import defaultdict
from itertools import combinations, combinations_with_replacement

import pytest

from accelyard.model.hardware import mig
from accelyard.model.hardware.mig import DoesNotFit, MigInstance
from accelyard.model.hardware.mig_models import known_profiles

# From NVIDIA's MIG user guide, smallest first: each profile's size, starts and greatest number.
SHAPES = [(1, "0123456", 1), (1, "0123456", 7), (2, "0246", 4), (2, "024", 3)]
SHAPES += [(4, "04", 2), (4, "0", 1), (8, "0", 1)]
CARDS = {
    "20b0": "1g.5gb+me 1g.5gb 1g.10gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb",
    "20b2": "1g.10gb+me 1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb",
    "2330": "1g.10gb+me 1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb",
    "2335": "1g.18gb+me 1g.18gb 1g.35gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb",
}
H100 = known_profiles("2330")


def every_layout(names):
    """Go along the slots. Each stays empty, or begins an instance of any profile that may."""
    shapes = dict(zip(names, SHAPES, strict=True))

    def from_slot(slot):
        if slot >= 8:
            return [frozenset()]
        layouts = from_slot(slot + 1)
        for name, (size, starts, _) in shapes.items():
            if str(slot) in starts:
                layouts += [
                    rest | {MigInstance(name, slot, size)} for rest in from_slot(slot + size)
                ]
        return layouts

    return {
        layout
        for layout in from_slot(0)
        if all(names_in(layout).count(name) <= most for name, (_, _, most) in shapes.items())
    }


def names_in(layout):
    return tuple(sorted(instance.profile for instance in layout))


@pytest.mark.parametrize("product", CARDS)
def test_a_set_of_profiles_is_placed_exactly_if_some_layout_has_it(product):
    names, profiles = CARDS[product].split(), known_profiles(product)
    layouts = every_layout(names)
    possible = set(map(names_in, layouts))
    for count in range(9):
        for wanted in combinations_with_replacement(sorted(names), count):
            if wanted in possible:
                placed = mig.place(profiles, wanted)
                assert frozenset(placed) in layouts
                assert names_in(placed) == wanted
            else:
                with pytest.raises(DoesNotFit):
                    mig.place(profiles, wanted)


@pytest.mark.parametrize("product", CARDS)
def test_one_more_instance_goes_where_most_of_the_largest_profiles_still_fit(product):
    names, profiles = CARDS[product].split(), known_profiles(product)
    layouts = every_layout(names)
    grown = defaultdict(list)
    for layout in layouts:
        for instance in layout:
            grown[layout - {instance}, instance.profile].append(layout)
    more = {}
    for layout in sorted(layouts, key=len, reverse=True):
        for name in names:
            more[layout, name] = max((1 + more[to, name] for to in grown[layout, name]), default=0)

    def room(layout):
        return [more[layout, name] for name in reversed(names)]

    for layout in layouts:
        for name in names:
            placed = mig.place_one(profiles, name, tuple(layout))
            if choices := grown[layout, name]:
                assert layout | {placed} in choices
                assert room(layout | {placed}) == max(map(room, choices))
            else:
                assert placed is None


def test_profiles_are_placed_around_instances_that_stay_exactly_if_some_layout_allows_it():
    names = CARDS["2330"].split()
    layouts = every_layout(names)
    possible = {
        (layout - set(new), names_in(new)) for layout in layouts for new in combinations(layout, 2)
    }
    for keep in layouts:
        for wanted in combinations_with_replacement(sorted(names), 2):
            try:
                placed = mig.place(H100, wanted, tuple(keep))
            except DoesNotFit:
                assert (keep, wanted) not in possible
            else:
                assert keep | set(placed) in layouts
                assert names_in(keep | set(placed)) == tuple(sorted((*names_in(keep), *wanted)))


def test_a_new_layout_keeps_as_many_instances_as_any_layout_of_those_profiles_could():
    layouts = sorted(
        every_layout(CARDS["2330"].split()), key=lambda layout: sorted(map(str, layout))
    )
    alike = defaultdict(list)
    for layout in layouts:
        alike[names_in(layout)].append(layout)
    for present in layouts[::211]:
        for wanted, choices in alike.items():
            planned = frozenset(mig.rearrange(H100, wanted, tuple(present)))
            assert planned in choices
            assert len(planned & present) == max(len(choice & present) for choice in choices)


@pytest.mark.parametrize(
    ("wanted", "keep", "reason"),
    [
        ("3g.20gb", (), "no MIG profile '3g.20gb'. It has: 1g.10gb, "),
        ("3g.40gb 3g.40gb 3G.40GB", (), "at most 2 of 3g.40gb, not 3"),
        ("4g.40gb 3g.40gb 1g.10gb", (), "need 9 slots, and the card has 8."),
        ("4g.40gb 2g.20gb 2g.20gb", (), "overlap .* 2g.20gb takes 2 from slot 0 or 2 or 4"),
        ("4g.40gb", (MigInstance("1g.10gb", 2, 1),), "the 1g.10gb at slot 2, which must stay"),
    ],
)
def test_a_layout_that_cannot_fit_is_refused_with_the_reason(wanted, keep, reason):
    with pytest.raises(DoesNotFit, match=reason):
        mig.place(H100, wanted.split(), keep)


def test_a_layout_may_not_drop_or_move_an_instance_that_must_stay():
    held = MigInstance("3g.40gb", 0, 4)
    with pytest.raises(DoesNotFit, match="must stay, and the layout leaves it out"):
        mig.rearrange(H100, ["7g.80gb"], [held], [held])
    with pytest.raises(DoesNotFit, match="overlap"):
        mig.rearrange(H100, ["3g.40gb", "4g.40gb"], [held], [held])
    assert held in mig.rearrange(H100, ["3g.40gb", "2g.20gb"], [held], [held])
