"""The webhook gets each notice that is owed, in one message, and none that is false."""

from collections import defaultdict
from collections.abc import Iterator

from chaos.checker.facts import Facts

STARTED, DELETED, ENDED = "holder.claim_started", "reservation.deleted", "loan.ended"


def wrong(facts: Facts) -> Iterator[str]:
    for kind, holder in sorted(undelivered(facts)):
        yield f"the webhook never got {kind} for {holder}"
    messages = defaultdict(set)
    for notice in (notice for notice in facts.notices if notice.kind in (STARTED, DELETED, ENDED)):
        messages[notice.kind, notice.about].add(notice.message)
        if life := facts.lives.get(notice.about or ""):
            cause = life.asked if notice.kind == STARTED else life.held_until
            if cause > notice.at:
                yield f"the webhook got {notice.kind} for {notice.about}, which nobody asked for"
    for (kind, about), ids in messages.items():
        if len(ids) > 1:
            yield f"{kind} for {about} came in {len(ids)} messages with different ids"


def undelivered(facts: Facts) -> set[tuple[str, str]]:
    """Return the notices that are owed and have not come.

    Members reserve and an admin deletes, so each deletion is told. A waiter's start is told only
    if it still has its cards when the server next looks. The runner keeps those that it finds with
    cards at the end of a round until then.
    """
    owed = set()
    for holder, life in facts.lives.items():
        if life.kind == "reservation" and "deleted" in life.states:
            owed.add((DELETED, holder))
        elif life.kind == "loan" and "ended" in life.states:
            owed.add((ENDED, holder))
    for snapshot in facts.snapshots:
        for what in snapshot.claims:
            life = facts.lives[what.holder]
            if what.holding and "queued" in life.states and life.held_until > snapshot.end:
                owed.add((STARTED, what.holder))
    return owed - {(notice.kind, notice.about or "") for notice in facts.notices}
