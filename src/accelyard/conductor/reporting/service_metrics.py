"""Read the metrics of the service itself. Every replica reads the same values."""

from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.notify import history as notifications
from accelyard.model.events import Action
from accelyard.model.findings import DoctorRun
from accelyard.model.layouts.records import LayoutState
from accelyard.model.reservations.records import Reservation
from accelyard.store import doctor_runs, events, hosts, layouts, quotas, reservations
from accelyard.store.database import utcnow
from accelyard.store.notify.messages import Undelivered

RECENT = timedelta(minutes=15)


class ServiceMetrics(NamedTuple):
    silent_hosts: int
    bind_failures: int
    placement_lag: float
    doctor_run: DoctorRun | None
    projects_at_quota: int
    # By receiver.
    undelivered: dict[str, Undelivered]
    # The state of each card that has a wanted layout, or is fenced for its layout.
    layouts: list[LayoutState]
    # Those that are not over.
    reservations: list[Reservation]


def read(conn: Connection) -> ServiceMetrics:
    now = utcnow()
    return ServiceMetrics(
        # A host that is draining may well be rebooting, which should wake nobody.
        silent_hosts=sum(
            1
            for host in hosts.page(conn)
            if host.silent_since and not (host.revoked_at or host.drain_reason)
        ),
        bind_failures=events.count(
            conn, (Action.ARQ_BIND_FAILED, Action.CLAIM_FAILED), now - RECENT
        ),
        placement_lag=max((now - (hosts.oldest_unpublished(conn) or now)).total_seconds(), 0),
        doctor_run=doctor_runs.last(conn),
        projects_at_quota=quotas.ledger(conn).count_full_projects(),
        undelivered=notifications.undelivered(conn),
        layouts=[record.state for record in layouts.managed(conn)],
        reservations=reservations.every_open(conn),
    )
