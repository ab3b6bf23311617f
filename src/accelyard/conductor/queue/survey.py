"""Read the waiters, the hosts and their holders, and put them in the planner's terms."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.fleet.capacity_cache import CachedHost, CapacityCache
from accelyard.conductor.queue import on_demand
from accelyard.conductor.queue.recent_use import RecentUse
from accelyard.conductor.queue.slots_in_reach import Slots, SlotsInReach
from accelyard.conductor.queue.tenants import TenantCache, Tenants, seconds
from accelyard.model.allocation.needs import Need
from accelyard.model.allocation.queue_status import WaitCause
from accelyard.model.fleet import HostEquivalenceClass
from accelyard.model.inventory import labels
from accelyard.model.queue import fair_share, planner
from accelyard.model.queue.fair_share import Account
from accelyard.model.queue.flexible_cards import Change
from accelyard.model.queue.layouts import Layout, Wanted, size_of
from accelyard.model.queue.on_demand import Shaper
from accelyard.model.queue.quota_use import Held, Promised, QuotaUse
from accelyard.model.queue.terms import (
    NEVER,
    Demand,
    Host,
    HostKind,
    Plan,
    Start,
    Units,
    Waiter,
    Way,
    Window,
)
from accelyard.model.quotas.limits import Quotas
from accelyard.store import hosts as stored_hosts
from accelyard.store import profiles, quotas
from accelyard.store.database import Database, utcnow
from accelyard.store.queue.waiters import Queued

# A card that is being checked or cleaned is expected back in so long.
SETTLING_S = 1.0
# The id of a host that has gone.
_NO_HOST = -1


class _Site(NamedTuple):
    """What a demand is told of a kind of host."""

    layout: Layout
    # Those of the waiters' selectors that it matches.
    selectors: frozenset[str]
    # The waiters that have just failed to start on it.
    failed: frozenset[int]


@dataclass
class Survey:
    """A plan, and what is needed to act on it."""

    now: datetime
    plan: Plan
    hosts: dict[int, tuple[CachedHost, Layout]]
    # Waiters whose device profile has been deleted.
    without_profile: list[int]
    # Waiters that have just become the first of their users'.
    newly_first: list[int]
    # What must be asked of cards that are cut on demand.
    changes: Sequence[Change] = ()

    def room(self, start: Start) -> dict[int, int]:
        """Return the units that a waiter may be given, by the ids of their deployables."""
        host, layout = self.hosts[start.host]
        return dict(zip(host.deployable_ids, layout.amounts(start.room), strict=True))

    def passing(self, start: Start) -> tuple[int, datetime] | None:
        """Return the id of the waiter that a start passes, and when that needs the cards."""
        return start.passes and (start.passes[0], self.now + timedelta(seconds=start.passes[1]))


class Standstill(NamedTuple):
    """A queue in which nobody can start, whatever the order, until more cards are free."""

    rows: list[Queued]
    # What the waiters ask for, each with the id of the host to which it is tied, if any.
    asks: set[tuple[Demand, int | None]]

    @classmethod
    def of(cls, rows: list[Queued], plan: Plan) -> "Standstill | None":
        lacking = (WaitCause.BUSY, WaitCause.OUT_OF_SERVICE)
        if plan.starts or any(stay.cause not in lacking for stay in plan.stays):
            return None
        return cls(rows, {(stay.waiter.demand, stay.waiter.host) for stay in plan.stays})


class Surveyor:
    def __init__(self, db: Database, capacities: CapacityCache) -> None:
        self._db = db
        self._capacities = capacities
        self._recent_use = RecentUse()
        # It remembers each user's limits, for as long as no quota changes.
        self._quotas = lru_cache(1)(Quotas)
        self._tenants = TenantCache()
        self._layouts = WeakKeyDictionary[HostEquivalenceClass, Layout]()

    def survey(
        self,
        rows: list[Queued],
        failed_on: Mapping[int, Collection[int]],
        last: Queued | None = None,
        unchanging: Container[int] = (),
        promised: Promised | None = None,
    ) -> Survey:
        """Plan for the waiters in `rows`. `failed_on` has the hosts that some of them must avoid.

        `last` is a claim that does not wait, and so may have only what no waiter wants. Unlike a
        waiter it may be given a card that is still being checked or cleaned. `unchanging` has
        the ids of the layouts that are not to change on demand.
        """
        # The waiters were read first: one that starts meanwhile is then seen twice, and not missed.
        self._capacities.catch_up()
        hosts = {
            key: (host, self._layout(host.equivalence_class))
            for key, host in self._capacities.hosts().items()
        }
        survey = Survey(utcnow(), Plan(), hosts, without_profile=[], newly_first=[])
        use = defaultdict[Account, float](float)
        # One user's waiters stay in the order in which they came, whatever anybody has used.
        if len({(row.project_id, row.user_id) for row in rows}) > 1:
            use = self._db.read(self._recent_use.read, survey.now)
        asking = [*rows, last] if last else rows
        taken = _Taken(survey.now, use, self._db.read(self._tenants.read, hosts))
        matched = self._db.read(_selectors_matched, asking)
        fleet = _hosts(survey, taken, matched, failed_on, wait_to_settle=not last)
        line = self._db.read(_waiters, survey, asking, failed_on)
        behind = (
            [replace(line.pop(), waits=False)] if last and line and line[-1].id == last.id else []
        )
        limits = self._quotas(tuple(self._db.read(quotas.rows)))
        may_cut = any(layout.may_be_cut for _, layout in hosts.values())
        known = self._db.read(on_demand.shapes, survey.now, unchanging) if may_cut else {}
        flexible = [(host, hosts[host.id][1], known[host.id]) for host in fleet if host.id in known]
        shaper = Shaper(flexible, line) if flexible else None
        survey.plan = planner.plan(
            fair_share.in_order(line, use) + behind,
            fleet,
            QuotaUse(limits, taken.by_project, promised) if limits else None,
            shaper,
        )
        survey.changes = shaper.changes() if shaper else ()
        return survey

    def lasts(self, standstill: Standstill) -> bool:
        """Return whether no waiter would fit in the free cards even if it were alone.

        It looks only at the hosts that the waiters may be on, and at no holder or quota.
        """
        tied_to = [host_id for _, host_id in standstill.asks if host_id is not None]
        anywhere = len(tied_to) < len(standstill.asks)
        classes = self._capacities.classes(None if anywhere else set(tied_to))
        # Every host is taken to match, which at worst costs a survey.
        selectors = frozenset(row.asked_selector or "" for row in standstill.rows)
        for alike in set(classes.values()):
            layout = self._layout(alike)
            site = _Site(layout, selectors, failed=frozenset())
            free = layout.usable & ~(layout.occupied | layout.settling)
            if layout.may_be_cut or any(
                way.fits(free)
                for demand, host_id in (standstill.asks if free else ())
                if host_id is None or classes.get(host_id) is alike
                for way in demand.ways(site)
            ):
                return False
        return True

    def _layout(self, hosts_alike: HostEquivalenceClass) -> Layout:
        if (layout := self._layouts.get(hosts_alike)) is None:
            layout = self._layouts[hosts_alike] = Layout(hosts_alike.deployables)
        return layout


class _Taken:
    """What is held, for the planner and for the quotas. It adds the claims' cards to `use`."""

    def __init__(
        self, now: datetime, use: defaultdict[Account, float], tenants: Mapping[int, Tenants]
    ) -> None:
        self.tenants = tenants
        # By host: when units should be free, and which of those surely will be.
        self.ends: dict[int, list[tuple[Units, float]]] = {}
        self.firm: dict[int, Units] = defaultdict(int)
        self.by_project: dict[str, list[Held]] = defaultdict(list)
        moment = seconds(now)
        for host_id, host in tenants.items():
            ends = self.ends[host_id] = []
            for account, start, expiry, firm, facts, units, cards in host.claims:
                if (end := expiry - moment) <= 0:  # Nobody knows when an overdue claim will end.
                    end = SETTLING_S if firm else NEVER
                ends.append((units, end))
                if firm:
                    self.firm[host_id] |= units
                use[account] += fair_share.running_use(cards, moment - start)
                self.by_project[account[0]].append((account[1], facts, cards, end))


