"""Device work, such as programming or a reset: what an agent is asked to do, and what it answers.

The messages are part of the agent protocol. None names a command, a path or a URL.
"""

import uuid
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, assert_never

from msgspec import Meta, Struct
from msgspec.structs import replace

from accelyard.model import names
from accelyard.model.caller import Caller
from accelyard.model.hardware import Handle
from accelyard.model.hardware.layouts import Reshape

POLL_PATH = "/api/v1/agent/work"
MAX_WAIT_S = 50
MAX_ATTEMPTS = 4096
MAX_REASON = 1000
MAX_LOG = 4000
MAX_SECONDS = 7 * 86400
MIB = 1 << 20

# The agent makes file names of these, so they admit nothing else.
Uuid = Annotated[str, Meta(pattern=r"\A[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z")]
Digest = Annotated[str, Meta(pattern=r"\A(md5|sha256|sha384|sha512)-[0-9a-f]{32,128}\Z")]
# An order of this kind is no work: it asks only for a fresh report. It goes only to an agent that
# has offered to answer.
CHECK = "check"


class WorkKind(StrEnum):
    PROGRAM = "program"
    CLEAN = "clean"
    # Reset a whole device, and then do as for `DIAGNOSE`.
    RESET = "reset"
    # Read a device's health, and run the check that its host's configuration names, if any.
    DIAGNOSE = "diagnose"
    # Give a card another layout, and read it back.
    RESHAPE = "reshape"

    @classmethod
    def known(cls, name: str) -> "WorkKind | None":
        """Return the kind with that name, or None if this version has no such kind."""
        return next((kind for kind in cls if kind == name), None)

    @property
    def activity(self) -> str:
        """The work as a noun, for messages."""
        match self:
            case WorkKind.PROGRAM:
                return "programming"
            case WorkKind.CLEAN:
                return "cleaning"
            case WorkKind.RESET:
                return "resetting"
            case WorkKind.DIAGNOSE:
                return "checking"
            case WorkKind.RESHAPE:
                return "reshaping"
            case _:
                assert_never(self)

    @property
    def past_tense(self) -> str:
        """What a device has been once the work is done, for messages."""
        match self:
            case WorkKind.PROGRAM:
                return "programmed"
            case WorkKind.CLEAN:
                return "cleaned"
            case WorkKind.RESET:
                return "reset"
            case WorkKind.DIAGNOSE:
                return "checked"
            case WorkKind.RESHAPE:
                return "reshaped"
            case _:
                assert_never(self)

    @property
    def writes_image(self) -> bool:
        """Whether the work exists to put an image in a region, which all its handles share."""
        match self:
            case WorkKind.PROGRAM:
                return True
            case WorkKind.CLEAN | WorkKind.RESET | WorkKind.DIAGNOSE | WorkKind.RESHAPE:
                return False
            case _:
                assert_never(self)


def supported_kinds(reported: Sequence[str] | None) -> list[str]:
    """Return the kinds of work that an agent can do, given those that it reported, if any."""
    # Agents could do these two before they began to report. The list must never grow.
    return [WorkKind.PROGRAM, WorkKind.CLEAN] if reported is None else list(reported)


class WorkState(StrEnum):
    # It waits behind other work on the same region or device.
    BLOCKED = "blocked"
    # The agent may prepare, and has not touched the device. Only until here can it be cancelled.
    QUEUED = "queued"
    RUNNING = "running"
    # Running, and past its deadline. Only the agent can settle it, by reading the device.
    UNKNOWN = "unknown"
    DONE = "done"
    FAILED = "failed"


STARTED = (WorkState.RUNNING, WorkState.UNKNOWN)
WITH_AGENT = (WorkState.QUEUED, *STARTED)
ACTIVE = (WorkState.BLOCKED, *WITH_AGENT)
# Work in these states is worth waiting for, since it has a deadline.
UNDER_WAY = (WorkState.BLOCKED, WorkState.QUEUED, WorkState.RUNNING)


class Image(Struct, frozen=True, kw_only=True):
    """A bitstream's description.

    At least one of `size` and `digest` is known, so a transfer that is cut short is always noticed.
    """

    label: str
    # Its UUID in Glance, or its upload's. A URL's image gets one from its content.
    uuid: Uuid | None = None
    size: int | None = None
    digest: Digest | None = None


