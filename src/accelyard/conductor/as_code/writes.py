"""`conductor.files.apply(...)`"""

from collections.abc import Callable

from accelyard.conductor.as_code.steps import AppliedFile, FileToApply
from accelyard.conductor.periodic import JobName, PeriodicJobs
from accelyard.model.caller import Caller
from accelyard.store.database import Database


class FileWrites:
    def __init__(self, db: Database, periodic_jobs: PeriodicJobs) -> None:
        self._db = db
        self._periodic_jobs = periodic_jobs

    def apply(
        self,
        caller: Caller,
        asked: FileToApply,
        require: Callable[[Caller, str], None],
        *,
        dry_run: bool,
    ) -> AppliedFile:
        """Make the fleet as a file says. `require` raises unless the caller passes a rule."""
        from accelyard.conductor.as_code import applying  # An idle server need not import YAML.

        applied = applying.apply(self._db, caller, asked, require, dry_run=dry_run)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return applied
