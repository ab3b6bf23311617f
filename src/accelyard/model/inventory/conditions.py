"""List all that is wrong with a card. Its state shows only the gravest of these conditions."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from accelyard.model.caller import Caller
from accelyard.model.inventory.handle_availability import HandleAvailability
from accelyard.model.inventory.records import DeployableStatus, Presence
from accelyard.model.work import WorkState


class ConditionKind(StrEnum):
    MISSING = "missing"
    STALE = "stale"
    REPLACED = "replaced"
    CONFLICT = "conflict"
    FENCED = "fenced"
    QUARANTINED = "quarantined"
    HOST_QUARANTINED = "host_quarantined"
    FAULT = "fault"
    UNHEALTHY = "unhealthy"
    HOST_SILENT = "host_silent"
    IN_CLUSTER = "in_cluster"
    LEFT_TO_NOVA = "left_to_nova"
    UNUSABLE = "unusable"
    HOST_DRIVER = "host_driver"
    WITHHELD = "withheld"
    CLEANING_FAILED = "cleaning_failed"
    WORK_UNKNOWN = "work_unknown"
    IN_USE = "in_use"
    HOST_DRAINING = "host_draining"
    PRIVATE_IMAGE = "private_image"
    FAULT_WARNING = "fault_warning"


# An operator's word is enough to end these. The others end with their cause.
LIFTABLE = (
    ConditionKind.QUARANTINED,
    ConditionKind.FENCED,
    ConditionKind.REPLACED,
    ConditionKind.FAULT,
    ConditionKind.UNHEALTHY,
    ConditionKind.WITHHELD,
    ConditionKind.PRIVATE_IMAGE,
    ConditionKind.FAULT_WARNING,
)
# The public reason for each state or kind whose full reason may name another project's VM, image,
# process or user.
_FOR_EVERYONE = {
    "in_use": "a program or a guest on its host has it open",
    "programming": "an image is being written to it",
    "pending_cleaning": "it is waiting to be cleaned",
    "cleaning": "it is being cleaned",
    "resetting": "it is being reset",
    "diagnosing": "its health is being checked",
    "reshaping": "it is being reshaped, or waits to be",
    "error": "reshaping, programming or cleaning failed, and an admin can see why",
    "fenced": "work on it failed, and could not be undone",
    "cleaning_failed": "cleaning failed, and an admin can see why",
    "work_unknown": "the outcome of work on it is unknown",
    "private_image": "its region was written for a holder, and only that project may use it as is",
}


class Condition(Struct, frozen=True):
    kind: ConditionKind
    reason: str
    # None if nobody noted it.
    since: datetime | None
    # It changes with the reason and the time, so a restore can name just what was shown.
    id: str

    @property
    def liftable(self) -> bool:
        return self.kind in LIFTABLE

    def shown_to(self, caller: Caller) -> "Condition":
        reason = self.reason if caller.is_admin else public_reason(self.kind, self.reason)
        return Condition(kind=self.kind, reason=reason, since=self.since, id=self.id)


def public_reason(state: str, reason: str) -> str:
    """Return the reason for a state in words that any project may read."""
    return _FOR_EVERYONE.get(state, reason)


def reason_for(caller: Caller, state: str, reason: str | None) -> str | None:
    return reason if caller.is_admin or reason is None else public_reason(state, reason)


def condition(kind: ConditionKind, reason: str, since: datetime | None) -> Condition:
    digest = hashlib.sha256(f"{reason} {since}".encode()).hexdigest()
    return Condition(kind=kind, reason=reason, since=since, id=f"{kind}-{digest[:12]}")


def troubles(
    offers: Sequence[DeployableStatus],
    availability: Mapping[int, HandleAvailability],
    fault_warning: str | None = None,
) -> dict[ConditionKind, str]:
    """Return the reason for each condition of the device with these deployables, gravest first."""
    reasons: dict[ConditionKind, dict[str, None]] = {}
    if fault_warning:
        reasons[ConditionKind.FAULT_WARNING] = {fault_warning: None}
    for offer in offers:
        for kind, reason in _of_deployable(offer, availability[offer.deployable_id]):
            if reason:
                reasons.setdefault(kind, {})[reason] = None
    return {kind: "; ".join(reasons[kind]) for kind in ConditionKind if kind in reasons}


def _of_deployable(
    offer: DeployableStatus, availability: HandleAvailability
) -> Iterator[tuple[ConditionKind, str | None]]:
    if offer.presence != Presence.PRESENT:
        yield ConditionKind(offer.presence), offer.presence_reason or offer.presence
    elif offer.missing_since:
        yield ConditionKind.MISSING, "its device no longer reports this deployable"
    if offer.disabled:
        yield ConditionKind.QUARANTINED, offer.quarantine or "an operator disabled it"
    if offer.healthy is False:
        yield ConditionKind.UNHEALTHY, offer.health_reason or "its driver says it is not healthy"
    if offer.silent_since:
        yield ConditionKind.HOST_SILENT, f"host {offer.host_name} has stopped reporting"
    # While it is held, the cluster runs inside its holder, or the image is in use.
    if not availability.held:
        yield ConditionKind.IN_CLUSTER, offer.in_cluster
        if offer.has_private_image:
            several = offer.written_for_several
            whose = "several projects" if several else f"project {offer.written_for}"
            yield ConditionKind.PRIVATE_IMAGE, f"others must write over the image of {whose}"
    yield ConditionKind.FENCED, offer.fence
    yield ConditionKind.FAULT, offer.fault
    yield ConditionKind.HOST_QUARANTINED, offer.host_quarantine
    yield ConditionKind.HOST_DRAINING, offer.host_drain
    yield ConditionKind.LEFT_TO_NOVA, offer.left_to_nova
    yield ConditionKind.UNUSABLE, offer.unusable
    yield ConditionKind.HOST_DRIVER, offer.host_driver_problem
    yield ConditionKind.WITHHELD, offer.withheld
    for handle in availability.handles:
        yield ConditionKind.CLEANING_FAILED, handle.error
        yield ConditionKind.IN_USE, handle.unmanaged_user
    for work in availability.work:
        if work.state == WorkState.UNKNOWN:
            yield ConditionKind.WORK_UNKNOWN, work.reason
