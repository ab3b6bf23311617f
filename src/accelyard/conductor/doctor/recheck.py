"""Drop from the doctor's stored findings those that our own tables show to be repaired.

It asks no peer, so it is quick enough for every page. What only Placement or Nova can tell stays
until the doctor's next run.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.notify import history as notifications
from accelyard.model.findings import DoctorRun, Finding, FindingKind
from accelyard.model.fleet import HostView
from accelyard.model.inventory.conditions import ConditionKind
from accelyard.model.names import as_uuid
from accelyard.store import arqs, claims, clusters, holders, hosts, work
from accelyard.store.database import utcnow

_OF_HOSTS = (
    FindingKind.SILENT_AGENT,
    FindingKind.DRIVER_FAILED,
    FindingKind.NOT_PUBLISHED,
    FindingKind.CONFLICT,
)
_OF_INSTANCES = (FindingKind.SERVER_GONE, FindingKind.NO_ALLOCATION, FindingKind.NOT_ATTACHED)


def without_repaired(conn: Connection, doctor_run: DoctorRun, fleet: list[HostView]) -> DoctorRun:
    if not doctor_run.findings:
        return doctor_run
    affected = _still_affected(conn, doctor_run.findings, fleet)
    left: list[Finding] = []
    counts = Counter(doctor_run.counts)
    for finding in doctor_run.findings:
        if finding.kind not in affected or finding.subject in affected[finding.kind]:
            left.append(finding)
        else:
            counts[finding.kind] -= 1
    return replace(doctor_run, findings=left, counts=dict(+counts))


def _still_affected(
    conn: Connection, findings: list[Finding], fleet: list[HostView]
) -> dict[FindingKind, set[str]]:
    """Return, for each kind that can be judged here, the subjects that may still have it."""

    def subjects(*kinds: FindingKind) -> set[str]:
        return {finding.subject for finding in findings if finding.kind in kinds}

    named = subjects(*_OF_HOSTS)
    agents = [view for view in fleet if view.place.is_managed]
    ids = [view.place.id or 0 for view in agents if view.place.name in named]
    current = [host for host in hosts.with_ids(conn, ids) if not host.revoked_at]
    with_problems = {host.name for host in current if host.report_problems}
    in_clusters = _cards_with(agents, ConditionKind.IN_CLUSTER)
    requested = holders.with_requests_or_holds(conn, subjects(*_OF_INSTANCES))
    unbound = arqs.rows(conn, list(filter(as_uuid, subjects(FindingKind.NEVER_BOUND))))
    return {
        FindingKind.SILENT_AGENT: {host.name for host in current if host.silent_since},
        FindingKind.NOT_ENFORCED: {host.name for host in current if host.enforcement_problems},
        FindingKind.DRIVER_FAILED: {host.name for host in current if host.driver_failures},
        FindingKind.NOT_PUBLISHED: {
            host.name for host in current if host.publish_problem or host.unpublished_since
        },
        FindingKind.CONFLICT: {"Cyborg"} | with_problems | in_clusters,
        FindingKind.MISSING_CARD: _cards_with(agents, ConditionKind.MISSING),
        FindingKind.DEVICE_ERROR: _cards_with(
            agents, ConditionKind.FENCED, ConditionKind.CLEANING_FAILED
        ),
        FindingKind.UNKNOWN_GUEST: _cards_with(agents, ConditionKind.IN_USE),
        FindingKind.WITHHELD: _cards_with(agents, ConditionKind.WITHHELD),
        FindingKind.WRONG_GUEST: _held_cards(agents, subjects(FindingKind.WRONG_GUEST)),
        FindingKind.STUCK_WORK: {attempt.subject for attempt in work.active(conn)},
        FindingKind.OVERDUE_CLAIM: {claim.uuid for claim in claims.expired(conn, utcnow())},
        FindingKind.STALE_CLUSTER: {
            cluster.name for cluster in clusters.every(conn) if cluster.why_stale
        },
        FindingKind.NOT_NOTIFIED: {
            name for name, left in notifications.undelivered(conn).items() if left.error
        },
        FindingKind.NEVER_BOUND: {row.uuid for row in unbound if not row.instance_uuid},
        **dict.fromkeys(_OF_INSTANCES, requested),
    }


def _cards_with(agents: Iterable[HostView], *kinds: ConditionKind) -> set[str]:
    return {
        f"{host.place.name}:{card.local_id}"
        for host in agents
        for card in host.ailing
        if any(condition.kind in kinds for condition in card.conditions)
    }


def _held_cards(agents: Iterable[HostView], names: set[str]) -> set[str]:
    host_names = {name.partition(":")[0] for name in names}
    return {
        f"{host.place.name}:{card.local_id}"
        for host in agents
        if host.place.name in host_names
        for card in host.cards
        if card.held
    }