def _selectors_matched(conn: Connection, rows: list[Queued]) -> Callable[[int], frozenset[str]]:
    """Return a function that gives those of the waiters' selectors that a host's id matches."""
    selectors = {text: labels.selector(text) for text in {r.asked_selector for r in rows} if text}
    of_hosts = stored_hosts.labels_as_json(conn) if selectors else {}

    @cache
    def matching(host_labels: str) -> frozenset[str]:
        given = msgspec.json.decode(host_labels) or {}
        return frozenset(text for text, selector in selectors.items() if selector.matches(given))

    return lambda host_id: matching(of_hosts.get(host_id, "{}"))


def _hosts(
    survey: Survey,
    taken: _Taken,
    selectors_of: Callable[[int], frozenset[str]],
    failed_on: Mapping[int, Collection[int]],
    *,
    wait_to_settle: bool,
) -> list[Host]:
    failed = defaultdict[int, frozenset[int]](frozenset)
    for waiter_id, host_ids in failed_on.items():
        for host_id in host_ids:
            failed[host_id] |= {waiter_id}

    @cache
    def kind(layout: Layout, matched: frozenset[str], off: frozenset[int], vms: Units) -> HostKind:
        # A VM stays for months and Nova does not queue, so no waiter counts on a VM's cards.
        usable = layout.usable & ~vms
        return HostKind(_Site(layout, matched, off), usable, _windows(layout, survey.now))

    hosts = []
    for host_id, (_, layout) in survey.hosts.items():
        busy, unknown = taken.ends[host_id], layout.occupied
        for units, _ in busy:
            unknown &= ~units
        if unknown:
            busy.append((unknown, NEVER))
        if layout.settling and wait_to_settle:
            busy.append((layout.settling, SETTLING_S))
        alike = kind(layout, selectors_of(host_id), failed[host_id], taken.tenants[host_id].of_vms)
        advisory = (layout.occupied | layout.settling) & ~taken.firm[host_id]
        hosts.append(Host(host_id, alike, busy, advisory))
    return hosts


