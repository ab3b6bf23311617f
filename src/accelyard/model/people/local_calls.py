"""The agent's local socket: where it is, which calls it takes, and how it names their user.

The agent and the server both check a call against these tables, so a host gains nothing by
skipping its own check.
"""

import os
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, unquote

import msgspec
from msgspec import Meta, Struct

from accelyard.model.errors import Invalid

SOCKET_VARIABLE = "ACCELYARD_SOCKET"
# Beside the agent's credential, this header names the Unix user that a call is from.
HEADER = "x-accelyard-unix-user"
MAX_GROUPS = 1024

NEW_CLAIM = ("POST", "/api/v1/claims")
# Each is a method, and a path as the route table spells it.
LOCAL_CALLS = (
    ("GET", "/api/v1/whoami"),
    ("POST", "/api/v1/whoami/link"),
    ("GET", "/api/v1/claims"),
    NEW_CLAIM,
    ("GET", "/api/v1/claims/{claim}"),
    ("POST", "/api/v1/claims/{claim}/extend"),
    ("POST", "/api/v1/claims/{claim}/wait"),
    ("DELETE", "/api/v1/claims/{claim}"),
    ("GET", "/api/v1/queue"),
    ("GET", "/api/v1/reservations"),
    ("POST", "/api/v1/reservations"),
    ("GET", "/api/v1/reservations/{reservation}"),
    ("DELETE", "/api/v1/reservations/{reservation}"),
    ("GET", "/api/v1/quotas"),
    ("GET", "/api/v1/allowance"),
    ("GET", "/api/v1/idle_claims"),
    ("GET", "/api/v1/unclaimed_uses"),
    ("GET", "/api/v1/capacity"),
    ("GET", "/api/v1/capacity/{name}"),
    ("GET", "/api/v1/free_cards"),
    ("GET", "/api/v1/profiles"),
    ("GET", "/api/v1/usage"),
)
# The only policy rules that such a user can pass, whatever a policy file says.
LOCAL_RULES = frozenset(
    {
        "accelyard:user:get_self",
        "accelyard:claim:get",
        "accelyard:claim:create",
        "accelyard:claim:update",
        "accelyard:claim:delete",
        "accelyard:reservation:get",
        "accelyard:reservation:create",
        "accelyard:reservation:delete",
        "accelyard:capacity:get",
        "accelyard:quota:get",
        "accelyard:hold:get_all",
        "accelyard:usage:get",
        "cyborg:device_profile:get_all",
        "cyborg:device_profile:get_one",
    }
)

_Name = Annotated[str, Meta(min_length=1, max_length=255)]


class UnixUser(Struct, frozen=True, kw_only=True):
    name: _Name
    # The names of its groups, with the primary one first.
    groups: Annotated[tuple[_Name, ...], Meta(max_length=MAX_GROUPS)] = ()

    def as_header(self) -> str:
        return quote(msgspec.json.encode(self), safe='{}[]":,@')


def unix_user_in(header: str) -> UnixUser:
    try:
        user = msgspec.json.decode(unquote(header), type=UnixUser)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"The header {HEADER} is not valid: {str(error)[:200]}") from None
    if not all(name.isprintable() for name in (user.name, *user.groups)):
        raise Invalid(f"The header {HEADER} has a name that is not printable.")
    return user


def socket_path(root: Path = Path("/")) -> Path | None:
    """Return where the agent listens and clients call. An empty variable means nowhere."""
    if (named := os.environ.get(SOCKET_VARIABLE)) is not None:
        return Path(named) if named.strip() else None
    return root / "run/accelyard/agent.sock"


def local_call(method: str, path: str) -> tuple[str, str] | None:
    """Return the row of `LOCAL_CALLS` that a request matches. The path has no query."""
    for call in LOCAL_CALLS:
        if call[0] == method and re.fullmatch(
            re.sub(r"{\w+}", r"[\\w%~-][\\w%~.-]*", call[1]), path
        ):
            return call
    return None
