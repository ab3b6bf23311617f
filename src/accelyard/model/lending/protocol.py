"""What the server and an agent say to each other about loans. Fields may be added, never changed.

Each side always states all that it wants or knows, so a message that is lost or repeated does no
harm. Nothing here names a path: the agent compares these names with what its own drivers find.
"""

import hashlib
import re
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from accelyard.model import names
from accelyard.model.work import MAX_REASON, Uuid

# The name of the DRA driver, and of its DeviceClass.
DRIVER = "accelyard.io"
# What one ResourceSlice can hold. A node has one.
MAX_LENT_CARDS = 128
MAX_CARD_CLAIMS = 16
MAX_CLAIM_PODS = 256
MAX_CARD_USES = 32
MAX_LATE_CLAIMS = 32
_MAX_LABEL = 63


class CardOrder(Struct, frozen=True, kw_only=True):
    """What the server wants of one attach handle that a loan holds.

    It is sent from when the hold is ready, and so the card is clean, until the hold ends.
    """

    # It is new each time that a handle is lent, since a recall cannot be undone.
    uuid: Uuid
    loan_uuid: Uuid
    cluster: str
    # The device's.
    address: str
    # As `Handle.key` gives it.
    handle_key: str
    handle_uuid: Uuid
    recall: bool = False
    # With `recall`: evict the pods that have the card, instead of waiting for them.
    evict: bool = False
    # Offer it to no new pod for now, as on a draining host.
    withheld: bool = False
    # Why it is unhealthy. It is then withheld too, and no claim is newly prepared on it.
    fault: str | None = None
    # These three are published as attributes. Only the server knows the links of cards on VFIO.
    linked_set: int | None = None
    pcie_switch: int | None = None
    near_nic: bool = False
    # The agent has reported on it before. So if its journal lacks it, a pod may have the card.
    acknowledged: bool = False


class Step(StrEnum):
    """How far the agent has come with a card. It tries again after a failure."""

    # It waits until nothing has the card open, and gives it to its host driver.
    MOVING = "moving"
    # The loan is open, but the card is not in the node's ResourceSlice.
    UNPUBLISHED = "unpublished"
    LENT = "lent"
    # One pod's claim has ended, and the next must wait.
    CLEANING = "cleaning"
    # A recall's first step: it leaves the slice, and claims that have it are still honoured.
    RECALLING = "recalling"
    # A recall's second step: the loan is closed, and the card goes back to its first driver.
    CLOSED = "closed"
    # Only now may the hold end. It is reported until the server no longer sends its order.
    RETURNED = "returned"


class ClaimPod(Struct, frozen=True, kw_only=True):
    name: str
    uid: str

    def __post_init__(self) -> None:
        names.check_text(self.name, "A pod's name")
        names.check_text(self.uid, "A pod's UID")


class PodClaim(Struct, frozen=True, kw_only=True):
    """A ResourceClaim to which the scheduler has given a lent card."""

    uid: str
    namespace: str
    name: str
    # They are in the claim's namespace.
    pods: Annotated[tuple[ClaimPod, ...], Meta(max_length=MAX_CLAIM_PODS)] = ()
    # The card is this claim's. Otherwise it is only allocated, which a recall also waits for.
    prepared: bool = False

    def __post_init__(self) -> None:
        for text in (self.uid, self.namespace, self.name):
            names.check_text(text, "The name of a ResourceClaim")


class PodUse(Struct, frozen=True, kw_only=True):
    """A claim that had a card and has ended. The times are Unix seconds, by the host's clock."""

    claim: PodClaim
    began: float
    ended: float


class LateClaim(Struct, frozen=True, kw_only=True):
    """A ResourceClaim that was allocated a device which is not lent."""

    device: str
    claim: PodClaim
    # Set once evicting its pods has not helped. It says why, or what to do.
    stuck: str | None = None

    def __post_init__(self) -> None:
        names.check_text(self.device, "A device's name")
        if self.stuck is not None:
            names.check_text(self.stuck, "Why a claim is stuck", MAX_REASON)


class CardStatus(Struct, frozen=True, kw_only=True):
    """One card of the agent's journal of loans.

    Until it is `RETURNED` nobody else may have it, even if the server knows no such order. The
    agent recalls a card whose order has gone, and evicts nobody for it.
    """

    uuid: Uuid
    loan_uuid: Uuid
    address: str
    handle_key: str
    step: Step
    # Why the step has failed, or what other than a pod it has long been waiting for.
    failure: str | None = None
    # At most one is prepared.
    claims: Annotated[tuple[PodClaim, ...], Meta(max_length=MAX_CARD_CLAIMS)] = ()
    # When that one was, in Unix seconds.
    prepared_at: float | None = None
    # The oldest is first. Each is repeated until a report that had it was answered.
    uses: Annotated[tuple[PodUse, ...], Meta(max_length=MAX_CARD_USES)] = ()

    def __post_init__(self) -> None:
        names.check_text(self.address, "A lent card's address")
        names.check_text(self.handle_key, "A lent card's handle", MAX_REASON)
        if self.failure is not None:
            names.check_text(self.failure, "A lent card's failure", MAX_REASON)


class Lending(Struct, frozen=True, kw_only=True):
    """The state of a host that is set up to lend its cards to a cluster."""

    # The cluster's name in the server's configuration.
    cluster: str
    # The host's name as a node. It is also the name of its pool of devices.
    node: str
    # The kubelet has accepted the driver since the agent started.
    registered: bool = False
    # What keeps the driver from working, such as an API server that does not answer.
    failure: str | None = None
    cards: Annotated[tuple[CardStatus, ...], Meta(max_length=8 * MAX_LENT_CARDS)] = ()
    late: Annotated[tuple[LateClaim, ...], Meta(max_length=MAX_LATE_CLAIMS)] = ()

    def __post_init__(self) -> None:
        names.check_text(self.cluster, "A cluster's name")
        names.check_text(self.node, "A node's name")
        if self.failure is not None:
            names.check_text(self.failure, "The DRA driver's failure", MAX_REASON)


def device_name(handle_key: str) -> str:
    """Return a handle's name in its node's ResourceSlice, such as `pci-0000-af-00-0`."""
    label = re.sub(r"[^a-z0-9]+", "-", handle_key.lower()).strip("-")
    if handle_key.startswith("PCI "):
        return label
    # Other keys may be too long for a DNS label, or differ only in what a label cannot hold.
    suffix = "-" + hashlib.sha256(handle_key.encode()).hexdigest()[:8]
    return label.removeprefix("custom-")[: _MAX_LABEL - len(suffix)] + suffix
