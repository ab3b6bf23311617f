"""Find what our own tables show to be wrong. All of it needs a person to repair it."""

from collections.abc import Iterator
from typing import assert_never

from accelyard.conductor.doctor.context import Diagnosis, DoctorContext
from accelyard.conductor.health import breaker as health_breaker
from accelyard.model.allocation.holds import Hold, HolderKind
from accelyard.model.findings import Finding, FindingKind
from accelyard.model.inventory.handle_availability import HandleAvailability
from accelyard.model.inventory.records import DeployableStatus, Host, Presence
from accelyard.model.times import utc
from accelyard.model.work import WorkState
from accelyard.store import breaker, claims, clusters, faults, layouts, work
from accelyard.store.database import utcnow


def examine(context: DoctorContext) -> Iterator[Diagnosis]:
    availability = context.db.read(work.handle_availability, list(context.offers.values()))
    findings = [
        *_tripped_breaker(context),
        *(finding for host in context.hosts.values() for finding in _of_host(context, host)),
        *(
            finding
            for key, offer in context.offers.items()
            for finding in _of_offer(offer, availability[key])
        ),
        *_failed_in_clusters(context),
        *_wrong_guests(context),
        *_stuck_work(context),
        *_lost_layouts(context),
        *_overdue_claims(context),
        *_stale_clusters(context),
    ]
    # A card with several deployables would be reported several times.
    unique = {(finding.kind, finding.subject, finding.problem): finding for finding in findings}
    return map(Diagnosis, unique.values())


def _tripped_breaker(context: DoctorContext) -> Iterator[Finding]:
    if (record := context.db.read(breaker.get)).tripped_at:
        yield Finding(
            kind=FindingKind.BREAKER_TRIPPED,
            subject=health_breaker.SUBJECT,
            problem=f"The circuit breaker tripped at {utc(record.tripped_at)}: {record.reason}.",
            remedy=health_breaker.REMEDY,
        )


def _of_host(context: DoctorContext, host: Host) -> Iterator[Finding]:
    if host.revoked_at:
        return
    if host.silent_since:
        problem = f"Its agent last reported at {utc(host.last_seen_at) or 'no time'}."
        remedy = f"Start the agent, or retire the host: accelyard enrolment revoke {host.name}"
        yield Finding(
            kind=FindingKind.SILENT_AGENT, subject=host.name, problem=problem, remedy=remedy
        )
    for problem in host.driver_failures or ():
        yield Finding(
            kind=FindingKind.DRIVER_FAILED,
            subject=host.name,
            problem=problem,
            remedy="There, run: accelyard discover",
        )
    for problem in host.enforcement_problems or ():
        remedy = "Fix the cause on that host. Its agent tries again by itself."
        yield Finding(
            kind=FindingKind.NOT_ENFORCED, subject=host.name, problem=problem, remedy=remedy
        )
    for problem in host.report_problems:
        remedy = "Free or restore the older record, or have only one driver claim the card."
        yield Finding(kind=FindingKind.CONFLICT, subject=host.name, problem=problem, remedy=remedy)
    lagging = host.unpublished_since and host.unpublished_since <= context.settled
    if context.placement and (host.publish_problem or lagging):
        problem = host.publish_problem or f"It has waited since {utc(host.unpublished_since)}."
        remedy = "Fix the cause. The server keeps trying by itself."
        yield Finding(
            kind=FindingKind.NOT_PUBLISHED, subject=host.name, problem=problem, remedy=remedy
        )


def _of_offer(offer: DeployableStatus, availability: HandleAvailability) -> Iterator[Finding]:
    name = offer.device
    # A card that an operator has taken out is expected to go.
    if offer.presence == Presence.MISSING and (availability.held or not offer.disabled):
        remedy = "Put it back. If it was removed on purpose, it is forgotten in time."
        if availability.held:
            remedy = "It is held: put it back, or move its holder."
        yield Finding(
            kind=FindingKind.MISSING_CARD,
            subject=name,
            problem=f"It is missing: {offer.presence_reason}.",
            remedy=remedy,
        )
    if offer.in_cluster and not availability.held:
        remedy = "Take it out of the cluster, or out of the agent's configuration."
        yield Finding(
            kind=FindingKind.CONFLICT,
            subject=name,
            problem=f"It is withdrawn: {offer.in_cluster}.",
            remedy=remedy,
        )
    if offer.fence:
        remedy = f"Run: accelyard device program {name} --image IMAGE"
        if not offer.programmable:
            remedy = f"Reshape it again, or repair it and run: accelyard device restore {name}"
        yield Finding(
            kind=FindingKind.DEVICE_ERROR,
            subject=name,
            problem=f"It is fenced: {offer.fence}.",
            remedy=remedy,
        )
    if offer.fault and (availability.held or not offer.disabled):
        holder = "Move its holder. " if availability.held else ""
        yield Finding(
            kind=FindingKind.DEVICE_ERROR,
            subject=name,
            problem=f"It is withdrawn: {offer.fault}.",
            remedy=f"{holder}Mend it. If it then stays out, run: accelyard device restore {name}",
        )
    if offer.withheld:
        remedy = (
            f"To clean it, run: accelyard device clean {name}. "
            "To offer it as it is, add --assume-clean."
        )
        yield Finding(
            kind=FindingKind.WITHHELD,
            subject=name,
            problem=f"It is withheld: {offer.withheld}.",
            remedy=remedy,
        )
    for handle in availability.handles:
        if handle.error:
            remedy = f"Fix the cause, and run: accelyard device clean {name}"
            yield Finding(
                kind=FindingKind.DEVICE_ERROR,
                subject=name,
                problem=f"Cleaning failed: {handle.error}.",
                remedy=remedy,
            )
        if handle.unmanaged_user:
            remedy = "End that program or guest. Until then the card is not offered."
            problem = f"{handle.unmanaged_user[0].upper()}{handle.unmanaged_user[1:]}."
            yield Finding(
                kind=FindingKind.UNKNOWN_GUEST, subject=name, problem=problem, remedy=remedy
            )


