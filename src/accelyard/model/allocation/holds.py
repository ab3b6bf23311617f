"""Holders, and their holds on the attach handles that we hand out."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple, assert_never

from msgspec import Struct

from accelyard.model.allocation.profiles import Group, needs_programming
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.work import Source


class HolderKind(StrEnum):
    """Who can be given a handle.

    Pods, and the instances on Nova's own devices, are only observed. Their holds have no handle.
    """

    # An instance, through its accelerator requests.
    ARQ = "arq"
    CLAIM = "claim"
    # A Kubernetes cluster, through the claims of a loan.
    LOAN = "loan"

    @property
    def runs_on_host(self) -> bool:
        """Whether its programs use the device through the host's driver, and may outlive it."""
        match self:
            case HolderKind.ARQ:
                return False
            case HolderKind.CLAIM | HolderKind.LOAN:
                return True
            case _:
                assert_never(self)


# The kinds whose consumer is a row of the claims, and which quotas and reservations apply to.
CLAIMING = (HolderKind.CLAIM, HolderKind.LOAN)


class Holder(Struct, frozen=True, kw_only=True):
    """An instance or a claim. Its handles are given, become ready and fail together."""

    kind: HolderKind
    # The UUID of the instance or the claim. It is also the consumer of its allocation in Placement.
    uuid: str
    project_id: str | None
    user_id: str
    # Its project is a guess, which Placement is to confirm.
    verify_owner: bool = False


class HandleRequest(Struct, frozen=True, kw_only=True):
    """A request for one handle of a deployable."""

    offer: DeployableStatus
    # What its hold is listed under: the UUID of the ARQ, the claim or the loan.
    holder_uuid: str
    profile_name: str
    group: Group
    # The image that must be written first.
    source: Source | None = None


class Hold(NamedTuple):
    """A hold that has not ended, with what is known of its handle and device."""

    id: int
    generation: int
    kind: HolderKind
    # The holder's `uuid`. Only a request that was imported from Cyborg may lack one.
    consumer_uuid: str | None
    project_id: str | None
    started_at: datetime
    # Its holder waits for programming, cleaning or the host's check, and has not used the handle.
    waiting: bool
    profile_group: Group | None
    handle_id: int
    handle_type: str
    handle_missing: bool
    guest: str | None
    guest_uuid: str | None
    deployable_id: int
    cleaning: str | None
    keeps_data: bool
    programmable: bool
    device_type: str
    host_id: int

    @property
    def needs_programming(self) -> bool:
        return needs_programming(self.profile_group or {})
