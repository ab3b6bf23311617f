"""Loans as front ends see them: `conductor.loans.create(...)` and the like."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from accelyard.conductor.claims.allocations import ClaimAllocations
from accelyard.conductor.claims.create import ClaimCreator
from accelyard.conductor.loans import agents, create, listing, recall, turns, upkeep
from accelyard.conductor.periodic import Job, JobName, PeriodicJobs
from accelyard.model.caller import Caller
from accelyard.model.errors import AccelyardError
from accelyard.model.inventory.records import AgentHost
from accelyard.model.lending.protocol import CardOrder
from accelyard.model.loans.records import LoanView, NewLoan, Recall
from accelyard.model.protocol import Inventory, Report
from accelyard.store.database import Database
from accelyard.store.lending import lenders, loans

# It stands for the service where that reads a loan for itself.
SERVICE = Caller(user_id="", project_id="", roles=frozenset({"admin"}))


class Loans:
    def __init__(
        self,
        db: Database,
        creator: ClaimCreator,
        allocations: ClaimAllocations,
        periodic_jobs: PeriodicJobs,
        after_change: Callable[[], None],
        *,
        placement: bool,
    ) -> None:
        """`after_change` wakes the jobs that must follow when cards come free."""
        self._db = db
        self._creator = creator
        self._allocations = allocations
        self._periodic_jobs = periodic_jobs
        self._after_change = after_change
        self._placement = placement
        self._making = threading.Lock()

    def jobs(self) -> Iterator[Job]:
        yield Job(name=JobName.LOANS, step=lambda _: upkeep.step(self._db), interval=2)
        # The replica that hears of a return runs it, so an agent's report waits for no Placement.
        yield Job(
            name=JobName.LOAN_RETURNS,
            step=lambda _: self._free(),
            interval=3600,
            every_replica=True,
        )

    def create(self, by: Caller | None, new: NewLoan) -> LoanView:
        """Lend all the cards or none. With no caller, the loan is on demand.

        This may wait for Placement. It raises NoCapacity or OverQuota if they cannot be had.
        """
        with ExitStack() as afterwards, turns.in_replica(self._making) as deadline:
            afterwards.callback(self._periodic_jobs.wake, JobName.PLACEMENT, JobName.ALLOCATIONS)
            afterwards.callback(self._free)
            uuid = create.create(self._db, self._creator, by, new, self._placement, deadline)
        return self.show(by or SERVICE, uuid)

    def recall(
        self, by: Caller | None, name: str, asked: Recall, why: str | None = None
    ) -> LoanView:
        """Ask for cards back. It returns at once, with the pods that the recall waits for."""
        loan = self._db.read(listing.find, by or SERVICE, name)
        self._db.write(recall.recall, by, loan.uuid, asked, why)
        self._periodic_jobs.wake(JobName.LOAN_RETURNS, JobName.PLACEMENT)
        return self.show(by or SERVICE, loan.uuid)

    def show(self, caller: Caller, name: str) -> LoanView:
        return self._db.read(listing.show, caller, name)

    def take_report(self, host: AgentHost, seen: Inventory) -> None:
        if not (seen.lending or host.lends):
            return
        if seen.lending and self._db.read(agents.is_idle_as_stored, host.id, seen.lending):
            return
        if self._db.write(agents.take_report, host.id, seen.lending):
            self._periodic_jobs.wake(JobName.LOAN_RETURNS, JobName.PLACEMENT)

    def orders(self, host: AgentHost, report: Report) -> tuple[CardOrder, ...] | None:
        """Return what a host's agent must be told after this report, or None if it does not lend.

        `host` is as it was before the report.
        """
        if not (report.inventory.lending if report.inventory else host.lends):
            return None
        # The orders are read last, so that a change is either in them or wakes the agent again.
        if host.lender_wake_uuid and host.lender_wake_uuid in (report.checks or ()):
            self._db.write(lenders.mark_told, host.lender_wake_uuid)
        return self._db.read(agents.orders, host.id)

    def _free(self) -> None:
        """Delete the allocations of cards that are back, so that they can be had at once."""
        if ended := self._db.read(loans.left_allocated):
            with suppress(AccelyardError):  # The job of the allocations tries again.
                for uuid in ended:
                    self._allocations.free(uuid)
            self._after_change()
