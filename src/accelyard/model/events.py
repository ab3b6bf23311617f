"""What events are about, and how much of them a project may read."""

from collections.abc import Mapping
from enum import StrEnum
from typing import assert_never

from msgspec import Struct

from accelyard.model.inventory.records import Presence
from accelyard.model.work import WorkKind


class Action(StrEnum):
    """What an event records. Each value is "TOPIC.VERB"; it is stored, and shown in the API."""

    ARQ_BIND = "arq.bind"
    ARQ_BIND_FAILED = "arq.bind_failed"
    ARQ_CORRECT_OWNER = "arq.correct_owner"
    ARQ_RELEASE = "arq.release"
    ATTRIBUTE_CREATE = "attribute.create"
    ATTRIBUTE_DELETE = "attribute.delete"
    AUTHORITY_CREATE = "authority.create"
    BREAKER_RESET = "breaker.reset"
    BREAKER_TRIP = "breaker.trip"
    CLAIM_CREATE = "claim.create"
    CLAIM_EXTEND = "claim.extend"
    CLAIM_FAILED = "claim.failed"
    CLAIM_QUEUE = "claim.queue"
    CLAIM_IDLE = "claim.idle"
    CLAIM_REFUSED = "claim.refused"
    CLAIM_RELEASE = "claim.release"
    CLEAN_DONE = "clean.done"
    CLEAN_FAILED = "clean.failed"
    CLEAN_UNKNOWN = "clean.unknown"
    CLUSTER_FORGET = "cluster.forget"
    CLUSTER_RESTORE = "cluster.restore"
    CLUSTER_STALE = "cluster.stale"
    CYBORG_IMPORT = "cyborg.import"
    DATABASE_RESTORE = "database.restore"
    DEMO_FAULT = "demo.fault"
    DEMO_SEED = "demo.seed"
    DEPLOYABLE_FORGET = "deployable.forget"
    DEVICE_ADD = "device.add"
    DEVICE_ASSUME_CLEAN = "device.assume_clean"
    DEVICE_CANCEL_RESHAPE = "device.cancel_reshape"
    DEVICE_CHECK = "device.check"
    DEVICE_CLEAN = "device.clean"
    DEVICE_CONFLICT = "device.conflict"
    DEVICE_DISABLE = "device.disable"
    DEVICE_ENABLE = "device.enable"
    DEVICE_FAULT = "device.fault"
    DEVICE_FAULT_END = "device.fault_end"
    DEVICE_FORGET = "device.forget"
    DEVICE_FORGET_HEALTH = "device.forget_health"
    DEVICE_FORGET_LAYOUT = "device.forget_layout"
    DEVICE_ON_DEMAND = "device.on_demand"
    DEVICE_LINK = "device.link"
    DEVICE_MISSING = "device.missing"
    DEVICE_PRESENT = "device.present"
    DEVICE_PROGRAM = "device.program"
    DEVICE_QUARANTINE = "device.quarantine"
    DEVICE_RECOVERED = "device.recovered"
    DEVICE_REPLACED = "device.replaced"
    DEVICE_RESET = "device.reset"
    DEVICE_RESHAPE = "device.reshape"
    DEVICE_RESTORE = "device.restore"
    DEVICE_STALE = "device.stale"
    DEVICE_UNCLAIMED_USE = "device.unclaimed_use"
    DEVICE_UNHEALTHY = "device.unhealthy"
    DEVICE_UNLINK = "device.unlink"
    DEVICE_WARNING = "device.warning"
    DEVICE_WITHHELD = "device.withheld"
    DIAGNOSE_DONE = "diagnose.done"
    DIAGNOSE_FAILED = "diagnose.failed"
    DIAGNOSE_UNKNOWN = "diagnose.unknown"
    DOCTOR_FIX = "doctor.fix"
    EVENT_ABANDON = "event.abandon"
    HOST_DRAIN = "host.drain"
    HOST_DRAINED = "host.drained"
    HOST_END_DRAIN = "host.end_drain"
    HOST_ENROL = "host.enrol"
    HOST_LABEL = "host.label"
    HOST_QUARANTINE = "host.quarantine"
    HOST_RESET = "host.reset"
    HOST_RESTORE = "host.restore"
    HOST_REVOKE = "host.revoke"
    HOST_WITHDRAW = "host.withdraw"
    IMAGE_UPLOAD = "image.upload"
    LOAN_CREATE = "loan.create"
    LOAN_END = "loan.end"
    LOAN_FAILED = "loan.failed"
    LOAN_LATE = "loan.late"
    LOAN_RECALL = "loan.recall"
    LOAN_REFUSED = "loan.refused"
    LOAN_RETURN = "loan.return"
    NOTIFY_RETRY = "notify.retry"
    NOTIFY_TEST = "notify.test"
    PROFILE_CREATE = "profile.create"
    PROFILE_DELETE = "profile.delete"
    PROGRAM_DONE = "program.done"
    PROGRAM_FAILED = "program.failed"
    PROGRAM_UNKNOWN = "program.unknown"
    RESERVATION_CREATE = "reservation.create"
    RESERVATION_DELETE = "reservation.delete"
    RESERVATION_END = "reservation.end"
    RESERVATION_LAPSE = "reservation.lapse"
    RESERVATION_MOVE = "reservation.move"
    RESERVATION_SHORT = "reservation.short"
    RESERVATION_START = "reservation.start"
    RESERVATION_WHOLE = "reservation.whole"
    QUOTA_DELETE = "quota.delete"
    QUOTA_SET = "quota.set"
    RESET_DONE = "reset.done"
    RESET_FAILED = "reset.failed"
    RESET_UNKNOWN = "reset.unknown"
    RESHAPE_DONE = "reshape.done"
    RESHAPE_FAILED = "reshape.failed"
    RESHAPE_UNKNOWN = "reshape.unknown"
    TOKEN_CREATE = "token.create"
    TOKEN_REVOKE = "token.revoke"
    USER_ADD = "user.add"
    USER_CHANGE = "user.change"
    USER_REMOVE = "user.remove"


