"""What people are told of, and whom it concerns."""

import re
from collections.abc import Collection
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

_ADDRESS = re.compile(r"[\w.+'-]{1,64}@[A-Za-z0-9][A-Za-z0-9.-]{0,252}", re.ASCII)


class NoticeKind(StrEnum):
    """What has happened. A digest lists the kinds in this order, so the gravest come first."""

    BREAKER_TRIPPED = "breaker.tripped"
    CARD_WITHDRAWN = "card.withdrawn"
    CARD_STAYS_OUT = "card.stays_out"
    # This and RESERVATION_WHOLE are for the reservation's project too.
    RESERVATION_SHORT = "reservation.short"
    HOST_SILENT = "host.silent"
    CLUSTER_SILENT = "cluster.silent"
    LOAN_TROUBLE = "loan.trouble"
    CARD_WARNING = "card.warning"
    CARD_USED_UNCLAIMED = "card.unclaimed_use"
    CARD_RETURNED = "card.returned"
    HOST_RETURNED = "host.returned"
    CLUSTER_RETURNED = "cluster.returned"
    BREAKER_CLOSED = "breaker.closed"
    RESERVATION_WHOLE = "reservation.whole"
    HOST_DRAINED = "host.drained"
    LOAN_WAITING = "loan.waiting"
    LOAN_ENDED = "loan.ended"
    # These are for holders.
    HELD_CARD_FAILED = "holder.card_failed"
    HELD_CARD_RECALLED = "holder.card_recalled"
    HELD_HOST_DRAINING = "holder.host_draining"
    HELD_HOST_DRAIN_ENDED = "holder.drain_ended"
    IDLE_CLAIM_ENDED = "holder.idle_claim_ended"
    CLAIM_IDLE = "holder.claim_idle"
    UNCLAIMED_USE = "holder.unclaimed_use"
    CLAIM_ENDING = "holder.claim_ending"
    CLAIM_STARTED = "holder.claim_started"
    CLAIM_IN_THE_WAY = "holder.claim_in_the_way"
    RESERVATION_LAPSED = "reservation.lapsed"
    RESERVATION_DELETED = "reservation.deleted"
    RESERVATION_UNUSED = "reservation.unused"
    RESERVATION_MOVED = "reservation.moved"
    RESERVATION_STARTED = "reservation.started"
    TEST = "test"


class Holders(Struct, frozen=True, kw_only=True):
    """Selects current holds: those that meet every field that is given."""

    device_uuids: Collection[str] | None = None
    # The host as `holds.host_name` has it. `cluster` is its cluster, if it is a Kubernetes node.
    host_name: str | None = None
    cluster: str | None = None
    # The UUIDs of VMs and claims.
    uuids: Collection[str] | None = None


class Holder(Struct, frozen=True, kw_only=True):
    """The VM, claim or pod that a notice is for."""

    # "vm", "claim", "loan", "pod" or "reservation"; or "user", for a person who holds nothing.
    kind: str
    # The UUID of a VM or a claim, or a pod's name.
    id: str
    # For a pod it is CLUSTER/NAMESPACE.
    project_id: str | None
    user_id: str | None


class Notice(Struct, frozen=True, kw_only=True):
    """One thing that has happened."""

    kind: NoticeKind
    at: datetime
    text: str
    host: str | None = None
    device_uuid: str | None = None
    # None if the notice is for admins.
    holder: Holder | None = None


class Audience(StrEnum):
    """Whose notices a receiver gets."""

    ADMINS = "admins"
    HOLDERS = "holders"
    ALL = "all"


class MessageState(StrEnum):
    SENDING = "sending"
    SENT = "sent"
    # It was given up.
    FAILED = "failed"
    # The demo would have sent it.
    SIMULATED = "simulated"


class Recipient(NamedTuple):
    """A user in a project, or the project itself. Both are empty unless a holder is written to."""

    project_id: str = ""
    user_id: str = ""

    def __str__(self) -> str:
        project = self.project_id and f"project {self.project_id}"
        return " of ".join(filter(None, (self.user_id and f"user {self.user_id}", project)))


class Digest(Struct, frozen=True):
    """The content of one message: one notice, or many."""

    # How many notices of each kind it stands for. In a storm, not all of them are listed.
    counts: dict[NoticeKind, int]
    notices: list[Notice]

    @property
    def total(self) -> int:
        return sum(self.counts.values())


class Message(Struct, frozen=True):
    id: int
    uuid: str
    receiver: str
    recipient: Recipient
    state: MessageState
    digest: Digest
    attempts: int
    error: str | None
    created_at: datetime
    due_at: datetime | None
    finished_at: datetime | None


def is_mail_address(text: str) -> bool:
    """Return whether this is one plain address, with no name, list or line break."""
    return bool(_ADDRESS.fullmatch(text))
