"""Claims: cards that are held without Nova."""

import hashlib
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from accelyard.model import names, times
from accelyard.model.allocation.needs import Need
from accelyard.model.allocation.queue_status import QueueStatus
from accelyard.model.errors import Invalid
from accelyard.model.hardware.parts import Part
from accelyard.model.inventory.drains import Drain
from accelyard.model.programs import Program

MAX_DURATION = timedelta(days=3650)

Text = Annotated[str, Meta(min_length=1, max_length=names.MAX_NAME)]


class ClaimState(StrEnum):
    # It has no cards yet, and waits its turn.
    QUEUED = "queued"
    # A host is being chosen.
    PLACING = "placing"
    # It has its cards, which are being programmed or cleaned.
    WAITING = "waiting"
    ACTIVE = "active"
    FAILED = "failed"
    RELEASED = "released"


HOLDING = (ClaimState.WAITING, ClaimState.ACTIVE)
OPEN = (ClaimState.QUEUED, ClaimState.PLACING, *HOLDING)


class NewClaim(Struct, frozen=True, forbid_unknown_fields=True):
    """Cards are asked for with a profile, or else by need. With neither, one GPU or NPU is."""

    profile: Text | None = None
    host: Text | None = None
    # Such as "4h".
    duration: Text | None = None
    release_on_expiry: bool = False
    # Whose it is, if not the caller's. For admins.
    project_id: Text | None = None
    # A second call with the same key gets the same claim.
    key: Text | None = None
    # The project is meant as it is written, though it looks like a mistake.
    new_project: bool = False
    count: int | None = None
    # Plain names, such as "h100". Any of them will do, and the first is liked best.
    models: list[str] = []
    # For each card, such as "40G".
    min_memory: Text | None = None
    vendor: Text | None = None
    # Of the host's labels, such as "rack=a".
    selector: str | None = None
    # The cards need not be of one model.
    mixed_models: bool = False
    # The cards must reach each other by NVLink or xGMI.
    linked: bool = False
    # Each card must reach an RDMA NIC without going through the CPU.
    near_nic: bool = False
    # If there is no room, wait in the queue.
    queue: bool = False
    # Its client keeps asking while it is queued. If the client stops, it leaves the queue.
    attended: bool = False
    # The claim ends when these processes have.
    program: Program | None = None

    def __post_init__(self) -> None:
        for name in ("profile", "host", "project_id", "key"):
            if (text := getattr(self, name)) is not None:
                names.check_text(text, name)
        if self.release_on_expiry and not self.duration:
            raise Invalid("A claim that is to be released on expiry needs a duration.")
        need = self._parse()
        if self.profile and (self.count or replace(need, host=None, selector=None) != Need()):
            raise Invalid(
                "A device profile says which cards it needs, so give it no count, model, memory, "
                "vendor or links. To ask by need, leave the profile out."
            )

    @property
    def need(self) -> Need | None:
        return None if self.profile else self._parse()

    def _parse(self) -> Need:
        return Need.parse(
            count=self.count,
            models=self.models,
            min_memory=self.min_memory,
            vendor=self.vendor,
            host=self.host,
            selector=self.selector,
            mixed_models=self.mixed_models,
            linked=self.linked,
            near_nic=self.near_nic,
        )

    def key_in(self, project_id: str) -> str | None:
        return self.key and hashlib.sha256(f"{project_id}\n{self.key}".encode()).hexdigest()


class Claim(Struct, frozen=True):
    id: int
    uuid: str
    state: str
    reason: str | None
    # Shown in place of a reason that names who had a card open.
    public_reason: str | None
    project_id: str
    user_id: str
    # With a need, it is the need in a few words.
    profile_name: str
    host_name: str | None
    created_at: datetime
    expires_at: datetime | None
    release_on_expiry: bool
    ended_at: datetime | None
    # Whether Placement may have an allocation for it.
    allocated: bool
    # None if it has a profile.
    need: Need | None
    # Where and for how long it asked to be, with a profile or without.
    asked_host: str | None
    asked_selector: str | None
    duration_s: int | None
    # When it got its cards.
    started_at: datetime | None
    # Set if it stands for some cards of a loan.
    loan_uuid: str | None = None


class ClaimedCard(Struct, frozen=True):
    """One attach handle of a claim. Its `type` is unknown once the claim has ended."""

    device_uuid: str
    handle_uuid: str
    type: str | None
    address: str
    mdev_type: str | None
    vendor: str
    model: str
    resource_class: str
    card_uuid: str | None
    numa_node: int | None
    # What its vendor's runtime calls it, or each of its partitions.
    runtime_ids: list[str] | None = None
    # The handle as its driver described it. A custom handle is known by the `id` here.
    handle_info: dict[str, str] | None = None
    # What is wrong, if the card has failed while the claim holds it.
    failure: str | None = None
    # Set while the claim holds one partition of the card, and not all of it.
    partition: Part | None = None
    # The number of its linked set on its host, if it is in one.
    linked_set: int | None = None
    # The nearest RDMA NICs, if it reaches any without going through the CPU.
    nics: list[str] | None = None


class ClaimView(Struct, frozen=True):
    uuid: str
    state: ClaimState
    overdue: bool
    reason: str | None
    # None if it asked by need.
    profile: str | None
    host: str | None
    project_id: str
    user_id: str
    created_at: datetime | None
    expires_at: datetime | None
    release_on_expiry: bool
    ended_at: datetime | None
    cards: list[ClaimedCard]
    # One of the cards that it holds has failed. The claim goes on until it is released.
    card_failed: bool = False
    # Set while it holds cards on a host that is being drained.
    drain: Drain | None = None
    # Set once its cards have been idle for long enough; and when it will be ended for that, if the
    # operator has turned that on.
    idle_since: datetime | None = None
    idle_ends_at: datetime | None = None
    # From then one of its cards is reserved for another project.
    leave_by: datetime | None = None
    need: Need | None = None
    # Its profile's name, or its need in a few words.
    asked_for: str = ""
    # When it got its cards.
    started_at: datetime | None = None
    # Set while it is queued.
    queue: QueueStatus | None = None
    # It changes with whatever a waiting client must hear of.
    version: str = ""
    # While it is active: the variables that give a program its cards, of which null means unset.
    # It is null if no variable can select one of the cards.
    env: dict[str, str | None] | None = None
    # What its holder must do or know before using the cards.
    notes: list[str] = []
    # While it is open: the process that it is for, as that process's own container counts.
    pid: int | None = None


def expiry(now: datetime, duration: str) -> datetime:
    if (length := times.duration(duration, "A claim's duration")) > MAX_DURATION:
        raise Invalid(f"A claim may run for at most {MAX_DURATION.days} days.")
    return now + length
