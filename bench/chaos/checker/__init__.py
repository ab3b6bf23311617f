"""Judge a recorded history. Nothing here knows Accelyard's code or its tables.

A call with no answer, or with a 5xx, may or may not have taken effect, even after later calls.
So every check asks only for what holds in either case.
"""

from collections.abc import Iterable

from chaos.checker import (
    accounts,
    changes,
    events,
    exclusion,
    notices,
    quarantine,
    quotas,
    snapshots,
    use,
    waiters,
)
from chaos.checker.facts import Facts
from chaos.history import Record

CONVERGENCE_S = 30.0


def check(records: Iterable[Record], convergence: float = CONVERGENCE_S) -> dict[str, list[str]]:
    """Return each check's violations, by the check's name."""
    return judge(Facts(records), convergence)


def judge(facts: Facts, convergence: float) -> dict[str, list[str]]:
    violations = {
        "one_holder": exclusion.two_holders(facts),
        "one_bind": exclusion.two_binds(facts),
        "nothing_lost": changes.lost(facts),
        "quarantine": quarantine.broken(facts),
        "nothing_stuck": snapshots.stuck_or_leaked(facts),
        "events": events.wrong(facts),
        "placement": snapshots.placement_differs(facts, convergence),
        "usage": accounts.wrong(facts),
        "quotas": quotas.exceeded(facts),
        "waiters": waiters.lost(facts),
        "notifications": notices.wrong(facts),
        "in_use": use.offered_or_given(facts),
        "reshapes": use.reshaped_wrongly(facts),
    }
    return {name: list(dict.fromkeys(messages)) for name, messages in violations.items()}
