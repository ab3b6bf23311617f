"""/api/v1/reservations"""

from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.route import Route
from accelyard.api.v1.lists import Page, Scope, paginate, window
from accelyard.model.reservations.records import NewReservation, ReservationView


class ReservationPage(Page):
    reservations: list[ReservationView]


def create(request: ApiRequest) -> Response:
    """Promise cards to a project for a time to come, or say why not and when they could be."""
    request.query()
    made = request.conductor.reservations.create(request.caller, request.json(NewReservation))
    return json_response(made, 201)


def index(request: ApiRequest) -> Response:
    """List reservations: an admin's all, anyone else's those of their project."""
    (after, limit), ended_too = window(request, Scope), request.params(Scope).all
    rows = request.conductor.reservations.page(
        request.caller, after, limit + 1, ended_too=ended_too
    )
    listed, next_url = paginate(request, rows, limit)
    return json_response(ReservationPage(reservations=listed, next=next_url))


def show(request: ApiRequest) -> Response:
    """Show a reservation, by its UUID or the start of that."""
    request.query()
    name = request.path["reservation"]
    return json_response(request.conductor.reservations.show(request.caller, name))


def delete(request: ApiRequest) -> Response:
    """Give a reservation up. Claims on its cards go on. It may be repeated."""
    request.query()
    name = request.path["reservation"]
    return json_response(request.conductor.reservations.delete(request.caller, name))


# fmt: off
ROUTES = (
    Route("GET", "/reservations", index, "accelyard:reservation:get",
          operation_id="reservations_index", query=Scope, gives=ReservationPage),
    Route("POST", "/reservations", create, "accelyard:reservation:create",
          operation_id="reservations_create",
          takes=NewReservation, gives=ReservationView, status=201),
    Route("GET", "/reservations/{reservation}", show, "accelyard:reservation:get",
          operation_id="reservations_show", gives=ReservationView),
    Route("DELETE", "/reservations/{reservation}", delete, "accelyard:reservation:delete",
          operation_id="reservations_delete", gives=ReservationView),
)
# fmt: on
