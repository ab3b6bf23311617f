"""What is stored of a card's layout, and how it is shown."""

from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct

from accelyard.model.hardware.layouts import CardLayouts, Layout

# A layout that could not be applied again is tried this often, with a pause that doubles.
MAX_FAILURES = 5
FIRST_PAUSE = timedelta(minutes=1)


class LayoutState(StrEnum):
    # Nobody has asked for a layout, so it is offered as it is found.
    UNMANAGED = "unmanaged"
    APPLIED = "applied"
    # It is withdrawn, and the change waits for its holders or its agent.
    WAITING = "waiting"
    RESHAPING = "reshaping"
    # It has lost the wanted layout, which could not be applied again. It is offered as it is.
    DRIFTED = "drifted"
    FENCED = "fenced"


class LayoutRecord(Struct, frozen=True, kw_only=True):
    id: int
    host_id: int
    host_name: str
    host_booted_at: datetime | None
    address: str
    driver: str
    # The last that its driver said, and whether that was in its host's latest report.
    card: CardLayouts
    is_readable: bool
    # One of the card's devices, under which its work and its events are filed.
    device_uuid: str | None
    model: str | None
    # The layout that was last asked for, and the last one that the card took.
    wanted: Layout | None
    applied: Layout | None
    when_idle: bool
    # It may be cut and put together again as claims need.
    on_demand: bool
    # Something is still to be done or waited for, so the background job looks at it.
    is_pending: bool
    work_uuid: str | None
    # What a change waits for. It may name a holder, so it is for admins.
    note: str | None
    # Why the last change failed, until another is asked for or succeeds.
    failure: str | None
    failed_at: datetime | None
    # How often in a row the layout could not be applied again.
    failures: int
    fence: str | None

    @property
    def name(self) -> str:
        return f"{self.host_name}:{self.address}"

    @property
    def requested(self) -> Layout | None:
        """The layout that has been asked for, and that the card has yet to take."""
        return None if self.wanted == self.applied else self.wanted

    @property
    def lost(self) -> Layout | None:
        """The layout that the card took and no longer has, as after a reboot."""
        return self.applied if self.applied != self.card.current else None

    @property
    def failures_so_far(self) -> int:
        """The failures that count against another attempt. A reboot gives it a fresh start."""
        booted_at, failed_at = self.host_booted_at, self.failed_at
        return 0 if booted_at and failed_at and booted_at > failed_at else self.failures

    def may_apply_again(self, now: datetime) -> bool:
        if not ((failures := self.failures_so_far) and self.failed_at):
            return True
        return failures < MAX_FAILURES and now >= self.failed_at + FIRST_PAUSE * (1 << failures - 1)

    @property
    def state(self) -> LayoutState:
        if self.work_uuid:
            return LayoutState.RESHAPING
        if self.note:
            return LayoutState.WAITING
        if self.fence:
            return LayoutState.FENCED
        if self.lost:
            return LayoutState.DRIFTED
        return LayoutState.APPLIED if self.wanted else LayoutState.UNMANAGED
