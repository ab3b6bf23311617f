"""Run the queue's pass: plan, start those whose turn it is, and store the others' places.

Any replica may run a pass, so the one that learns of a free card need tell no other. Passes that
overlap come to the same plan, and the database lets only one of them start each waiter.
"""

import gc
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, timedelta

from cachetools import TTLCache
from sqlalchemy import Connection

from accelyard.conductor.claims import lifecycle
from accelyard.conductor.claims.allocations import ClaimAllocations
from accelyard.conductor.claims.create import ClaimCreator
from accelyard.conductor.claims.scheduler import NoCapacity
from accelyard.conductor.fleet.cache import FleetCache
from accelyard.conductor.periodic import Job, JobName, PeriodicJobs
from accelyard.conductor.queue import on_demand, steps
from accelyard.conductor.queue.survey import Standstill, Survey, Surveyor
from accelyard.model.allocation.claims import Claim, ClaimState, ClaimView
from accelyard.model.allocation.queue_status import GONE_AFTER_S, Place, WaitCause, why
from accelyard.model.caller import Caller
from accelyard.model.errors import AccelyardError, Conflict, Invalid, Unavailable
from accelyard.model.queue.quota_use import Asker, asker_of
from accelyard.model.queue.terms import NEVER, Charge, Start
from accelyard.model.quotas.limits import OverQuota, QuotaPromised
from accelyard.openstack.peer import Refused
from accelyard.store import claims, hosts
from accelyard.store.database import Database, utcnow
from accelyard.store.queue import places, waiters
from accelyard.store.queue.waiters import Queued

LOG = logging.getLogger(__name__)

# With more waiters than this, a new one is left to the next pass, and not planned for at once.
FEW_WAITERS = 200
# A plan is made again after so many of its starts.
MAX_STARTS = 100
# A waiter that has twice failed to start on a host avoids it for so long.
AVOID_S = 10
# Moving a reservation for a waiter reads the whole fleet, so it is tried only so often.
MOVE_S = 30
# Passes that nothing has asked for take no more than this share of a core.
DUTY = 0.05
# Each release asks for a pass, which reads the whole fleet. Passes that start nobody follow at once
# until they have used so much CPU, and then take no more than this share of a core.
FRUITLESS_S = 1
FRUITLESS_DUTY = 0.1
# Without Placement, placing a waiter waits for nothing but the database.
STUCK_AFTER = timedelta(seconds=5)
_BATCH = 500