def _of_topics(*topics: str) -> frozenset[Action]:
    return frozenset(action for action in Action if action.partition(".")[0] in topics)


# The actions that every project may see to have happened.
HARDWARE = _of_topics(
    "device", "deployable", "host", "program", "clean", "reset", "diagnose", "cluster", "breaker"
) | _of_topics("reshape")
# Those whose subject is a claim.
OF_CLAIMS = _of_topics("claim")
# Those whose subject is a loan. A late allocation is recorded under its host.
OF_LOANS = _of_topics("loan") - {Action.LOAN_LATE}
FAILURES = frozenset(
    {
        Action.BREAKER_TRIP,
        Action.DEVICE_FAULT,
        Action.ARQ_BIND_FAILED,
        Action.CLAIM_FAILED,
        Action.LOAN_FAILED,
        Action.CLEAN_FAILED,
        Action.PROGRAM_FAILED,
        Action.RESET_FAILED,
        Action.RESHAPE_FAILED,
        Action.DIAGNOSE_FAILED,
    }
)
# The action for a device whose presence has changed to this.
OF_PRESENCE: Mapping[str, Action] = {
    Presence.PRESENT: Action.DEVICE_PRESENT,
    Presence.MISSING: Action.DEVICE_MISSING,
    Presence.STALE: Action.DEVICE_STALE,
    Presence.REPLACED: Action.DEVICE_REPLACED,
    Presence.CONFLICT: Action.DEVICE_CONFLICT,
}
# Those whose detail is about the hardware alone. Any other's may name a guest, a process or an
# image, so a new action's detail is for admins until it is listed here.
OPEN_DETAIL = frozenset(
    {
        Action.DEVICE_ADD,
        Action.DEVICE_PRESENT,
        Action.DEVICE_MISSING,
        Action.DEVICE_REPLACED,
        Action.DEVICE_FORGET,
        Action.DEVICE_UNHEALTHY,
        Action.DEVICE_RECOVERED,
        Action.DEVICE_FAULT,
        Action.DEVICE_FAULT_END,
        Action.DEVICE_WARNING,
        Action.DEVICE_RESET,
        Action.DEVICE_CHECK,
        Action.DEVICE_RESHAPE,
        Action.DEVICE_CANCEL_RESHAPE,
        Action.DEVICE_FORGET_LAYOUT,
        Action.DEVICE_ON_DEMAND,
        Action.RESHAPE_DONE,
        Action.BREAKER_TRIP,
        Action.BREAKER_RESET,
        Action.DEVICE_DISABLE,
        Action.DEVICE_ENABLE,
        Action.HOST_DRAIN,
        Action.HOST_END_DRAIN,
        Action.HOST_LABEL,
        Action.HOST_QUARANTINE,
        Action.HOST_RESTORE,
        Action.HOST_WITHDRAW,
        Action.CLUSTER_STALE,
        Action.CLUSTER_FORGET,
    }
)
# In place of a user who is not of the reader's project.
HIDDEN_USER = "(hidden)"


class WorkActions(Struct, frozen=True, kw_only=True):
    """The action for each way in which one kind of device work can end."""

    done: Action
    failed: Action
    unknown: Action


def actions_of_work(kind: WorkKind) -> WorkActions:
    """Return the actions that record the end of that kind of work."""
    match kind:
        case WorkKind.PROGRAM:
            return WorkActions(
                done=Action.PROGRAM_DONE,
                failed=Action.PROGRAM_FAILED,
                unknown=Action.PROGRAM_UNKNOWN,
            )
        case WorkKind.CLEAN:
            return WorkActions(
                done=Action.CLEAN_DONE, failed=Action.CLEAN_FAILED, unknown=Action.CLEAN_UNKNOWN
            )
        case WorkKind.RESET:
            return WorkActions(
                done=Action.RESET_DONE, failed=Action.RESET_FAILED, unknown=Action.RESET_UNKNOWN
            )
        case WorkKind.DIAGNOSE:
            return WorkActions(
                done=Action.DIAGNOSE_DONE,
                failed=Action.DIAGNOSE_FAILED,
                unknown=Action.DIAGNOSE_UNKNOWN,
            )
        case WorkKind.RESHAPE:
            return WorkActions(
                done=Action.RESHAPE_DONE,
                failed=Action.RESHAPE_FAILED,
                unknown=Action.RESHAPE_UNKNOWN,
            )
        case _:
            assert_never(kind)


class Subject(Struct, frozen=True, kw_only=True):
    """All that a name stands for in the events."""

    names: tuple[str, ...]
    # A UUID or its start. A VM's stands for its requests.
    uuid_start: str | None = None
    # A host, for its devices and their holders.
    host: str | None = None
    # A device's UUID, for its holders.
    held_device: str | None = None
    # One of the names, which is a host's; and the device that its events must then be about.
    on_host: tuple[str, str] | None = None
