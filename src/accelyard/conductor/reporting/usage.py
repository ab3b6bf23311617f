"""Add up the hours for which devices were held, by project, user, model or host."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Literal, assert_never

from msgspec import Struct
from sqlalchemy import Connection

from accelyard.conductor.reporting.holds import project_of
from accelyard.model.allocation.holds import HolderKind
from accelyard.model.caller import Caller
from accelyard.model.errors import Invalid
from accelyard.model.hardware.models import merged_names
from accelyard.model.inventory.records import HoldKind
from accelyard.model.times import moment, utc
from accelyard.store.database import utcnow
from accelyard.store.usage import Row, hours_busy, hours_held

DEFAULT_PERIOD = timedelta(days=30)
# Pods have no user, and nor have the VMs that Nova gives cards by itself.
NO_USER = "(no user)"


class UsageQuery(Struct, frozen=True):
    # A time or an age. The default is the last 30 days.
    since: str | None = None
    until: str | None = None
    by: Literal["project", "user", "model", "host"] = "project"


class UsageRow(Struct, frozen=True):
    """Device-hours: half a card for two hours is one."""

    name: str
    hours: float = 0
    vm_hours: float = 0
    claim_hours: float = 0
    pod_hours: float = 0
    # Hours for which pods held a share of unknown size. They are not in `hours`.
    unweighted_hours: float = 0
    # The part of `hours` for which the cards' load is known, and the part of that in which they
    # were busy. That is None, and not 0, if nothing was measured.
    measured_hours: float = 0
    busy_hours: float | None = None
    # Hours for which cards were lent to a cluster, and no pod had them. They are not in `hours`.
    lent_idle_hours: float = 0


class Usage(Struct, frozen=True):
    since: datetime | None
    until: datetime | None
    by: str
    usage: list[UsageRow]


class _Hours(Struct):
    """The running totals of one row."""

    vms: float = 0.0
    claims: float = 0.0
    pods: float = 0.0
    unweighted: float = 0.0
    lent_idle: float = 0.0
    measured: float = 0.0
    busy: float = 0.0

    def add(self, kind: HoldKind, weighted: float, unweighted: float) -> None:
        self.unweighted += unweighted
        match kind:
            case "arq" | "server":
                self.vms += weighted
            case "claim":
                self.claims += weighted
            case "loan":
                self.lent_idle += weighted
            case "pod" | "resource_claim":
                self.pods += weighted
            case _:
                assert_never(kind)

    def as_row(self, name: str) -> UsageRow:
        return UsageRow(
            name=name,
            hours=round(self.vms + self.claims + self.pods, 4),
            vm_hours=round(self.vms, 4),
            claim_hours=round(self.claims, 4),
            pod_hours=round(self.pods, 4),
            unweighted_hours=round(self.unweighted, 4),
            measured_hours=round(self.measured, 4),
            busy_hours=round(self.busy, 4) if self.measured else None,
            lent_idle_hours=round(max(self.lent_idle, 0.0), 4),
        )


def sum_usage(conn: Connection, caller: Caller, query: UsageQuery) -> Usage:
    """Return the device-hours that the caller may see in a period, the largest first."""
    now = utcnow()
    until = moment(query.until, "until", now) if query.until else now
    since = moment(query.since, "since", now) if query.since else until - DEFAULT_PERIOD
    if since >= until:
        raise Invalid("since must be before until.")
    end = min(until, now)
    held = hours_held(conn, since, end, caller.scope, query.by) if since < end else []
    model_names = merged_names(row[1] or "" for row in held) if query.by == "model" else {}

    def name_of(row: Row) -> str:
        name = project_of(row) if "namespace" in row._fields else "/".join(filter(None, row[1:-2]))
        nameless = NO_USER if query.by == "user" else "unknown"
        return model_names.get(name or "", name) or nameless

    totals: dict[str, _Hours] = defaultdict(_Hours)
    for row in held:
        totals[name_of(row)].add(row.kind, float(row.weighted or 0), float(row.unweighted or 0))
    is_lent = any(row.kind == HolderKind.LOAN for row in held)
    for row in (
        hours_held(conn, since, end, caller.scope, query.by, on_lent=True) if is_lent else ()
    ):
        totals[name_of(row)].lent_idle -= float(row.weighted or 0)
    for row in hours_busy(conn, since, end, caller.scope, query.by) if held else ():
        if total := totals.get(name_of(row)):
            total.measured += float(row[-2] or 0)
            total.busy += float(row[-1] or 0)
    rows = [hours.as_row(name) for name, hours in totals.items()]
    rows.sort(key=lambda row: (-row.hours, row.name))
    return Usage(since=utc(since), until=utc(until), by=query.by, usage=rows)