class Queue:
    def __init__(
        self,
        db: Database,
        fleet_cache: FleetCache,
        creator: ClaimCreator,
        allocations: ClaimAllocations,
        periodic_jobs: PeriodicJobs,
        *,
        placement: bool,
    ) -> None:
        self._db = db
        self._creator = creator
        self._allocations = allocations
        self._periodic_jobs = periodic_jobs
        self._placement = placement
        self._surveyor = Surveyor(db, fleet_cache.capacities)
        # A waiter and a host -> how often it has failed there, when last, and why.
        self._failures: dict[tuple[int, int], tuple[int, float, str]] = {}
        # What was refused because reservations have the quota -> when, and why. Only the
        # transaction that takes the cards can tell, so the plans that follow are told.
        self._promised: dict[tuple[Asker, Charge], tuple[float, str]] = {}
        # The waiters for which a reservation could not be moved lately.
        self._moves_tried = TTLCache[int, bool](FEW_WAITERS, MOVE_S, timer=lambda: time.monotonic())
        # The layouts of the cards that have just refused to change, by id.
        self._unchanging = TTLCache[int, bool](MAX_STARTS, AVOID_S, timer=lambda: time.monotonic())
        self._resting_until = -math.inf
        # When the passes that started nobody will have been paid for.
        self._in_debt_until = -math.inf
        # What the last pass found, if that was a standstill.
        self._standstill: Standstill | None = None
        # Time has passed, so the next pass is to plan even at a standstill.
        self._is_due = False
        # Called when a claim may have changed, so that this replica's long polls look at once.
        self.on_change: Callable[[], None] = lambda: None

    def jobs(self) -> Iterator[Job]:
        yield Job(name=JobName.WAITERS, step=lambda _: self._look_after_waiters(), interval=1)
        # It runs when it is woken, which the job above does for as long as anybody waits.
        yield Job(name=JobName.QUEUE, step=self._pass_if_due, interval=3600, every_replica=True)

    def wake(self) -> None:
        """Have a pass run soon, because a card may have become free or a claim has changed."""
        self._periodic_jobs.wake(JobName.QUEUE)
        self.on_change()

    def run_pass(self, *, force: bool = True) -> bool:
        """Start the waiters whose turn it is. Return whether another pass should follow at once.

        Unless it is forced, a pass that could start nobody may leave the places as they are.
        """
        began, last, self._standstill = time.thread_time(), self._standstill, None
        if not (rows := self._db.read(waiters.queued)):
            return False
        if not force and last and last.rows == rows and self._surveyor.lasts(last):
            self._standstill = last
            self._owe(time.thread_time() - began)
            return False
        survey = self._survey(rows)
        for claim_id in survey.without_profile:
            self._db.write(steps.fail, claim_id, "its device profile has been deleted")
        again = False
        for start in survey.plan.starts[:MAX_STARTS]:
            outcome = self._start(survey, start)
            again |= outcome is not None
            if outcome is False:  # The rest of the plan counted on it.
                return True
        self._reshape(survey)
        self._save(survey)
        self._standstill = Standstill.of(rows, survey.plan)
        used = time.thread_time() - began
        self._resting_until = time.monotonic() + used / DUTY
        if not again:
            self._owe(used)
        return self._move_a_reservation(survey) or (again and len(survey.plan.starts) > MAX_STARTS)

    def welcome(self, claim: Claim) -> None:
        """Start a claim that has just joined, if it is its turn, or else give it a place."""
        needs_pass = True
        try:
            with suppress(Unavailable, Refused):  # It is in the queue, so the call has succeeded.
                if self._db.read(waiters.count) > FEW_WAITERS:
                    return
                survey = self._survey(self._db.read(waiters.queued))
                started = [
                    start.waiter.id == claim.id and self._start(survey, start)
                    for start in survey.plan.starts
                ]
                self._save(survey)
                needs_pass = not all(started) or _asks_for_more(survey)
        finally:
            if needs_pass:
                self.wake()

    def room_left(self, claim: Claim) -> tuple[int, dict[int, int]] | None:
        """Find a host, and units on it, that no waiter wants. Return None if nobody waits."""
        if not (rows := self._db.read(waiters.queued)):
            return None
        survey = self._survey(rows, waiters.as_queued(claim))
        if claim.id in _kept_by_reservations(survey) and self._creator.make_room_for(claim):
            survey = self._survey(self._db.read(waiters.queued), waiters.as_queued(claim))
        for start in survey.plan.starts:
            if start.waiter.id == claim.id:
                if start.passes:  # It is held to its end, as a waiter that passes is.
                    self._db.write(steps.note_passing, claim, survey.passing(start))
                return start.host, survey.room(start)
        stay = next((stay for stay in survey.plan.stays if stay.waiter.id == claim.id), None)
        if stay and stay.cause is WaitCause.QUOTA:
            raise OverQuota(stay.detail)
        cause = why(stay.cause, None) if stay else ""
        raise NoCapacity(
            f"There is no room for {claim.profile_name} that the queue leaves. {cause} "
            "To take a turn in it, add --wait or --queue."
        )

    def hear(self, caller: Caller, claim: Claim) -> int | None:
        """Note that a waiter's client is there. Number its poll, if the queue listens for it."""
        row = self._db.read(waiters.get, claim.id) if caller.user_id == claim.user_id else None
        if not row or row.told or row.heard_uptime is None:
            return None
        return self._db.write(steps.hear, claim.id)

    def hand_over(self, caller: Caller, view: ClaimView) -> ClaimView:
        """Return the claim as it may be shown. If it has started, its owner now knows that."""
        if view.state != ClaimState.ACTIVE or caller.user_id != view.user_id:
            return view
        if not self._db.read(waiters.is_untold, view.uuid):
            # Or its row has gone because it has just been given up.
            return self._db.read(lifecycle.show, caller, view.uuid)
        return self._db.write(steps.hand_over, caller, view.uuid)

    def hang_up(self, claim: Claim, poll: int) -> None:
        """Note that the connection of a client that was waiting has been cut."""
        self._db.write(steps.hang_up, claim.id, poll)

    def _pass_if_due(self, force: bool) -> bool:
        """A pass that is put off is made up for by the next one that nothing has asked for."""
        debt_s = (self._in_debt_until - time.monotonic()) * FRUITLESS_DUTY
        if not force and debt_s >= FRUITLESS_S:
            return False
        is_due, self._is_due = self._is_due, False
        return self.run_pass(force=force or is_due)

    def _owe(self, used_s: float) -> None:
        """Note the CPU time of a pass that started nobody."""
        self._in_debt_until = max(self._in_debt_until, time.monotonic()) + used_s / FRUITLESS_DUTY

    def _look_after_waiters(self) -> None:
        if (due := self._db.read(waiters.due, GONE_AFTER_S)) is None:
            return
        stuck_after = lifecycle.ABANDONED_AFTER if self._placement else STUCK_AFTER
        for claim_id in due:
            self._db.write(steps.attend, claim_id, stuck_after)
        if due:
            self._periodic_jobs.wake(JobName.PLACEMENT, JobName.ALLOCATIONS)
        if due or time.monotonic() >= self._resting_until:
            self._is_due = True
            self.wake()

    def _move_a_reservation(self, survey: Survey) -> bool:
        """Try to move a reservation for the first waiter that only that keeps from its cards."""
        for claim_id in _kept_by_reservations(survey):
            if claim_id not in self._moves_tried:
                self._moves_tried[claim_id] = True
                row = self._db.read(waiters.claims_by_id, [claim_id]).get(claim_id)
                claim = row and self._db.read(claims.get, row.uuid)
                return bool(claim and self._creator.make_room_for(claim))
        return False

    def _survey(self, rows: list[Queued], last: Queued | None = None) -> Survey:
        since = time.monotonic() - AVOID_S
        failures = {key: each for key, each in list(self._failures.items()) if each[1] > since}
        self._failures, failed_on = failures, defaultdict(set)
        for (claim_id, host_id), (times, _, _) in list(failures.items()):
            if times > 1:  # One failure is most likely a race that was lost.
                failed_on[claim_id].add(host_id)
        self._promised = {key: each for key, each in [*self._promised.items()] if each[0] > since}
        promised = defaultdict[Asker, dict[Charge, str]](dict)
        for (asker, charge), (_, reason) in list(self._promised.items()):
            promised[asker][charge] = reason
        # A long queue's survey makes enough short-lived objects to set off a collection of the
        # whole fleet cache, which would take a quarter of the pass.
        gc.disable()
        try:
            return self._surveyor.survey(rows, dict(failed_on), last, self._unchanging, promised)
        finally:
            gc.enable()

    def _start(self, survey: Survey, start: Start) -> bool | None:
        """Give a waiter its cards, and return whether that worked. None if it is not its time."""
        claim_id, passing = start.waiter.id, survey.passing(start)
        claim = self._db.write(steps.begin_placing, claim_id, passing, placement=self._placement)
        if not claim:
            return None
        try:
            sources = {} if claim.need else self._db.read(waiters.sources, claim_id)
            self._creator.place_on(claim, start.host, survey.room(start), sources)
        except AccelyardError as error:
            self._db.write(steps.put_back, claim)
            if isinstance(error, Unavailable):
                raise
            LOG.info("Claim %s stays in the queue. %s", claim.uuid, error)
            with suppress(AccelyardError):
                self._allocations.free(claim.uuid)
            if isinstance(error, QuotaPromised):
                self._promised[asker_of(start.waiter), start.charge] = (
                    time.monotonic(),
                    str(error),
                )
                return False
            if self._placement and self._db.read(_is_being_published, start.host):
                return None  # A card that has just come back is still reserved in Placement.
            times = self._failures.get((claim_id, start.host), (0,))[0]
            self._failures[claim_id, start.host] = (times + 1, time.monotonic(), str(error))
            return False
        finally:
            self._periodic_jobs.wake(JobName.PLACEMENT, JobName.ALLOCATIONS)
            self.on_change()
        return True

    def _reshape(self, survey: Survey) -> None:
        """Ask for the cuts that waiters need. The starts came first, so they have their cards."""
        for change in survey.changes[:MAX_STARTS]:
            try:
                self._db.write(on_demand.ask_for, change)
            except (Conflict, Invalid) as error:
                LOG.info("A card is not changed on demand. %s", error)
                self._unchanging[change.record_id] = True
        if survey.changes:
            self._periodic_jobs.wake(JobName.PLACEMENT)

    def _save(self, survey: Survey) -> None:
        """Store the places of those that go on waiting."""
        now = survey.now.replace(tzinfo=UTC).timestamp()
        failures = {key: reason for (key, _), (_, _, reason) in list(self._failures.items())}
        planned = {}
        for number, stay in enumerate(survey.plan.stays, 1):
            cause, detail = stay.cause, stay.detail
            if failure := failures.get(stay.waiter.id):
                cause, detail = WaitCause.BUSY, f"It has just failed to start: {failure}"
            # Rounding up to the minute keeps the time the same from one pass to the next.
            start = None if stay.start == NEVER else math.ceil(round(now + stay.start, 3) / 60) * 60
            others = [survey.hosts[key][0].name for key in stay.other_hosts]
            planned[stay.waiter.id] = Place(number, cause, start, detail, others)
        if documents := self._db.read(places.changes, planned):
            self._db.write(places.save, documents)
            self.on_change()
        for first in range(0, len(survey.newly_first), _BATCH):
            ids = survey.newly_first[first : first + _BATCH]
            self._db.write(waiters.note_first, ids, survey.now)


def _kept_by_reservations(survey: Survey) -> list[int]:
    stays = (stay for stay in survey.plan.stays if stay.cause is WaitCause.RESERVED)
    return [stay.waiter.id for stay in stays][:FEW_WAITERS]


def _asks_for_more(survey: Survey) -> bool:
    """Return whether a pass would do more for this plan than start waiters and store places."""
    return bool(survey.changes or survey.without_profile or _kept_by_reservations(survey))


def _is_being_published(conn: Connection, host_id: int) -> bool:
    host = hosts.get(conn, host_id)
    since = host.unpublished_since if host.unpublished else None
    return since is not None and (utcnow() - since).total_seconds() < AVOID_S
