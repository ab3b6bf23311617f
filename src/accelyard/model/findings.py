"""What the doctor finds."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

MAX_FINDINGS = 2000


class FindingKind(StrEnum):
    """What is wrong. The values are stored, and shown in the API and in metrics."""

    SERVER_GONE = "server_gone"
    NO_ALLOCATION = "no_allocation"
    NEVER_BOUND = "never_bound"
    ALLOCATION_WITHOUT_ARQ = "allocation_without_arq"
    PROVIDER_DRIFT = "provider_drift"
    PROVIDER_ORPHAN = "provider_orphan"
    NOT_PUBLISHED = "not_published"
    NOT_ATTACHED = "not_attached"
    UNKNOWN_GUEST = "unknown_guest"
    MISSING_CARD = "missing_card"
    CONFLICT = "conflict"
    SILENT_AGENT = "silent_agent"
    DRIVER_FAILED = "driver_failed"
    STUCK_WORK = "stuck_work"
    DEVICE_ERROR = "device_error"
    OVERDUE_CLAIM = "overdue_claim"
    STALE_CLUSTER = "stale_cluster"
    DAMAGED_DATABASE = "damaged_database"
    WRONG_GUEST = "wrong_guest"
    LAYOUT_LOST = "layout_lost"
    WITHHELD = "withheld"
    BREAKER_TRIPPED = "breaker_tripped"
    NOT_NOTIFIED = "not_notified"
    VERSION_DRIFT = "version_drift"
    NOT_ENFORCED = "not_enforced"
    NOT_LENDING = "not_lending"
    STUCK_LOAN = "stuck_loan"
    LOAN_MISMATCH = "loan_mismatch"


# These may be meant, as during a rolling upgrade, so a run that finds only these is clean.
ADVICE = frozenset({FindingKind.VERSION_DRIFT})


class Finding(Struct):
    kind: FindingKind
    subject: str
    problem: str
    remedy: str
    # Whether the remedy is provably safe, so that `--fix` applies it; and whether it just has.
    fixable: bool = False
    fixed: bool = False

    @property
    def is_advice(self) -> bool:
        return self.kind in ADVICE


class DoctorRun(Struct):
    """The result of one run of the doctor."""

    at: datetime | None
    # No finding but advice is left, and everything that is connected was checked.
    clean: bool
    # The number of findings of each kind that are left. The list may have been cut short.
    counts: dict[str, int]
    findings: list[Finding]
    # Peer -> why it could not be asked.
    not_checked: dict[str, str]
