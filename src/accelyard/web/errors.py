"""The errors that only HTTP has, and the one map from errors to statuses."""

from accelyard.auth.attempts import TooManyFailures
from accelyard.model import errors
from accelyard.model.errors import AccelyardError


class MethodNotAllowed(AccelyardError):
    code = "method_not_allowed"

    def __init__(self, method: str, allowed: list[str]) -> None:
        self.allow = ", ".join(allowed)
        super().__init__(f"This path takes {self.allow}, not {method}.")


class NotAcceptable(AccelyardError):
    code = "not_acceptable"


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
    TooManyFailures: 429,
    errors.TooManyCalls: 429,
    errors.Unavailable: 503,
    AccelyardError: 500,
}


def status_of(error: AccelyardError) -> int:
    """Return the HTTP status of the error's class, or else of its nearest base class."""
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
