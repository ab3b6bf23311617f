"""The figures of a history, with the checker's verdict."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from chaos import checker
from chaos.history import Call, Event, Fault, Ledger, Record, Survey

SHOWN = 10


def summarise(records: Sequence[Record], convergence: float) -> dict[str, Any]:
    calls = [one for one in records if isinstance(one, Call)]
    faults = [one for one in records if isinstance(one, Fault)]
    waits = [one.end - one.calm_since for one in records if isinstance(one, Survey)]
    found = {name: one for name, one in checker.check(records, convergence).items() if one}
    return {
        "operations": sum(not call.unknown for call in calls),
        "unknown_outcomes": sum(call.unknown for call in calls),
        "statuses": dict(sorted(Counter(f"{call.action} {call.status}" for call in calls).items())),
        "faults": len(faults),
        "fault_kinds": Counter(fault.kind for fault in faults),
        "takeovers_during_a_pause": sum(bool(fault.note) for fault in faults),
        "events": sum(isinstance(one, Event) for one in records),
        "holds": sum(len(one.holds) for one in records if isinstance(one, Ledger)),
        "slowest_convergence_s": round(max(waits, default=0), 1),
        "violations": sum(map(len, found.values())),
        "first_violations": {name: violations[:SHOWN] for name, violations in found.items()},
    }
