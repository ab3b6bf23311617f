"""Compare the hardware, the database, Placement and Nova. Repair only what is provably safe."""

import logging
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from accelyard.conductor.claims.allocations import ClaimAllocations
from accelyard.conductor.cyborg import db_import
from accelyard.conductor.doctor import database, holders, loans, notifications, versions
from accelyard.conductor.doctor.context import Diagnosis, DoctorContext
from accelyard.conductor.doctor.providers import ProviderCheck
from accelyard.model.caller import Caller
from accelyard.model.errors import AccelyardError, NotFound
from accelyard.model.events import Action
from accelyard.model.findings import ADVICE, MAX_FINDINGS, DoctorRun, Finding, FindingKind
from accelyard.model.hardware.cyborg_names import CyborgSource
from accelyard.model.times import utc
from accelyard.openstack.nova import Nova
from accelyard.openstack.placement import Placement
from accelyard.store import doctor_runs, events
from accelyard.store.database import Damaged, Database, utcnow

LOG = logging.getLogger(__name__)
_STOP_CYBORG = "Stop cyborg-api and cyborg-conductor now: both of us may give out the same card."
_RESTORE = "Stop the server, and restore a backup. For SQLite, run: accelyard db restore FILE"


class Doctor:
    def __init__(
        self,
        db: Database,
        placement: Placement | None,
        nova: Nova | None,
        claim_allocations: ClaimAllocations,
        timeout: timedelta,
    ) -> None:
        self._db = db
        self._nova = nova
        self._placement = placement
        self._claim_allocations = claim_allocations
        self._timeout = timeout
        self._providers = ProviderCheck(placement) if placement else None
        self.cyborg = CyborgSource()
        self._last_counts: dict[str, int] = {}

    def check(
        self,
        fixer: Caller | None = None,
        *,
        routine: bool = False,
        only: tuple[str, str] | None = None,
    ) -> DoctorRun:
        """Run every check, store the findings that are left, and return all of them.

        With a `fixer`, the safe remedies are applied in that caller's name. `only` narrows those to
        one kind and subject.
        """
        try:
            self._db.check_integrity()
        # Damaged tables are no evidence, so nothing else is checked or repaired.
        except Damaged as error:
            finding = Finding(
                kind=FindingKind.DAMAGED_DATABASE,
                subject="database",
                problem=str(error),
                remedy=_RESTORE,
            )
            return DoctorRun(
                at=utc(utcnow()),
                clean=False,
                counts={finding.kind: 1},
                findings=[finding],
                not_checked={},
            )
        context = DoctorContext(
            self._db, self._placement, self._nova, utcnow() - self._timeout, routine
        )
        findings = []
        for diagnosis in self._examine(context):
            findings.append(finding := diagnosis.finding)
            finding.fixable = diagnosis.fix is not None
            chosen = only in (None, (finding.kind, finding.subject))
            # The fix is applied at once, while the evidence is fresh.
            if fixer and chosen and diagnosis.fix:
                try:
                    finding.fixed = diagnosis.fix() is not False
                except AccelyardError as error:
                    finding.remedy = f"{finding.remedy} That failed just now: {error}"
                if finding.fixed:
                    detail = f"{finding.kind}: {finding.problem}"
                    self._db.write(
                        events.record, fixer, Action.DOCTOR_FIX, finding.subject[:255], detail
                    )
        self._db.write(doctor_runs.save, _doctor_run([f for f in findings if not f.fixed], context))
        return _doctor_run(findings, context)

    def last(self) -> DoctorRun:
        if doctor_run := self._db.read(doctor_runs.last):
            return doctor_run
        raise NotFound("The doctor has not run yet.")

    def check_routinely(self) -> None:
        """Run the periodic check, and log the counts of its findings if they have changed."""
        if (counts := self.check(routine=True).counts) and counts != self._last_counts:
            LOG.warning("Findings: %s. For the remedies, run: accelyard doctor", counts)
        self._last_counts = counts

    def _examine(self, context: DoctorContext) -> Iterator[Diagnosis]:
        yield from database.examine(context)
        yield from notifications.examine(context)
        yield from loans.examine(context)
        with context.asking("cyborg"):
            if evidence := db_import.sign_of_cyborg(context.db, self.cyborg):
                yield Diagnosis(
                    Finding(
                        kind=FindingKind.CONFLICT,
                        subject="Cyborg",
                        problem=evidence,
                        remedy=_STOP_CYBORG,
                    )
                )
        if self._providers:
            with context.asking("placement"):
                yield from self._providers.examine(context)
        yield from holders.examine(context, self._claim_allocations)
        yield from versions.examine(context)


def _doctor_run(findings: list[Finding], context: DoctorContext) -> DoctorRun:
    counts = Counter[str](finding.kind for finding in findings if not finding.fixed)
    clean = not (counts.keys() - ADVICE or context.not_checked)
    return DoctorRun(
        at=utc(utcnow()),
        clean=clean,
        counts=dict(counts),
        findings=findings[:MAX_FINDINGS],
        not_checked=context.not_checked,
    )
