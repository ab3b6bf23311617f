"""/api/v1/usage, /api/v1/events and /api/v1/holds"""

from starlette.responses import Response

from accelyard.api.call import Call, json_response
from accelyard.api.v1.lists import Scope, page, window
from accelyard.conductor import past
from accelyard.conductor.past import EventQuery, UsageQuery


def usage(call: Call) -> Response:
    """Add up device-hours. Anyone but an admin gets their own project's."""
    return json_response(call.db.read(past.usage, call.caller, call.params(UsageQuery)))


def events(call: Call) -> Response:
    """List who did what and why, the newest first."""
    before, limit = window(call, EventQuery)
    found = call.db.read(past.events, call.caller, call.params(EventQuery), before, limit + 1)
    return page(call, "events", found, limit)


def holds(call: Call) -> Response:
    """List what servers, claims and pods hold. Anyone but an admin gets their own project's."""
    (before, limit), scope = window(call, Scope), call.params(Scope)
    found = call.db.read(past.holds, call.caller, before, limit + 1, ended_too=scope.all)
    return page(call, "holds", found, limit)
