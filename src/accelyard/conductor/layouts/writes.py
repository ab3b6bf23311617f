"""The changes of layout that operators ask for: `conductor.layouts.reshape(...)` and the like."""

from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection

from accelyard.conductor.layouts import cards, listing, on_demand, requests
from accelyard.conductor.layouts.listing import LayoutView
from accelyard.conductor.periodic import JobName, PeriodicJobs
from accelyard.model.caller import Caller
from accelyard.model.layouts.planning import LayoutSpec
from accelyard.store.database import Database
from accelyard.store.dry_run import DryRun


class LayoutWrites:
    """Each method is one transaction, and returns the card's layout and whether it changed that."""

    def __init__(self, db: Database | DryRun, periodic_jobs: PeriodicJobs) -> None:
        self._db = db
        self._periodic_jobs = periodic_jobs

    def reshape(
        self, caller: Caller, device: str, spec: LayoutSpec, *, when_idle: bool
    ) -> tuple[LayoutView, bool]:
        """Withdraw a card, and have it reshaped."""
        return self._write(
            caller, device, partial(requests.reshape, spec=spec, when_idle=when_idle)
        )

    def cancel(self, caller: Caller, device: str) -> tuple[LayoutView, bool]:
        """Call off a reshape that has not begun."""
        return self._write(caller, device, requests.cancel)

    def forget(self, caller: Caller, device: str) -> tuple[LayoutView, bool]:
        """Stop keeping a card in a layout."""
        return self._write(caller, device, requests.forget)

    def set_on_demand(self, caller: Caller, device: str, *, on: bool) -> tuple[LayoutView, bool]:
        """Let the queue cut a card and put it together again, or stop that."""
        return self._write(caller, device, partial(on_demand.mark, on_demand=on))

    def _write(
        self, caller: Caller, device: str, change: Callable[[Connection, Caller, str], bool]
    ) -> tuple[LayoutView, bool]:
        def change_and_show(conn: Connection) -> tuple[LayoutView, bool]:
            changed = change(conn, caller, device)
            return listing.view_of(caller, cards.record_named(conn, device)), changed

        outcome = self._db.write(change_and_show)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return outcome
