"""/api/v1/layouts and /api/v1/devices/{device}/layout"""

from msgspec import Struct
from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.v1.dry_run import writes
from accelyard.api.v1.lists import Page, paginate, window
from accelyard.conductor.layouts import listing
from accelyard.conductor.layouts.listing import LayoutQuery, LayoutView
from accelyard.model.layouts.planning import LayoutSpec


class LayoutPage(Page):
    layouts: list[LayoutView]


class NewLayout(LayoutSpec, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Exactly one of `mig`, `vgpu`, `vfs`, `compute_partition` and `whole`."""

    # If the card is held or in use, withdraw it and wait. Otherwise that is refused.
    when_idle: bool = False


class OnDemand(Struct, forbid_unknown_fields=True):
    on_demand: bool


class LayoutChange(Struct):
    layout: LayoutView
    # False if all was as asked already.
    changed: bool


def index(request: ApiRequest) -> Response:
    """List the cards that can be reshaped, each with the layout that it has and that is wanted."""
    (after, limit), query = window(request, LayoutQuery), request.params(LayoutQuery)
    rows = request.db.read(listing.page, request.caller, query, after, limit + 1)
    listed, next_url = paginate(request, rows, limit)
    return json_response(LayoutPage(layouts=listed, next=next_url))


def show(request: ApiRequest) -> Response:
    """Show a card's layout, and what the card says that it can become."""
    request.query()
    return json_response(request.db.read(listing.show, request.caller, request.path["device"]))


def reshape(request: ApiRequest) -> Response:
    """Begin to give a card a layout, which it then gets again after each reboot or reset."""
    layouts, new = writes(request).layouts, request.json(NewLayout)
    outcome = layouts.reshape(request.caller, request.path["device"], new, when_idle=new.when_idle)
    return json_response(LayoutChange(*outcome), 202)


def cancel(request: ApiRequest) -> Response:
    """Call off a reshape that has not begun, and offer the card again."""
    outcome = writes(request).layouts.cancel(request.caller, request.path["device"])
    return json_response(LayoutChange(*outcome))


def forget(request: ApiRequest) -> Response:
    """Leave a card as it is, and no longer apply a layout to it."""
    outcome = writes(request).layouts.forget(request.caller, request.path["device"])
    return json_response(LayoutChange(*outcome))


def set_on_demand(request: ApiRequest) -> Response:
    """Say whether a card is cut into MIG instances, and put together, as waiting claims need."""
    layouts, new = writes(request).layouts, request.json(OnDemand)
    outcome = layouts.set_on_demand(request.caller, request.path["device"], on=new.on_demand)
    return json_response(LayoutChange(*outcome))
