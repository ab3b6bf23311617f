"""Decide which handles a new holder may have, given cleaning, work and unmanaged users."""

from collections.abc import Iterable
from typing import assert_never

from msgspec import Struct

from accelyard.model.inventory.device_state import DeviceState
from accelyard.model.inventory.records import DeployableStatus, Unavailability
from accelyard.model.work import STARTED, Work, WorkKind, WorkState


class HandleState(Struct, frozen=True):
    id: int
    uuid: str
    deployable_id: int
    held: bool
    missing: bool
    # Its last holder has gone, and the agent has not yet confirmed that it is clean.
    dirty: bool
    # Why cleaning it failed.
    error: str | None
    # Who has it, though nobody holds it.
    unmanaged_user: str | None
    # It was released, and its host has yet to say whether it is still open.
    check_uuid: str | None = None


class HandleAvailability(Struct):
    """A deployable's handles, and the unfinished work on it or its whole device, oldest first."""

    handles: list[HandleState]
    work: list[Work]
    # Its handles share what a failed cleaning may have left.
    one_piece: bool

    @property
    def held(self) -> bool:
        return any(handle.held for handle in self.handles)

    def blocking_error(self, handle: HandleState) -> Unavailability | None:
        """Return what keeps this handle from a new holder, if it is no use to wait for it."""
        for other in self.handles if self.one_piece else [handle]:
            if other.error:
                return Unavailability(DeviceState.ERROR, f"cleaning failed: {other.error}")
        for work in self._work_on(handle):
            if work.state == WorkState.UNKNOWN:
                return Unavailability(
                    DeviceState.ERROR, work.reason or "the outcome of its work is unknown"
                )
        for work in self.work:
            if work.whole_device:
                return _busy_with(work)
        return (
            Unavailability(DeviceState.IN_USE, handle.unmanaged_user)
            if handle.unmanaged_user
            else None
        )

    def pending_work(self, offer: DeployableStatus, handle: HandleState) -> Unavailability | None:
        """Return what must end before a holder may use this handle, if anything."""
        for work in self.work if offer.is_one_piece else self._work_on(handle):
            return _busy_with(work)
        if handle.dirty:
            return Unavailability(DeviceState.ERROR, handle.error or "it is not clean")
        if any(other.check_uuid for other in (self.handles if offer.whole else [handle])):
            return Unavailability(
                DeviceState.CHECKING, "waiting for its host to say that nothing has it open"
            )
        return None

    def takeable(self, offer: DeployableStatus) -> list[HandleState]:
        """Return the handles that a new holder may take, those that are ready first."""
        present = [handle for handle in self.handles if not handle.missing]
        free = [handle for handle in present if not handle.held and not self.blocking_error(handle)]
        if offer.whole:
            return free if len(free) == len(present) and not self.held else []
        return sorted(free, key=lambda handle: (handle.dirty, bool(handle.check_uuid)))

    def why_none_ready(self, offer: DeployableStatus) -> Unavailability | None:
        """Say why no handle could be used at once. Return None if one could, or if all are held."""
        free = [handle for handle in self.handles if not (handle.held or handle.missing)]
        # If work waits for an unmanaged user, its note says so.
        reasons = [
            self.pending_work(offer, handle) or self.blocking_error(handle) for handle in free
        ]
        return next(filter(None, reasons), None) if offer.whole or all(reasons) else None

    def reserved(self, offer: DeployableStatus) -> int:
        """Return how many units Placement must keep from Nova.

        Nova drops its allocation just after the ARQs, and does not reschedule a refused bind. So a
        lone unit that will need cleaning is reserved already while it is held. One that only waits
        for a check is not, since Nova's next bind can wait that long.
        """
        if any(work.kind.writes_image and not work.instance_uuid for work in self.work):
            return offer.total
        lost = sum(
            1 for handle in self.handles if not handle.missing and self.blocking_error(handle)
        )
        if offer.total > 1:
            return lost
        unattended = any(not work.instance_uuid for work in self.work)
        return int(bool(lost or unattended or (self.held and offer.waits_after_release)))

    def _work_on(self, handle: HandleState) -> list[Work]:
        return [
            work
            for work in self.work
            if work.handle_id == handle.id or work.whole_device or work.kind.writes_image
        ]


def work_of(availabilities: Iterable[HandleAvailability]) -> list[Work]:
    """List the unfinished work on several deployables. Work on a whole device is listed once."""
    return list(
        {work.id: work for availability in availabilities for work in availability.work}.values()
    )


def _busy_with(work: Work) -> Unavailability:
    match work.kind:
        case WorkKind.PROGRAM:
            state = DeviceState.PROGRAMMING
        case WorkKind.CLEAN:
            state = DeviceState.CLEANING if work.state in STARTED else DeviceState.PENDING_CLEANING
        case WorkKind.RESET:
            state = DeviceState.RESETTING
        case WorkKind.DIAGNOSE:
            state = DeviceState.DIAGNOSING
        case WorkKind.RESHAPE:
            state = DeviceState.RESHAPING
        case _:
            assert_never(work.kind)
    return Unavailability(state=state, reason=work.note or "waiting for the host's agent")
