"""Find, show and list loans."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from accelyard.conductor.claims.lifecycle import MIN_PREFIX
from accelyard.model.caller import Caller
from accelyard.model.errors import Invalid, NotFound, quoted
from accelyard.model.loans import states
from accelyard.model.loans.records import LentCardView, Loan, LoanView
from accelyard.model.names import as_uuid
from accelyard.store.lending import lenders, lent_cards, loans


def find(conn: Connection, caller: Caller, name: str) -> Loan:
    """Find a loan by its UUID, or by the start of that."""
    start = as_uuid(name.strip()) or name.strip().lower()
    may_be_uuid = len(start) >= MIN_PREFIX and start.isascii() and start.isprintable()
    visible = loans.starting_with(conn, start, caller.scope) if may_be_uuid else []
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


def views(conn: Connection, rows: Sequence[Loan]) -> list[LoanView]:
    clusters = {loan.uuid: loan.cluster for loan in rows}
    lending = lenders.every(conn) if rows else {}
    cards: dict[str, list[LentCardView]] = defaultdict(list)
    for card in lent_cards.of_loans(conn, clusters):
        view = states.card_view(card, clusters[card.loan_uuid], lending.get(card.host_id))
        cards[card.loan_uuid].append(view)
    return [states.view(loan, cards[loan.uuid]) for loan in rows]
