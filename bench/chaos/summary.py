"""The figures of a history, with the checker's verdict."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf
from typing import Any

from chaos import checker
from chaos.checker.facts import Facts
from chaos.history import Counts, Fault, Record

SHOWN = 10


def summarise(records: Sequence[Record], convergence: float) -> dict[str, Any]:
    facts, counts = Facts(records), Counts()
    for call in facts.calls:
        counts.add(call)
    calls: dict[str, dict[str, int]] = defaultdict(dict)
    for (kind, outcome), count in sorted(counts.calls.items()):
        calls[kind][outcome] = count
    faults = [record for record in records if isinstance(record, Fault)]
    waits = [snapshot.end - snapshot.quiet_since for snapshot in facts.snapshots]
    violations = {name: found for name, found in checker.judge(facts, convergence).items() if found}
    return {
        "operations": counts.operations,
        "sharing_operations": counts.sharing,
        "calls": calls,
        "outcomes": _outcomes(facts),
        "statuses": Counter(sorted(f"{c.kind} {c.action} {c.status}" for c in facts.calls)),
        "faults": len(faults),
        "fault_kinds": Counter(sorted(fault.kind for fault in faults)),
        "takeovers_during_a_pause": sum(bool(fault.note) for fault in faults),
        "slowest_convergence_s": round(max(waits, default=0), 1),
        "violations": sum(map(len, violations.values())),
        "first_violations": {name: messages[:SHOWN] for name, messages in violations.items()},
    }


def _outcomes(facts: Facts) -> dict[str, int]:
    """Count what really came about, as against what was asked for."""
    lives = facts.lives.values()
    had_cards = [life for life in lives if life.held_by < inf]
    by_kind = Counter(life.kind for life in had_cards)
    parts = {h for card in facts.cards.values() for h in card.parts if h != card.handle}
    return {
        "requests_bound": by_kind["vm"],
        "claims_with_cards": by_kind["claim"],
        "waiters": sum("queued" in life.states for life in lives),
        "waiters_started": sum("queued" in life.states for life in had_cards),
        "reservations": sum("reserved" in life.states for life in lives),
        "loans_with_cards": by_kind["loan"],
        "pods": len(facts.pods),
        "reshapes_applied": _reshapes(facts),
        "holders_of_pieces": sum(any(h & parts for h in life.handles) for life in had_cards),
        "failed_at_a_check": sum(
            any(s.what.state == "failed" and s.what.handles for s in life.seen) for life in lives
        ),
        "refused_over_quota": sum("over_quota" in call.note for call in facts.calls),
        "programs": len(facts.programs),
        "events": len(facts.events),
        "notices": len(facts.notices),
        "holds": sum(len(ledger.holds) for ledger in facts.ledgers),
    }


def _reshapes(facts: Facts) -> int:
    """Count the times that a card was read with a new layout applied."""
    count, last = 0, dict[str, str]()
    for call in facts.calls:
        if call.kind == "reshape" and call.note.startswith("applied"):
            count += last.get(call.cards[0]) != call.note
            last[call.cards[0]] = call.note
    return count
