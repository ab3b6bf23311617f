"""The queue's planner cuts cards and puts them together, on a host that does just as it plans."""

import random
from itertools import count

import pytest
from msgspec.structs import replace

from accelyard.model.allocation import shapes
from accelyard.model.allocation.bookings import Booking
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.allocation.needs import Need
from accelyard.model.allocation.queue_status import WaitCause
from accelyard.model.hardware import mig
from accelyard.model.hardware.layouts import Layout as CardLayout
from accelyard.model.hardware.mig import MigInstance
from accelyard.model.hardware.mig_models import known_profiles
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.queue import planner
from accelyard.model.queue.flexible_cards import Shape
from accelyard.model.queue.layouts import Layout, size_of
from accelyard.model.queue.on_demand import Shaper
from accelyard.model.queue.terms import Demand, Host, HostKind, Waiter

PROFILES = known_profiles("2330")
H100 = {"vendor": "10de", "model": "NVIDIA H100 80GB HBM3", "memory_mib": 81559}
T4 = {"vendor": "10de", "model": "Tesla T4", "memory_mib": 15360}
SMALL, HALF = Need.parse(min_memory="10G"), Need.parse(models=["3g.40gb"])
WHOLE, PAIR = Need.parse(models=["h100"]), Need.parse(models=["h100"], count=2)
BY_PROFILE = ((("resources:PGPU", "1"),),)


def deployable(number, facts, **more):
    values = dict.fromkeys(DeployableStatus.__struct_fields__)
    values |= {"address": str(number), "total": 1, "resource_class": "PGPU", "handle_type": "PCI"}
    offer = DeployableStatus(**values | {"device_type": "GPU", "device_id": number, **facts})
    return DeployableCapacity(offer, frozenset(), free=1, held=0, state="allocated", **more)


class World:
    """One host. A change takes one pass, in which its card is withdrawn."""

    def __init__(self, *cards, fixed=()):
        self.cards = dict(enumerate(cards))
        self.fixed = [deployable(100 + number, facts) for number, facts in enumerate(fixed)]
        self.changing, self.fresh, self.reserved = {}, set(), set()
        # (Card, instance or None) -> the waiter that holds it.
        self.held = {}
        self.line, self.changes, self.causes = [], [], {}
        self._ids, self._demands = count(1), {}

    def join(self, wanted, **more):
        demand = Demand(lambda layout: layout.ways(wanted), size_of(wanted), lambda _: wanted)
        demand = self._demands.setdefault(wanted, demand)
        self.line.append(waiter := Waiter(next(self._ids), "p", "u", demand, **more))
        return waiter

    def has(self, waiter):
        return [place for place, holder in self.held.items() if holder == waiter]

    def release(self, waiter):
        self.held = {place: holder for place, holder in self.held.items() if holder != waiter}

    def settle(self):
        for _ in range(20):
            if not self.run_pass():
                return
        pytest.fail("The cards never stop changing.")

    def run_pass(self):
        pieces = dict(self._pieces())
        layout = Layout(list(pieces.values()))
        ends = [self.held[at].duration if at in self.held else 0 for at in pieces]
        busy = [(units, end) for units, end in zip(layout.held, ends, strict=True) if units]
        host = Host(1, HostKind(layout, layout.usable), busy, layout.occupied)
        known = {
            str(number): Shape(
                number,
                self.changing.get(number, now),
                is_changing=number in self.changing,
                is_fresh=number in self.fresh,
            )
            for number, now in self.cards.items()
        }
        shaper = Shaper([(host, layout, known)], self.line)
        plan = planner.plan(self.line, [host], None, shaper)
        for start in plan.starts:
            self.line.remove(start.waiter)
            for place, amount in zip(pieces, layout.amounts(start.units), strict=True):
                if amount:
                    assert self.held.setdefault(place, start.waiter) is start.waiter
                    self.fresh.discard(place[0])
        self.causes = {stay.waiter: stay.cause for stay in plan.stays}
        done, self.changing = self.changing, {}
        self.cards |= done
        self.fresh |= done.keys()
        for number, before, after in shaper.changes():
            assert before == self.cards[number]
            CardLayout(mig=after)  # It refuses instances that overlap.
            held = {piece for card, piece in self.held if card == number}
            assert held <= set(after or ())
            self.changing[number] = after
            self.changes.append((number, after))
        return bool(plan.starts or done or self.changing)

    def _pieces(self):
        ids = count(1)
        booking = Booking(reservation_uuid="r", project_id="q", starts_at=None, ends_at=None)
        places = [((card.offer.device_id, None), card) for card in self.fixed]
        for number, instances in self.cards.items():
            bookings = (booking,) if number in self.reserved else ()
            whole = deployable(number, H100, cuts=PROFILES, bookings=bookings)
            places += [((number, None), whole)] if instances is None else []
            for made in instances or ():
                profile = mig.find_profile(PROFILES, made.profile)
                places.append(((number, made), shapes.as_instance(whole, profile, made.start)))
        for place, card in places:
            is_held, is_changing = place in self.held, place[0] in self.changing
            yield (
                place,
                replace(
                    card,
                    offer=replace(card.offer, deployable_id=next(ids)),
                    free=int(not (is_held or is_changing)),
                    held=int(is_held),
                    state="reshaping" if is_changing else "allocated",
                ),
            )


