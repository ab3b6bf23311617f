"""The pages that list, make, show and recall loans."""

from starlette.responses import Response

from accelyard.conductor.loans import listing, stock
from accelyard.dashboard import rules
from accelyard.dashboard.request import PageRequest
from accelyard.model.errors import Invalid, quoted
from accelyard.model.loans import states
from accelyard.model.loans.records import NewLoan, Recall
from accelyard.model.names import new_uuid

MAX_LISTED = 200
# A form may have only so many fields. From a larger loan, cards are recalled by their number.
MAX_TICKED = 64


def index(request: PageRequest) -> Response:
    listed = request.db.read(listing.page, request.caller, 0, MAX_LISTED + 1)
    return request.show(
        "loans",
        loans=[view for _, view in listed[:MAX_LISTED]],
        more=len(listed) > MAX_LISTED,
        ended=request.db.read(listing.lately_ended, request.caller),
        lenders=request.db.read(listing.hosts_that_lend) if request.may(rules.HOSTS) else None,
        on_demand=request.db.read(listing.on_demand, request.caller),
    )


def create(request: PageRequest) -> Response:
    # The form carries the loan's key, so that sending it twice makes one.
    once = request.entered("once") or new_uuid()

    def lend() -> str:
        new = NewLoan(
            cluster=request.entered("cluster"),
            count=_count(request),
            models=[*filter(None, [request.entered("model")])],
            min_memory=request.entered("min_memory") or None,
            host=request.entered("host") or None,
            duration=request.entered("duration") or None,
            evict_at_end=bool(request.entered("evict_at_end")),
            project_id=request.entered("project_id") or None,
            new_project=bool(request.entered("new_project")),
            key=once,
        )
        made = request.conductor.loans.create(request.caller, new)
        return request.url("loans", made.uuid, done="lend")

    return request.attempt(lend) or request.show(
        "lend", once=once, free=request.db.read(stock.free_cards, request.conductor.has_placement)
    )


def show(request: PageRequest) -> Response:
    return request.show(
        "loan", loan=request.conductor.loans.show(request.caller, request.path["uuid"])
    )


def recall(request: PageRequest) -> Response:
    loan = request.conductor.loans.show(request.caller, request.path["uuid"])

    def ask_back() -> str:
        ticked = [card for card in request.form.getlist("card") if isinstance(card, str)]
        if not (ticked or "count" in request.form):
            raise Invalid("Tick each card that is to come back.")
        count = _count(request) if request.entered("count") else None
        asked = Recall(cards=ticked, count=count, evict=bool(request.entered("evict")))
        request.conductor.loans.recall(request.caller, loan.uuid, asked)
        return request.url("loans", loan.uuid, done="recall")

    held = [card for card in loan.cards if card.state not in states.GONE]
    return request.act(
        ask_back, "recall", loan=loan, cards=held, one_by_one=len(held) <= MAX_TICKED
    )


def _count(request: PageRequest) -> int:
    count = request.entered("count")
    if not (count.isdecimal() and len(count) < 10 and int(count)):
        raise Invalid(f"The count of cards must be a whole number from 1, not {quoted(count)}.")
    return int(count)
