"""The exit codes of the commands that are a server's clients."""

from accelyard.model.errors import (
    AccelyardError,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Unauthenticated,
    Unavailable,
)

_CODES = {Invalid: 2, NotFound: 3, Unauthenticated: 4, Forbidden: 4, Conflict: 5, Unavailable: 6}


def code_for(error: AccelyardError) -> int:
    return _CODES.get(type(error), 1)