def test_instances_are_cut_on_the_fullest_card_where_they_leave_the_most_room():
    world = World(None, None)
    first = world.join(SMALL)
    world.settle()
    assert world.has(first) == [(0, MigInstance("1g.10gb", 6, 1))]

    half, small = world.join(HALF), [world.join(SMALL) for _ in range(2)]
    world.settle()
    assert world.has(half) == [(0, MigInstance("3g.40gb", 0, 4))]
    assert [world.has(each)[0][0] for each in small] == [0, 0]
    # The three came together, so one change served them all.
    assert (len(world.changes), world.cards[1]) == (2, None)


def test_a_waiter_for_a_whole_card_keeps_later_ones_off_it_unless_they_end_first():
    world = World(None)
    holder = world.join(SMALL, duration=3600)
    spare = world.join(SMALL)
    world.settle()
    world.release(spare)
    whole, late = world.join(WHOLE), world.join(SMALL)
    brief = world.join(SMALL, duration=60, firm=True)
    world.settle()
    assert (world.line, world.causes[whole]) == ([whole, late], WaitCause.BUSY)
    assert world.has(brief)

    world.release(brief)
    world.release(holder)
    world.settle()
    assert (world.has(whole), world.line) == ([(0, None)], [late])


def test_a_later_waiter_does_not_take_the_whole_card_that_an_earlier_one_needs_cut():
    world = World(None)
    half, whole = world.join(HALF), world.join(BY_PROFILE)
    world.settle()
    assert (bool(world.has(half)), world.line) == (True, [whole])


def test_what_was_cut_for_a_waiter_is_not_undone_when_the_order_changes_under_it():
    world = World(None)
    half = world.join(HALF)
    world.run_pass()
    world.join(WHOLE)
    world.line.reverse()
    world.settle()
    assert (bool(world.has(half)), len(world.changes)) == (True, 1)


@pytest.mark.parametrize(("spare", "is_cut"), [(T4, False), (H100, True)])
def test_a_card_is_cut_to_spare_a_free_one_only_if_that_is_as_large(spare, is_cut):
    world = World(None, fixed=[spare])
    waiter = world.join(SMALL)
    world.settle()
    assert (bool(world.changes), bool(world.has(waiter))) == (is_cut, True)


def test_no_card_changes_for_a_claim_that_does_not_wait_or_while_it_is_reserved():
    world = World(None)
    world.join(HALF, waits=False)
    world.settle()
    world.reserved.add(0)
    world.join(HALF)
    world.settle()
    assert world.changes == []


@pytest.mark.parametrize("seed", range(12))
def test_every_waiter_starts_in_its_turn_and_needs_at_most_one_change_of_each_card(seed):
    rng, world = random.Random(seed), World(None, None, None)
    kinds = [SMALL, SMALL, HALF, WHOLE, PAIR, BY_PROFILE, Need.parse(models=["2g.20gb"], count=4)]
    joined = []
    while len(joined) < 20 or world.line:
        joined += [
            world.join(rng.choice(kinds)) for _ in range(rng.randrange(3) * (len(joined) < 20))
        ]
        world.settle()
        # None says when it will end, so none may pass one that could use its cards.
        started = [waiter not in world.line for waiter in joined]
        assert started == sorted(started, reverse=True)
        assert world.held or not world.line
        if world.held:
            world.release(rng.choice(list(world.held.values())))
    assert len(world.changes) <= sum(min(waiter.demand.size, 3) for waiter in joined)
