"""Find, show and list loans."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.claims.lifecycle import MIN_PREFIX
from accelyard.model.caller import Caller
from accelyard.model.errors import Invalid, NotFound, quoted
from accelyard.model.loans import states
from accelyard.model.loans.records import CardState, Lender, LentCard, Loan, LoanState, LoanView
from accelyard.model.names import as_uuid
from accelyard.store import claims, clusters
from accelyard.store.database import utcnow
from accelyard.store.lending import lenders, lent_cards, loans

LATELY = 20


class Counts(NamedTuple):
    """Each is by cluster and state."""

    loans: Counter[tuple[str, str]]
    cards: Counter[tuple[str, str]]
    hosts: Counter[tuple[str, str]]


def find(conn: Connection, caller: Caller, name: str) -> Loan:
    """Find a loan by its UUID, or by the start of that."""
    start, visible = name.strip().lower(), []
    if uuid := as_uuid(start):  # This uses the index, which not every database does for a prefix.
        if (loan := loans.get(conn, uuid)) and caller.scope in (None, loan.project_id):
            visible = [loan]
    elif len(start) >= MIN_PREFIX and start.isascii() and start.isprintable():
        visible = loans.starting_with(conn, start, caller.scope)
    if len(visible) > 1:
        raise Invalid(f"Several loans start with {quoted(name)}: give more of the UUID.")
    if not visible:
        raise NotFound(f"There is no loan {quoted(name)}.")
    return visible[0]


def show(conn: Connection, caller: Caller, name: str) -> LoanView:
    return views(conn, [find(conn, caller, name)])[0]


def page(
    conn: Connection,
    caller: Caller,
    after: int = 0,
    limit: int | None = None,
    *,
    ended_too: bool = False,
    cluster: str | None = None,
) -> list[tuple[int, LoanView]]:
    rows = loans.page(
        conn, after, limit, ended_too=ended_too, project_id=caller.scope, cluster=cluster
    )
    return list(zip((loan.id for loan in rows), views(conn, rows), strict=True))


def on_demand(conn: Connection, caller: Caller) -> dict[str, list[str]]:
    """Return what lending on demand says of each cluster. It names any pod, so it is for admins."""
    return clusters.on_demand(conn) if caller.is_admin else {}


def views(conn: Connection, rows: Sequence[Loan]) -> list[LoanView]:
    """A card is gone as soon as its hold has ended, though the loans' job stores that later."""
    lending, now = lenders.every(conn) if rows else {}, utcnow()
    cards: dict[str, list[LentCard]] = defaultdict(list)
    for card in lent_cards.of_loans(conn, [loan.uuid for loan in rows]):
        if not (card.ended_at or card.deployable_id):
            claim = claims.get(conn, card.claim_uuid)
            card = states.lost(card, claim.reason if claim else None, now)
        cards[card.loan_uuid].append(card)
    return [_view(loan, cards[loan.uuid], lending, now) for loan in rows]


def _view(loan: Loan, cards: list[LentCard], lending: dict[int, Lender], now: datetime) -> LoanView:
    if cards and not loan.ended_at and all(card.ended_at for card in cards):
        loan = states.emptied(loan, cards, now)
    shown = [states.card_view(card, loan.cluster, lending.get(card.host_id)) for card in cards]
    return states.view(loan, shown)


def lately_ended(conn: Connection, caller: Caller) -> list[LoanView]:
    return views(conn, loans.last_ended(conn, caller.scope, LATELY))


def hosts_that_lend(conn: Connection) -> list[Lender]:
    """List them, with those that have a problem first."""
    return sorted(lenders.every(conn).values(), key=lambda each: (not each.problem, each.host_name))


def counts(conn: Connection) -> Counts:
    """Count what there is. Each state of a cluster that is lent to is there, if only with zero."""
    result = Counts(loans=Counter(), cards=Counter(), hosts=Counter())
    for lender in lenders.every(conn).values():
        result.hosts[lender.cluster, "failing" if lender.problem else "ready"] += 1
    for cluster in {cluster for cluster, _ in result.hosts}:
        result.hosts.update({(cluster, state): 0 for state in ("ready", "failing")})
        result.cards.update({(cluster, each): 0 for each in CardState if each not in states.GONE})
        result.loans.update({(cluster, each): 0 for each in LoanState if each not in states.OVER})
    for loan in views(conn, loans.page(conn, 0, None, ended_too=False)):
        if loan.state not in states.OVER:
            result.loans[loan.cluster, loan.state] += 1
        held = (card for card in loan.cards if card.state not in states.GONE)
        result.cards.update((loan.cluster, card.state) for card in held)
    return result
