"""What the limits on each caller need to know of a call to the API."""

from accelyard.api.request import ApiRequest
from accelyard.api.route import PUBLIC, Route
from accelyard.model.people import local_calls
from accelyard.web.rates import Kind, Visit

# If one of these were refused for long, a waiter would lose its place or a holder its card.
_ESSENTIAL = {
    ("POST", "/api/v1/claims/{claim}/wait"),
    ("DELETE", "/api/v1/claims/{claim}"),
    ("POST", "/api/v1/agent/work"),
    ("POST", "/api/v1/agent/work/{uuid}/progress"),
    ("POST", "/api/v1/agent/work/{uuid}/result"),
    ("GET", "/api/v1/agent/work/{uuid}/image"),
}


def new_visit(request: ApiRequest, route: Route | None) -> Visit:
    """Begin a call's visit. One that has no route needs no credentials to be told so."""
    http, context, credentials = request.http, request.context, request.credentials
    kind = Kind.PUBLIC
    if route and route.access != PUBLIC:
        kind = Kind.ESSENTIAL if (route.method, route.path) in _ESSENTIAL else Kind.ORDINARY
    return Visit(
        context.rates,
        kind,
        (credentials.token, request.headers.get(local_calls.HEADER)),
        credentials.service_token,
        lambda: context.proxies.client(http.scope["client"][0], http.headers),
    )
