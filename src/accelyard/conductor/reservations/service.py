"""Reservations as front ends see them: `conductor.reservations.create(...)` and the like."""

from accelyard.conductor.periodic import JobName, PeriodicJobs
from accelyard.conductor.reservations import create, fleet, lifecycle
from accelyard.conductor.reservations.card_cache import CardCache
from accelyard.conductor.reservations.claims import InTheWay
from accelyard.conductor.reservations.lifecycle import Rules
from accelyard.conductor.reservations.moves import Mover
from accelyard.conductor.reservations.upkeep import Upkeep
from accelyard.model.caller import Caller
from accelyard.model.reservations.records import NewReservation, ReservationView
from accelyard.store.database import Database, utcnow


class Reservations:
    def __init__(self, db: Database, periodic_jobs: PeriodicJobs, rules: Rules) -> None:
        self._db = db
        self._periodic_jobs = periodic_jobs
        self._rules = rules
        self._cards = CardCache(rules.placement)
        self.upkeep = Upkeep(db, rules)

    def create(self, caller: Caller, new: NewReservation) -> ReservationView:
        """Promise cards to a project, or raise CannotBeKept."""
        uuid = create.create(self._db, self._cards, caller, new, self._rules.placement)
        self._periodic_jobs.wake(JobName.PLACEMENT, JobName.RESERVATIONS)
        return self.show(caller, uuid)

    def delete(self, caller: Caller, name: str) -> ReservationView:
        deleted = self._db.write(lifecycle.delete, caller, name, self._rules)
        self._periodic_jobs.wake(JobName.PLACEMENT, JobName.RESERVATIONS)
        return deleted

    def move_for(self, blocked: InTheWay) -> None:
        """Move the reservations that keep a claim from being extended, if they can be."""
        mover = Mover(self._db, self._rules.placement)
        mover.clear(blocked.devices, blocked.project_id, utcnow(), blocked.until)
        self._periodic_jobs.wake(JobName.PLACEMENT)

    def show(self, caller: Caller, name: str) -> ReservationView:
        return self._db.read(lifecycle.show, caller, name, self._rules)

    def page(
        self, caller: Caller, after: int, limit: int, *, ended_too: bool
    ) -> list[tuple[int, ReservationView]]:
        return self._db.read(lifecycle.page, caller, after, limit, self._rules, ended_too=ended_too)

    def cards(self) -> list[fleet.Entry]:
        """Return every card with its holders and bookings, whoever may see them."""
        return self._db.read(self._cards.read)
