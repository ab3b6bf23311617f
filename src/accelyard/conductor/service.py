"""The conductor as front ends see it: a database, and reconcilers that can be woken."""

from functools import partial

from accelyard.conductor import binding, enrolment, events, ownership, reports, retirement
from accelyard.conductor.background import Background, Job
from accelyard.conductor.liveness import Liveness
from accelyard.conductor.publisher import Publisher
from accelyard.model.caller import Caller
from accelyard.model.protocol import Receipt, Report
from accelyard.model.records import Host
from accelyard.openstack.nova import Nova
from accelyard.openstack.placement import Placement
from accelyard.store import offers
from accelyard.store.database import Database

POLL_S = 0.5


class Conductor:
    def __init__(
        self,
        db: Database,
        placement: Placement | None,
        nova: Nova | None,
        *,
        host_grace_period: float,
        missing_device_retention: float,
        placement_audit_interval: float,
    ) -> None:
        self.db = db
        self.liveness = Liveness(db, host_grace_period)
        beat = self.liveness.interval
        jobs = [
            Job("heartbeats", lambda _: self.liveness.flush(), beat, every_replica=True),
            Job("liveness", lambda _: self.liveness.tick(), beat),
        ]
        if placement:
            publisher = Publisher(db, placement, placement_audit_interval)
            jobs.append(Job("placement", publisher.step, POLL_S))
            jobs.append(Job("owners", partial(ownership.verify_owners, db, placement), POLL_S))
        else:
            db.write(offers.take_back_from_nova)
        if nova:
            jobs.append(Job("nova", partial(events.deliver, db, nova), POLL_S))
        retire = partial(retirement.retire_missing, db, placement, missing_device_retention)
        jobs.append(Job("retirement", lambda _: retire(), 10))
        self._jobs = {job.name: job for job in jobs}
        self.background = Background(db, jobs)

    def publish_soon(self) -> None:
        self._wake("placement")

    def patch_arqs(self, caller: Caller, patch: binding.Patch) -> None:
        tell_nova, verify = "nova" in self._jobs, "owners" in self._jobs
        try:
            self.db.write(
                binding.apply_patch, caller, patch, tell_nova=tell_nova, verify_owner=verify
            )
        except binding.BindFailed as error:
            self.db.write(binding.record_failure, caller, patch, str(error), tell_nova=tell_nova)
            raise
        # Only now, after the commit: Nova's one read must not come before the state it is told of.
        self._wake("nova")
        if caller.is_admin:
            self._wake("owners")

    def receive(self, host: Host, report: Report) -> Receipt:
        if report.inventory is not None:
            host = self.db.write(reports.apply, host.id, report.inventory, report.digest)
        elif report.digest != host.digest:
            return Receipt(send_inventory=True)
        if self.liveness.hear(host) or report.inventory is not None:
            self.publish_soon()
        return Receipt(notices=host.problems)

    def receive_local(self, host_name: str, report: Report) -> Receipt:
        """From an agent inside the server, which needs no credential."""
        return self.receive(enrolment.identify_local(self.db, host_name), report)

    def _wake(self, name: str) -> None:
        if job := self._jobs.get(name):
            job.wake.set()
