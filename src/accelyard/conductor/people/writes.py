"""The changes to the list of users: `conductor.users.add(...)` and the like."""

from collections.abc import Sequence

from accelyard.conductor.people import users
from accelyard.conductor.people.users import Imported, UserView
from accelyard.conductor.periodic import JobName, PeriodicJobs
from accelyard.model.caller import Caller
from accelyard.model.people.users import Entry, UserChange
from accelyard.store.database import Database
from accelyard.store.dry_run import DryRun


class UserWrites:
    def __init__(self, db: Database | DryRun, periodic_jobs: PeriodicJobs) -> None:
        self._db = db
        self._periodic_jobs = periodic_jobs

    def add(self, caller: Caller, entry: Entry, *, new_project: bool = False) -> UserView:
        return self._db.write(users.add, caller, entry, new_project=new_project)

    def change(self, caller: Caller, name: str, wanted: UserChange) -> UserView:
        return self._db.write(users.change, caller, name, wanted)

    def import_list(self, caller: Caller, entries: Sequence[Entry]) -> list[Imported]:
        return self._db.write(users.import_list, caller, entries)

    def remove(self, caller: Caller, name: str, *, release: bool = False) -> UserView:
        removed = self._db.write(users.remove, caller, name, release=release)
        self._periodic_jobs.wake(JobName.PLACEMENT, JobName.ALLOCATIONS)
        return removed
