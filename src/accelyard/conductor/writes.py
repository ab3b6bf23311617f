"""The changes that operators ask for, by subject: `conductor.profiles.create(...)` and the like.

Each method is one transaction. One that changes what is on offer also wakes the Placement job.
"""

from collections.abc import Collection, Mapping
from datetime import timedelta

from accelyard.conductor.allocation import profiles
from accelyard.conductor.claims import lifecycle as claim_lifecycle
from accelyard.conductor.claims import quotas
from accelyard.conductor.claims.quotas import QuotaView
from accelyard.conductor.health import observations, restore, review
from accelyard.conductor.inventory import devices, drains, enrolment, labels, quarantine
from accelyard.conductor.inventory.quarantine import Outcome
from accelyard.conductor.layouts.writes import LayoutWrites
from accelyard.conductor.people.writes import UserWrites
from accelyard.conductor.periodic import JobName, PeriodicJobs
from accelyard.conductor.work import operator_actions, uploads
from accelyard.model.allocation.claims import ClaimView
from accelyard.model.allocation.profiles import NewProfile, Profile
from accelyard.model.caller import Caller
from accelyard.model.device_view import HostFacts
from accelyard.model.health.faults import Backlog, Breaker, FaultView, HealthPolicy
from accelyard.model.health.observations import Health
from accelyard.model.inventory.records import AttributeRecord
from accelyard.model.protocol import Enrolment
from accelyard.model.quotas.changes import QuotaChange, QuotaChoice
from accelyard.model.work import Image, Source, Work, WorkKind
from accelyard.store.database import Database
from accelyard.store.dry_run import DryRun


class ProfileWrites:
    def __init__(self, db: Database | DryRun) -> None:
        self._db = db

    def create(self, caller: Caller, new: NewProfile, *, strict: bool) -> Profile:
        """Create a profile. If `strict`, refuse a key that nothing would act on."""
        return self._db.write(profiles.create_strictly if strict else profiles.create, caller, new)

    def delete(self, caller: Caller, uuids_or_names: list[str]) -> None:
        """Delete all of these profiles, or none if any is in use."""
        self._db.write(profiles.delete, caller, uuids_or_names)


class QuotaWrites:
    def __init__(self, db: Database) -> None:
        self._db = db

    def change(self, caller: Caller, wanted: QuotaChange) -> QuotaView:
        """Set some limits of a quota, which is made if need be."""
        return self._db.write(quotas.change, caller, wanted)

    def delete(self, caller: Caller, choice: QuotaChoice) -> list[QuotaView]:
        """Delete a quota, with those that narrow it to a user or a model."""
        return self._db.write(quotas.delete, caller, choice)


class UploadWrites:
    def __init__(self, db: Database) -> None:
        self._db = db

    def begin(self, caller: Caller, *, name: str, sha256: str, size: int) -> str:
        """Begin or resume the upload of an image, and return the image's UUID."""
        return self._db.write(uploads.begin, caller, name, sha256, size)

    def put_part(self, uuid: str, number: int, data: bytes) -> None:
        """Store one part of an image, counted from 0."""
        self._db.write(uploads.put_part, uuid, number, data)


class HostWrites:
    def __init__(self, db: Database | DryRun, periodic_jobs: PeriodicJobs) -> None:
        self._db = db
        self._periodic_jobs = periodic_jobs

    def enrol(self, caller: Caller, wanted: Enrolment) -> None:
        """Tie a host's name to its agent's credential."""
        self._db.write(enrolment.enrol, caller, wanted)

    def quarantine(self, caller: Caller, host: str, reason: str) -> Outcome:
        """Take all of a host's devices out of service."""
        outcome = self._db.write(quarantine.of_host, caller, host, reason)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return outcome

    def drain(
        self, caller: Caller, host: str, *, reason: str | None, by: str | None
    ) -> drains.Draining:
        """Begin to empty a host, or change the reason or the deadline of its drain."""
        draining = self._db.write(drains.begin, caller, host, reason, by)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return draining

    def restore(
        self,
        caller: Caller,
        host: str,
        *,
        conditions: Collection[str] | None = None,
        shown: str | None = None,
    ) -> Outcome:
        """Lift a host's quarantine or its drain. With `shown`, only if that is still the reason."""
        outcome = self._db.write(drains.restore_host, caller, host, conditions, shown)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return outcome

    def label(
        self, caller: Caller, host: str, *, to_set: Mapping[str, str], to_remove: Collection[str]
    ) -> tuple[HostFacts, bool]:
        """Set and remove labels. Return the host, and whether that changed it."""
        return self._db.write(labels.change, caller, host, to_set, to_remove)