def _windows(layout: Layout, now: datetime) -> tuple[Window, ...]:
    booked = defaultdict[tuple[float, float, str], Units](int)
    for deployable, units in zip(layout.deployables, layout.units, strict=True):
        for booking in deployable.bookings:
            start, end = booking.starts_at - now, booking.ends_at - now
            if booking.ends_at > now:
                booked[start.total_seconds(), end.total_seconds(), booking.project_id] |= units
    return tuple(Window(units, *when) for when, units in booked.items())


def _waiters(
    conn: Connection, survey: Survey, rows: list[Queued], failed_on: Collection[int]
) -> list[Waiter]:
    host_ids = {host.name.lower(): key for key, (host, _) in survey.hosts.items()}
    decode_need = msgspec.json.Decoder(Need).decode
    demand, slots = cache(_demand), SlotsInReach(conn, survey.hosts)

    @cache
    def wanted(need: str | None, profile_name: str) -> Wanted | None:
        if need:
            return replace(decode_need(need), host=None, selector=None)
        profile = profiles.by_name(conn, profile_name)
        return tuple(tuple(group.items()) for group in profile.groups) if profile else None

    line, seen = [], set[Account]()
    for key, _, project, user, name, need, host, selector, duration, firm, first_since in rows:
        if (asked := wanted(need, name)) is None:
            survey.without_profile.append(key)
            continue
        if (project, user) not in seen and first_since is None:
            survey.newly_first.append(key)
        seen.add((project, user))
        host_id = slots.tie(asked, host_ids.get(host.lower(), _NO_HOST)) if host else None
        failed_id = key if key in failed_on else None
        line.append(
            Waiter(
                id=key,
                project=project,
                user=user,
                demand=demand(asked, selector, failed_id, slots.of(host, selector)),
                host=host_id,
                duration=duration or NEVER,
                firm=firm,
                first_for=(survey.now - first_since).total_seconds() if first_since else 0,
            )
        )
    return line


def _demand(
    wanted: Wanted, selector: str | None, failed_id: int | None, slots: Slots | None
) -> Demand:
    def wanted_on(layout: Hashable) -> Wanted | None:
        site = cast(_Site, layout)
        allowed = (not selector or selector in site.selectors) and failed_id not in site.failed
        return wanted if allowed else None

    def ways(layout: Hashable) -> Sequence[Way]:
        site = cast(_Site, layout)
        if slots and site.layout is slots.layout and failed_id not in site.failed:
            return slots.ways(wanted)
        return site.layout.ways(wanted) if wanted_on(layout) else ()

    return Demand(ways=ways, size=size_of(wanted), wanted_on=wanted_on)
