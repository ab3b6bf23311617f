"""Tell the planner which slots of shared devices a waiter's hosts reach."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.fleet.capacity_cache import CachedHost
from accelyard.model.inventory import labels
from accelyard.model.inventory.shared_reports import reaches
from accelyard.model.names import SHARED_HOST
from accelyard.model.queue.layouts import Layout, Wanted
from accelyard.model.queue.terms import Units, Way
from accelyard.store import hosts, shared_devices


class Slots(NamedTuple):
    """Some of the units of the host that stands for all shared devices."""

    layout: Layout
    units: Units

    def ways(self, wanted: Wanted) -> list[Way]:
        narrowed = (replace(way, among=way.among & self.units) for way in self.layout.ways(wanted))
        return [way for way in narrowed if way.among.bit_count() >= way.count]


class SlotsInReach:
    def __init__(self, conn: Connection, fleet: Mapping[int, tuple[CachedHost, Layout]]) -> None:
        self._conn = conn
        self._hosts = fleet
        shared_id = next(
            (key for key, (host, _) in fleet.items() if host.name == SHARED_HOST), None
        )
        self._reach = shared_devices.reach(conn) if shared_id else {}
        self._host_id = shared_id if self._reach else None
        self.of = cache(self._of)

    def tie(self, wanted: Wanted, host_id: int) -> int:
        """Return the host at which a waiter that asks for this one is to wait."""
        if self._host_id is None or not self._hosts[self._host_id][1].ways(wanted):
            return host_id
        # The planner does not know a host that has no cards of its own.
        has_own = host_id in self._hosts and self._hosts[host_id][1].ways(wanted)
        return host_id if has_own else self._host_id

    def _of(self, host: str | None, selector: str | None) -> Slots | None:
        """Return the slots of a waiter that limits its hosts, or None if any will do."""
        if self._host_id is None or not (host or selector):
            return None
        names = (
            [host] if host else hosts.selected(self._conn, labels.selector(selector or "")).values()
        )
        _, layout = self._hosts[self._host_id]
        units = (
            units
            for deployable, units in zip(layout.deployables, layout.units, strict=True)
            if any(reaches(self._reach.get(deployable.offer.device_id, ()), n) for n in names)
        )
        return Slots(layout, sum(units))
