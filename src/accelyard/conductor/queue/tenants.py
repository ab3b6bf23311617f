"""Who holds each host's units, and until when."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.fleet.capacity_cache import CachedHost
from accelyard.model.allocation.needs import CardFacts
from accelyard.model.queue.fair_share import Account
from accelyard.model.queue.layouts import Layout
from accelyard.model.queue.terms import NEVER, Units
from accelyard.store.queue import holdings
from accelyard.workers import cpu_time


class Tenant(NamedTuple):
    """One claim's cards of one kind. The times are Unix seconds."""

    account: Account
    start: float
    expiry: float
    # It is released on expiry.
    firm: bool
    facts: CardFacts
    units: Units
    cards: float


class Tenants(NamedTuple):
    # The read of the host that they go with.
    host: CachedHost
    claims: list[Tenant]
    of_vms: Units


class TenantCache:
    """Reads a host's holds again only when the fleet cache has read the host.

    That follows any change to a hold, and any extension, which locks the host.
    """

    def __init__(self) -> None:
        self._known: dict[int, Tenants] = {}

    def read(
        self, conn: Connection, hosts: Mapping[int, tuple[CachedHost, Layout]]
    ) -> dict[int, Tenants]:
        known = self._known
        current = {
            key: same
            for key, (host, _) in hosts.items()
            if (same := known.get(key)) and same.host is host
        }
        changed = {key: pair for key, pair in hosts.items() if key not in current}
        with cpu_time.for_everybody():
            held = holdings.current(
                conn, [key for host, _ in changed.values() for key in host.deployable_ids]
            )
            for key, (host, layout) in changed.items():
                current[key] = _tenants(host, layout, held)
        self._known = current
        return current


def seconds(time: datetime) -> float:
    return time.replace(tzinfo=UTC).timestamp()


def _tenants(
    host: CachedHost, layout: Layout, held: Mapping[int, list[holdings.Holding]]
) -> Tenants:
    units_of = defaultdict[tuple[holdings.Holder, CardFacts], Units](int)
    cards_of = defaultdict[tuple[holdings.Holder, CardFacts], float](float)
    of_vms = 0
    for key, units, facts in zip(host.deployable_ids, layout.held, layout.facts, strict=True):
        left = units
        for share, holder in held.get(key, ()):
            # A card that goes whole has one unit, but may have a hold on each of its functions.
            unit = left & -left
            left ^= unit
            if holder is None:
                of_vms |= unit
            else:
                units_of[holder, facts] |= unit
                cards_of[holder, facts] += share
    claims = [
        Tenant(
            account=(holder.project_id, holder.user_id),
            start=seconds(holder.started_at),
            expiry=seconds(holder.expires_at) if holder.expires_at else NEVER,
            firm=holder.release_on_expiry,
            facts=facts,
            units=units,
            cards=cards_of[holder, facts],
        )
        for (holder, facts), units in units_of.items()
    ]
    return Tenants(host, claims, of_vms)
