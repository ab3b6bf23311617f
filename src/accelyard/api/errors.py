"""Errors become statuses here, and nowhere else."""

import json
from http import HTTPStatus

from accelyard.model import errors
from accelyard.model.errors import AccelyardError


class NoSuchRoute(errors.NotFound):
    pass


class MethodNotAllowed(AccelyardError):
    code = "method_not_allowed"

    def __init__(self, method: str, allowed: list[str]) -> None:
        self.allow = ", ".join(allowed)
        super().__init__(f"This path takes {self.allow}, not {method}.")


class NotAcceptable(AccelyardError):
    code = "not_acceptable"


class BadVersion(NotAcceptable):
    pass


class TooLarge(AccelyardError):
    code = "too_large"


class UnsupportedMediaType(AccelyardError):
    code = "unsupported_media_type"


class Unresolved(AccelyardError):
    code = "unresolved"


_STATUSES: dict[type, int] = {
    errors.Invalid: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    MethodNotAllowed: 405,
    NotAcceptable: 406,
    errors.Conflict: 409,
    TooLarge: 413,
    UnsupportedMediaType: 415,
    Unresolved: 423,
    errors.Unavailable: 503,
    AccelyardError: 500,
}


def status_of(error: AccelyardError) -> int:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def v1_body(error: AccelyardError) -> object:
    return {"error": {"code": error.code, "message": str(error)}}


def v2_body(error: AccelyardError) -> object:
    """Cyborg's three shapes. Clients dig `faultstring` out of JSON that is inside a string."""
    status = HTTPStatus(status_of(error))
    heading = {"code": status.value, "title": status.phrase}
    if status == 401:
        return {"error": {**heading, "message": str(error)}}
    if isinstance(error, NoSuchRoute | MethodNotAllowed | BadVersion):
        return {"error_message": json.dumps({**heading, "description": str(error)})}
    side = "Server" if status >= 500 else "Client"
    fault = {"faultcode": side, "faultstring": str(error), "debuginfo": None}
    return {"error_message": json.dumps(fault)}
