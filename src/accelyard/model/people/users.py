"""The people on the list of users. Each is known by the name of their Unix account."""

import re
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from accelyard.model import names
from accelyard.model.errors import Invalid, quoted
from accelyard.model.notices import is_mail_address

# Directory services make accounts such as `name@example.org`.
_ACCOUNT = re.compile(r"\w[\w.@+-]{0,127}")
MAX_IMPORT = 20_000


class Role(StrEnum):
    """As in Keystone, each role has the rights of those after it."""

    ADMIN = "admin"
    MANAGER = "manager"
    MEMBER = "member"
    READER = "reader"

    @property
    def implied(self) -> frozenset[str]:
        ranks = [role.value for role in Role]
        return frozenset(ranks[ranks.index(self) :])


class User(Struct, frozen=True):
    id: int
    name: str
    project_id: str
    role: str
    full_name: str | None
    email: str | None
    created_at: datetime
    # A removed user keeps their row, so that history names them and no Unix group lets them in.
    removed_at: datetime | None


class Entry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is known of a user. In an import, whatever is left out stays as it is."""

    name: str
    project_id: str | None = None
    role: Role | None = None
    full_name: str | None = None
    email: str | None = None

    def __post_init__(self) -> None:
        if not is_account_name(self.name):
            raise Invalid(
                f"{quoted(self.name)} is not an account name: use up to 128 letters, digits, "
                "'.', '-', '_', '+' and '@', with no space."
            )
        _check_details(self)


class UserChange(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Whatever is left out stays as it is. An empty full name or address is taken away."""

    project_id: str | None = None
    role: Role | None = None
    full_name: str | None = None
    email: str | None = None
    # The project is meant as it is written, though it looks like a mistake.
    new_project: bool = False

    def __post_init__(self) -> None:
        _check_details(self)


def role_named(text: str) -> Role:
    try:
        return Role(text.strip().lower())
    except ValueError:
        raise Invalid(f"{quoted(text)} is not a role. The roles are {', '.join(Role)}.") from None


def is_account_name(text: str) -> bool:
    return _ACCOUNT.fullmatch(text) is not None


def is_email(text: str) -> bool:
    return len(text) <= names.MAX_NAME and is_mail_address(text)


def _check_details(details: Entry | UserChange) -> None:
    if details.project_id is not None:
        names.check_text(details.project_id, "A project")
        if details.project_id != details.project_id.strip():
            raise Invalid("A project's name cannot begin or end with a space.")
    if details.full_name:
        names.check_prose(details.full_name, "A full name", names.MAX_NAME)
    if details.email and not is_email(details.email):
        raise Invalid(f"{quoted(details.email)} is not a mail address.")