def _failed_in_clusters(context: DoctorContext) -> Iterator[Finding]:
    for fault in context.db.read(faults.withdrawn_in_fleet):
        if fault.in_cluster:
            yield Finding(
                kind=FindingKind.DEVICE_ERROR,
                subject=f"{fault.host_name}:{fault.address}",
                problem=f"It has failed: {fault.reason}; {fault.recovery.advice}.",
                remedy="Its cluster may still offer it, so cordon the node. Mend the card, and "
                f"run: accelyard fault clear {fault.id}",
            )


def _wrong_guests(context: DoctorContext) -> Iterator[Finding]:
    """Find the cards that are open in a guest which is not their holder's."""
    for hold in context.holds:
        offer = context.offers.get(hold.deployable_id)
        if offer and _has_wrong_guest(hold):
            problem = f"It is bound to VM {hold.consumer_uuid}, but {hold.guest}."
            remedy = "End that guest, and then hard-reboot the VM that holds the card."
            yield Finding(
                kind=FindingKind.WRONG_GUEST, subject=offer.device, problem=problem, remedy=remedy
            )


def _has_wrong_guest(hold: Hold) -> bool:
    match hold.kind:
        case HolderKind.ARQ:  # Nova gives a guest its instance's UUID.
            return hold.guest_uuid not in (None, hold.consumer_uuid)
        case HolderKind.CLAIM | HolderKind.LOAN:  # Its owner may start any guest.
            return False
        case _:
            assert_never(hold.kind)


def _stuck_work(context: DoctorContext) -> Iterator[Finding]:
    for attempt in context.db.read(work.active):
        waiting = attempt.state != WorkState.RUNNING and attempt.created_at <= context.settled
        if attempt.state == WorkState.UNKNOWN or waiting:
            cause = attempt.reason or attempt.note or "the host's agent has not taken it up"
            problem = f"Its work ({attempt.kind}) dates from {utc(attempt.created_at)}: {cause}."
            remedy = "Start the host's agent, or end what the work is waiting for."
            yield Finding(
                kind=FindingKind.STUCK_WORK, subject=attempt.subject, problem=problem, remedy=remedy
            )


def _lost_layouts(context: DoctorContext) -> Iterator[Finding]:
    for record in context.db.read(layouts.pending):
        if record.lost and (cause := record.note or record.failure) and not record.work_uuid:
            yield Finding(
                kind=FindingKind.LAYOUT_LOST,
                subject=record.name,
                problem=f"It is {record.card.current}, and should be {record.lost}: {cause}.",
                remedy="End the cause, ask for another layout, or run: "
                f"accelyard device reshape {record.name} --forget",
            )


def _overdue_claims(context: DoctorContext) -> Iterator[Finding]:
    for claim in context.db.read(claims.expired, utcnow()):
        problem = f"It expired at {utc(claim.expires_at)}, and is {claim.project_id}'s."
        remedy = f"Ask its owner, and run: accelyard claim extend (or release) {claim.uuid}"
        yield Finding(
            kind=FindingKind.OVERDUE_CLAIM, subject=claim.uuid, problem=problem, remedy=remedy
        )


def _stale_clusters(context: DoctorContext) -> Iterator[Finding]:
    for cluster in context.db.read(clusters.every):
        if reason := cluster.why_stale:
            remedy = f"Check [kubernetes_{cluster.name}], and the cluster's API server."
            yield Finding(
                kind=FindingKind.STALE_CLUSTER, subject=cluster.name, problem=reason, remedy=remedy
            )