class Source(Struct, frozen=True):
    """Where the server gets an image. A URL may hold a secret, so this stays on the server."""

    kind: Literal["glance", "upload", "url"]
    location: str
    image: Image


class Work(Struct, frozen=True):
    """One attempt, as it is stored."""

    id: int
    uuid: str
    kind: WorkKind
    state: str
    host_id: int
    # Work on a whole device has no handle, and has a deployable only if it writes that region.
    deployable_id: int | None
    handle_id: int | None
    device_uuid: str
    subject: str
    # The instance whose bind is waiting for this.
    instance_uuid: str | None
    # That holder's project. It stays if the holder leaves before the write has ended.
    project_id: str | None
    source: Source | None
    note: str | None
    percent: int | None
    reason: str | None
    log: str | None
    deadline: datetime | None
    created_at: datetime
    finished_at: datetime | None
    reshape: Reshape | None = None

    @property
    def whole_device(self) -> bool:
        """Whether it concerns every handle of its device. Then it keeps all from new holders."""
        return self.handle_id is None

    def shown_to(self, caller: Caller) -> "Work":
        """Hide what may name another project's bitstream, VM or process: its image and notes."""
        if caller.is_admin:
            return self
        if self.kind.writes_image and self.project_id == caller.project_id:
            return replace(self, note=None)
        reason = self.reason and "an admin can see why"
        return replace(self, instance_uuid=None, source=None, note=None, reason=reason, log=None)


class Poll(Struct, frozen=True):
    known: Annotated[list[str], Meta(max_length=MAX_ATTEMPTS)]
    wait_s: Annotated[float, Meta(ge=0, le=MAX_WAIT_S)] = 0


class OrderHeader(Struct, frozen=True, kw_only=True):
    """All that an agent reads of an order whose kind it does not know."""

    uuid: Uuid
    # A `WorkKind`, or `CHECK`. It is text, so that an unknown kind does not spoil other orders.
    kind: str
    # The agent was already authorized to act, so the device may have been touched.
    started: bool = False


class Order(OrderHeader, frozen=True, kw_only=True):
    """Work for an agent. It acts only if its own discovery finds this card, with this handle."""

    driver: str
    address: str
    serial: str | None
    card_uuid: str | None
    handle: Handle
    handle_uuid: Uuid
    image: Image | None
    # The region was written for another project, so showing the image's id is not enough.
    rewrite: bool = False
    # Nothing on the device may be open. `handle` is then any one of those to be worked on.
    whole_device: bool = False
    reshape: Reshape | None = None


class Progress(Struct, frozen=True):
    note: str
    percent: Annotated[int, Meta(ge=0, le=100)] | None = None
    # Asks to be authorized to touch the device, and says how long that may take.
    begin_for_s: Annotated[float, Meta(ge=0, le=MAX_SECONDS)] | None = None

    def __post_init__(self) -> None:
        names.check_text(self.note, "A note", MAX_REASON)


class ProgressReply(Struct, frozen=True):
    wanted: bool
    # Nobody has another handle of the deployable, so what its holders share may be changed.
    alone: bool = False


class Verdict(StrEnum):
    """What a reset or a check has shown of a card."""

    # These two are the answer of the check that its host's configuration names.
    PASSED = "passed"
    FAILED = "failed"
    CANNOT_RESET = "cannot_reset"


class Result(Struct, frozen=True, kw_only=True):
    # None if the work succeeded.
    failure: str | None = None
    log: Annotated[str, Meta(max_length=MAX_LOG)] = ""
    # What became of the programmable region. If it is `known`, the next two say what it holds.
    # After a reshape, `unknown` means that the old layout could not be put back.
    region: Literal["untouched", "known", "unknown"] = "untouched"
    function: str | None = None
    image_uuid: Uuid | None = None
    verdict: Verdict | None = None

    def __post_init__(self) -> None:
        if self.failure is not None:
            names.check_text(self.failure, "A failure's reason", MAX_REASON)
        if self.function is not None:
            names.check_text(self.function, "A function's id")


def content_uuid(sha256: str) -> str:
    return str(uuid.UUID(sha256[:32]))
