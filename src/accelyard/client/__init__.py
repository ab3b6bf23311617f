"""Claim cards from Python.

    with Client().claim(count=2, model="h100") as claim:
        print(claim.host, claim.env)

The commands find the server and call it with the same code.
"""

from accelyard.model.errors import (
    AccelyardError,
    BadConfiguration,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Unauthenticated,
    Unavailable,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from accelyard.client.library import Card, Claim, Client
else:

    def __getattr__(name: str) -> object:
        """Load the library on first use, since `accelyard run` needs none of its imports."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from accelyard.client import library

        return getattr(library, name)


__all__ = [
    "AccelyardError",
    "BadConfiguration",
    "Card",
    "Claim",
    "Client",
    "Conflict",
    "Forbidden",
    "Invalid",
    "NotFound",
    "Unauthenticated",
    "Unavailable",
]