class HealthWrites:
    def __init__(
        self, db: Database | DryRun, periodic_jobs: PeriodicJobs, policy: HealthPolicy
    ) -> None:
        self._db = db
        self._periodic_jobs = periodic_jobs
        self.policy = policy

    def observe(self, host_id: int, health: Health) -> None:
        """Apply what an agent has observed since its last report."""
        self._db.write(observations.take_from_agent, self.policy, host_id, health)
        self._periodic_jobs.wake(JobName.PLACEMENT)

    def clear(self, caller: Caller, fault_id: int) -> FaultView:
        """End one fault on the operator's word."""
        fault = self._db.write(restore.clear, caller, fault_id)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return fault

    def reset_breaker(self, caller: Caller, backlog: Backlog) -> Breaker:
        """Let faults withdraw cards again, and replay or drop those that were held back."""
        breaker = self._db.write(review.reset_breaker, caller, self.policy, backlog)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return breaker


class DeviceWrites:
    def __init__(self, db: Database | DryRun, periodic_jobs: PeriodicJobs) -> None:
        self._db = db
        self._periodic_jobs = periodic_jobs

    def quarantine(self, caller: Caller, device: str, reason: str) -> Outcome:
        """Take a device out of service."""
        outcome = self._db.write(quarantine.of_device, caller, device, reason)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return outcome

    def restore(
        self,
        caller: Caller,
        device: str,
        *,
        conditions: Collection[str] | None,
        forget_health: bool = False,
    ) -> Outcome:
        """Lift these conditions of a device, or the usual ones if none are named."""
        outcome = self._db.write(
            quarantine.of_device,
            caller,
            device,
            None,
            conditions=conditions,
            forget_health=forget_health,
        )
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return outcome

    def set_disabled(self, caller: Caller, uuid: str, *, disabled: bool) -> None:
        """Disable or enable a device, as Cyborg's API does."""
        self._db.write(quarantine.set_disabled, caller, uuid, disabled=disabled)
        self._periodic_jobs.wake(JobName.PLACEMENT)

    def clean(self, caller: Caller, device: str, *, force: bool = False) -> list[Work]:
        """Begin to clean a device that is withheld, or whose cleaning failed."""
        started = self._db.write(operator_actions.retry_cleaning, caller, device, force=force)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return started

    def assume_clean(self, caller: Caller, device: str) -> None:
        """Count a device as clean on the operator's word."""
        self._db.write(operator_actions.assume_clean, caller, device)
        self._periodic_jobs.wake(JobName.PLACEMENT)

    def reset_or_check(self, caller: Caller, device: str, kind: WorkKind) -> Work:
        """Begin to reset an idle device, or to run its host's check on it."""
        started = self._db.write(operator_actions.reset_or_check, caller, device, kind)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return started

    def add_attribute(
        self, caller: Caller, deployable_id: int, *, key: str, value: str
    ) -> AttributeRecord:
        """Give a deployable an attribute."""
        attribute = self._db.write(devices.add_attribute, caller, deployable_id, key, value)
        self._periodic_jobs.wake(JobName.PLACEMENT)
        return attribute

    def delete_attribute(self, caller: Caller, uuid: str) -> None:
        """Delete an attribute of a deployable."""
        self._db.write(devices.delete_attribute, caller, uuid)
        self._periodic_jobs.wake(JobName.PLACEMENT)


class DryRunWrites:
    """The same changes, made and then undone, for their answers and their refusals."""

    def __init__(self, db: Database, periodic_jobs: PeriodicJobs, health: HealthPolicy) -> None:
        self._db = DryRun(db)
        self.health = HealthWrites(self._db, periodic_jobs, health)
        self.profiles = ProfileWrites(self._db)
        self.hosts = HostWrites(self._db, periodic_jobs)
        self.devices = DeviceWrites(self._db, periodic_jobs)
        self.layouts = LayoutWrites(self._db, periodic_jobs)
        self.users = UserWrites(self._db, periodic_jobs)

    def extend_claim(self, caller: Caller, name: str, duration: str) -> ClaimView:
        return self._db.write(claim_lifecycle.extend, caller, name, duration)

    def release_claim(self, caller: Caller, name: str) -> ClaimView:
        return self._db.write(claim_lifecycle.release, caller, name)

    def program(self, caller: Caller, _token: str, deployable_id: int, image: str) -> Work:
        """Check that the deployable can be programmed. The image is neither fetched nor checked."""
        # A URL may hold a secret, so the answer does not repeat it.
        source = Source(kind="url", location=image, image=Image(label="(not fetched)"))
        return self._db.write(operator_actions.program, caller, deployable_id, source, timedelta())
