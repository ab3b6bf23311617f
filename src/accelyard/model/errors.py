"""Failures that a person is meant to read. Front ends turn each kind into a status, once."""


class AccelyardError(Exception):
    """The base of our errors.

    The message is one plain sentence that names the cause. The `code` never changes.
    """

    code = "error"


class Invalid(AccelyardError, ValueError):
    """Bad input. It is also a ValueError, so that msgspec adds the path of the field at fault."""

    code = "invalid"


class BadConfiguration(AccelyardError):
    code = "bad_configuration"


class Unauthenticated(AccelyardError):
    code = "unauthenticated"


class Forbidden(AccelyardError):
    code = "forbidden"


class NotFound(AccelyardError):
    code = "not_found"


class Conflict(AccelyardError):
    code = "conflict"


class CredentialRetired(Conflict):
    """An agent offered a credential that an admin has reset. It should make a new one."""

    code = "credential_retired"


class CardsDiffer(Conflict):
    """An agent that would take an imported host has not listed all of that host's cards."""

    code = "cards_differ"


class Unavailable(AccelyardError):
    """The database or a peer cannot be reached. The same call may work later."""

    code = "unavailable"


class Overloaded(Unavailable):
    """Nothing was done, so the call may be repeated."""

    code = "overloaded"


class TooManyCalls(Unavailable):
    """The caller is over their rate. Nothing was done, so the call may be repeated."""

    code = "too_many_calls"

    def __init__(self, message: str, retry_after_s: int = 1) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


def seconds_to_wait(retry_after: str) -> int:
    """Read the header Retry-After. A proxy's may be missing, a date, or far too long."""
    text = retry_after.strip()
    return min(max(int(text), 1), 300) if text.isdecimal() and len(text) < 10 else 1


def quoted(text: object) -> str:
    """Return a user's value as it may appear in a message or a log: escaped, and short."""
    shown = repr(text)
    return shown if len(shown) <= 80 else f"{shown[:76]}...{shown[-1]}"
