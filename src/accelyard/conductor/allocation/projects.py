"""Keep a typing mistake from creating a new project."""

import difflib
import re
import unicodedata

from sqlalchemy import Connection

from accelyard.model.caller import Caller
from accelyard.model.errors import Invalid, quoted
from accelyard.model.names import as_uuid
from accelyard.store import projects

# Shorter names often differ by one letter on purpose.
MIN_LETTERS = 4
_IF_NEW = "If it is a new project, say so: --new-project, or new_project in the API or a file."


def check(conn: Connection, caller: Caller, project_id: str) -> None:
    """Refuse a project that is unknown here and looks like a mistake for another."""
    if project_id == caller.project_id or projects.is_known(conn, project_id):
        return
    known = sorted({*projects.every(conn), caller.project_id})
    if meant := next((name for name in known if _is_typo(project_id, name)), None):
        raise Invalid(
            f"No project {quoted(project_id)} is known. Did you mean {quoted(meant)}? {_IF_NEW}"
        )
    from_keystone = caller.facts and as_uuid(caller.project_id)
    if from_keystone and not re.fullmatch("[0-9a-f]{32}", project_id):
        raise Invalid(
            f"{quoted(project_id)} is not the id of a Keystone project, which "
            f"`openstack project show` gives. {_IF_NEW}"
        )


def _is_typo(typed: str, known: str) -> bool:
    """Return whether two names differ only in case and punctuation, or by one letter.

    Names in a series, such as team-1 and team-2, do not count.
    """
    first, second = _letters(typed), _letters(known)
    if first == second:
        return bool(first)
    in_series = not as_uuid(known) and _stem(typed) == _stem(known)
    if in_series or max(len(first), len(second)) < MIN_LETTERS or abs(len(first) - len(second)) > 1:
        return False
    edits = difflib.SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    changed = sum(max(i2 - i1, j2 - j1) for tag, i1, i2, j1, j2 in edits if tag != "equal")
    return changed == 1 or (changed == 2 and sorted(first) == sorted(second))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def _stem(name: str) -> str:
    return _letters(re.sub(r"[0-9]+|(?<=[-_. ])[A-Za-z]$", "", name))
