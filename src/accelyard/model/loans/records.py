"""Loans, as they are asked for, stored and shown."""

import hashlib
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from accelyard.model import names
from accelyard.model.allocation.claims import Text
from accelyard.model.allocation.needs import Need
from accelyard.model.errors import Invalid
from accelyard.model.lending.protocol import CardStatus, PodClaim

MAX_LOAN_CARDS = 1024


def account_of(cluster: str) -> str:
    """Return the user of a cluster's loans, which is also their project unless one is named."""
    return f"cluster:{cluster}"[: names.MAX_NAME]


class LoanState(StrEnum):
    # Its cards are being chosen. No agent knows of it yet.
    PLACING = "placing"
    # Some of its cards have yet to reach the cluster.
    LENDING = "lending"
    ACTIVE = "active"
    # All the cards that it still has are on their way back.
    RECALLING = "recalling"
    ENDED = "ended"
    FAILED = "failed"


class CardState(StrEnum):
    # It is being cleaned or checked, before its agent is told of the loan.
    WAITING = "waiting"
    # Its agent gives it to the host's driver, and then publishes it.
    LENDING = "lending"
    IDLE = "idle"
    IN_USE = "in_use"
    # Between two pods.
    CLEANING = "cleaning"
    # It is lent, but offered to no new pod.
    WITHHELD = "withheld"
    RECALLING = "recalling"
    RETURNED = "returned"
    # It never became ready, and the loan no longer has it.
    FAILED = "failed"


class NewLoan(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The cards may be on several hosts, and of several models."""

    cluster: Text
    count: int
    # Plain names, such as "h100". Any of them will do, and the first is liked best.
    models: list[str] = []
    # For each card, such as "40G".
    min_memory: Text | None = None
    vendor: Text | None = None
    host: Text | None = None
    # Of the hosts' labels, such as "rack=a".
    selector: str | None = None
    # Such as "7d". It is then recalled.
    duration: Text | None = None
    # At its end, evict the pods that still have its cards.
    evict_at_end: bool = False
    # Whose quota and reservations it draws on. The default is `cluster:NAME`.
    project_id: Text | None = None
    # The project is meant as it is written, though it looks like a mistake.
    new_project: bool = False
    # A second call with the same key gets the same loan.
    key: Text | None = None

    def __post_init__(self) -> None:
        for name in ("cluster", "project_id", "key"):
            if (text := getattr(self, name)) is not None:
                names.check_text(text.strip(), name)
        if not 1 <= self.count <= MAX_LOAN_CARDS:
            raise Invalid(f"A loan has from 1 to {MAX_LOAN_CARDS} cards, not {self.count}.")
        if self.evict_at_end and not self.duration:
            raise Invalid("A loan that is to evict pods at its end needs a duration.")
        self.need()

    def need(self) -> Need:
        return Need.parse(
            count=self.count,
            models=self.models,
            min_memory=self.min_memory,
            vendor=self.vendor,
            host=self.host,
            selector=self.selector,
            mixed_models=True,
        )

    @property
    def key_hash(self) -> str | None:
        return self.key and hashlib.sha256(self.key.encode()).hexdigest()


class Recall(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """It is of the whole loan, unless it gives `cards`, `host` or `count`."""

    # Each is HOST:ADDRESS, or a device's UUID. Cards that were lent together return together.
    cards: Annotated[list[Text], Meta(max_length=MAX_LOAN_CARDS)] = []
    host: Text | None = None
    # So many cards, the idle ones first. Those that are already being recalled do not count.
    count: Annotated[int, Meta(ge=1, le=MAX_LOAN_CARDS)] | None = None
    # Evict the pods that have the cards, instead of waiting for them.
    evict: bool = False
    # End the holds without the agent's word. Only for a host that is silent or no longer lends.
    force: bool = False

    def __post_init__(self) -> None:
        if self.cards and (self.count or self.host):
            raise Invalid("Name the cards to recall, or give a count or a host, but not both.")


class Loan(Struct, frozen=True):
    id: int
    uuid: str
    cluster: str
    project_id: str
    # None if it was made on demand.
    created_by: str | None
    need: Need
    created_at: datetime
    # When it had all its cards.
    started_at: datetime | None
    expires_at: datetime | None
    evict_at_end: bool
    ended_at: datetime | None
    # Why it failed.
    reason: str | None


class LentCard(Struct, frozen=True):
    """One attach handle of a loan."""

    id: int
    # Its order's.
    uuid: str
    loan_uuid: str
    # The claim that stands for it in Placement. The cards of one are lent and returned together.
    claim_uuid: str
    host_id: int
    host_name: str
    device_uuid: str
    address: str
    model: str
    handle_uuid: str
    handle_key: str
    recalled_at: datetime | None
    evict: bool
    # These three are as its agent last reported them. `step` is None before the first report.
    step: str | None
    failure: str | None
    pod_claims: tuple[PodClaim, ...]
    # When it was lent, recalled or returned, or its agent last said something new.
    changed_at: datetime
    # Since when it has been in the cluster's slice with no claim.
    idle_since: datetime | None
    # When it first reached the slice.
    published_at: datetime | None
    ended_at: datetime | None
    # These two are None once its hold has ended.
    deployable_id: int | None
    waiting: bool | None

    @property
    def name(self) -> str:
        return f"{self.host_name}:{self.address}"


class Lender(Struct, frozen=True):
    """A host whose agent lends to a cluster."""

    host_id: int
    host_name: str
    cluster: str
    node: str
    registered: bool
    failure: str | None
    # What its agent has lent, though no loan here holds it.
    strays: tuple[CardStatus, ...]
    # Set while its agent has yet to hear of a change.
    wake_uuid: str | None
    silent_since: datetime | None
    revoked_at: datetime | None

    @property
    def problem(self) -> str | None:
        """Why it cannot lend a card now."""
        if self.revoked_at:
            return "its enrolment is revoked"
        if self.silent_since:
            return "it has stopped reporting"
        return self.failure or (None if self.registered else "no kubelet has accepted its driver")


class PodView(Struct, frozen=True, kw_only=True):
    namespace: str
    # None if the ResourceClaim keeps the card while no pod uses it.
    name: str | None
    claim: str
    # The card has been handed to it. Otherwise it is only allocated.
    prepared: bool

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name or self.claim}"


class LentCardView(Struct, frozen=True, kw_only=True):
    device_uuid: str
    host: str
    address: str
    model: str
    # Its name in the node's ResourceSlice.
    slice_name: str
    state: CardState
    # What holds it up, other than a pod.
    problem: str | None
    pods: list[PodView]
    # Its recall evicts pods.
    evict: bool
    idle_since: datetime | None
    recalled_at: datetime | None
    returned_at: datetime | None


class LoanView(Struct, frozen=True, kw_only=True):
    uuid: str
    state: LoanState
    reason: str | None
    cluster: str
    project_id: str
    created_by: str | None
    on_demand: bool
    need: Need
    # Its need in a few words.
    asked_for: str
    created_at: datetime | None
    expires_at: datetime | None
    evict_at_end: bool
    ended_at: datetime | None
    # How many cards it still has, and how many of those a pod has.
    held: int
    in_use: int
    # The pods that a recall waits for, each as NAMESPACE/NAME.
    waiting_for: list[str]
    cards: list[LentCardView]
