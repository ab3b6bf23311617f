"""/api/v1/loans"""

from collections.abc import Awaitable

from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.route import Route
from accelyard.api.v1.lists import Page, Scope, paginate, window
from accelyard.conductor.loans import listing
from accelyard.model import names
from accelyard.model.loans.records import LoanView, NewLoan, Recall


class LoanQuery(Scope):
    cluster: str | None = None


class LoanPage(Page):
    loans: list[LoanView]


def create(request: ApiRequest) -> Awaitable[Response]:
    """Lend cards to a Kubernetes cluster: all that are asked for, or none."""
    request.query()
    new = request.json(NewLoan)
    return request.run_upstream(
        lambda: json_response(request.conductor.loans.create(request.caller, new), 201)
    )


def index(request: ApiRequest) -> Response:
    """List loans: an admin's all, anyone else's those of their project."""
    (after, limit), query = window(request, LoanQuery), request.params(LoanQuery)
    if query.cluster is not None:
        names.check_text(query.cluster, "A cluster's name")
    rows = request.db.read(
        listing.page, request.caller, after, limit + 1, ended_too=query.all, cluster=query.cluster
    )
    listed, next_url = paginate(request, rows, limit)
    return json_response(LoanPage(loans=listed, next=next_url))


def show(request: ApiRequest) -> Response:
    """Show a loan, by its UUID or the start of that, with the pods on each of its cards."""
    request.query()
    return json_response(request.conductor.loans.show(request.caller, request.path["loan"]))


def recall(request: ApiRequest) -> Response:
    """Ask for a loan's cards back. The answer names the pods that the recall waits for."""
    request.query()
    asked, name = request.json(Recall), request.path["loan"]
    return json_response(request.conductor.loans.recall(request.caller, name, asked), 202)


# fmt: off
ROUTES = (
    Route("GET", "/loans", index, "accelyard:loan:get",
          operation_id="loans_index", query=LoanQuery, gives=LoanPage),
    Route("POST", "/loans", create, "accelyard:loan:create",
          operation_id="loans_create", takes=NewLoan, gives=LoanView, status=201),
    Route("GET", "/loans/{loan}", show, "accelyard:loan:get",
          operation_id="loans_show", gives=LoanView),
    Route("POST", "/loans/{loan}/recall", recall, "accelyard:loan:recall",
          operation_id="loans_recall", takes=Recall, gives=LoanView, status=202),
)
# fmt: on
