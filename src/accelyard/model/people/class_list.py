"""Find the people in a class list, whatever its columns are called."""

import re
import unicodedata
from collections import defaultdict
from enum import Enum, auto
from itertools import dropwhile
from typing import NamedTuple

from msgspec import Struct

from accelyard.model.errors import Invalid, quoted
from accelyard.model.people import sheets
from accelyard.model.people.users import Entry, Role, is_account_name, is_email

# A title, a date and the like may stand above the header.
MAX_ABOVE = 30
MAX_PROBLEMS = 10


class Column(Enum):
    ACCOUNT = auto()
    EMAIL = auto()
    FULL_NAME = auto()
    FIRST_NAME = auto()
    LAST_NAME = auto()
    PROJECT = auto()
    ROLE = auto()


# Without case, accents, spaces or punctuation. Where a file has several, the earliest here counts.
_HEADINGS = {
    Column.ACCOUNT: "unixname unixuser unixaccount unixlogin username loginname login loginid "
    "sisloginid netid account accountname benutzername anmeldename kennung identifiant "
    "nomdutilisateur usuario nombredeusuario user",
    Column.EMAIL: "email emailaddress mail mailaddress primaryemail studentemail universityemail "
    "userprincipalname emailadresse mailadresse courriel adresseemail adressedecourriel correo "
    "correoelectronico direcciondecorreo",
    Column.FULL_NAME: "fullname displayname studentname student name nom nombre",
    Column.FIRST_NAME: "firstname givenname givennames forename first vorname prenom",
    Column.LAST_NAME: "lastname surname familyname last nachname nomdefamille apellido apellidos",
    Column.PROJECT: "project projectid projectname group groupname groups group1 researchgroup "
    "labgroup team lab projekt gruppe gruppen projet groupe proyecto grupo section course class",
    Column.ROLE: "role roles rolle rol",
}
# These often head a student's number, so they name an account only if nothing else can.
_LAST_RESORT = ("userid", "uid", "name")
_HALVES = {Column.FIRST_NAME, Column.LAST_NAME}
_SHORT = ("name", "nom", "nombre")
_NOTHING = ("-", "--", "n/a", "#n/a", "null")
# Canvas adds the last two to its gradebook.
_NOT_PEOPLE = ("total", "totals", "sum", "count", "pointspossible", "studenttest")
_ROLES = {
    word: role
    for role, words in {
        Role.MANAGER: "manager teacher instructor ta teachingassistant noneditingteacher tutor pi",
        Role.MEMBER: "member student learner participant",
        Role.READER: "reader observer guest auditor",
    }.items()
    for word in words.split()
}


class ClassList(Struct, frozen=True):
    entries: list[Entry]
    # What was passed over or assumed, for the admin to read.
    notes: list[str]


class _Table(NamedTuple):
    columns: dict[Column, int]
    header: list[str]
    rows: sheets.Sheet


def read(data: bytes, project_id: str | None = None) -> ClassList:
    """Read a whole list, or name the lines that are wrong. `project_id` overrules any column."""
    tables = _tables(data, sheets.USUAL_SEPARATORS) or [
        table
        for table in _tables(data, sheets.RARE_SEPARATORS)
        if not set(sheets.USUAL_SEPARATORS).intersection("".join(table.header))
    ]
    if not tables:
        raise Invalid(
            "No column of account names or mail addresses was found. Head one `username` or "
            "`email`."
        )
    table = max(tables, key=lambda table: len(table.columns))
    notes = [_explained(table)] if table.header else []
    if sheets.is_workbook(data) and len(tables) > 1:
        raise Invalid("Several sheets of that workbook list people. Save one of them as CSV.")
    entries: dict[str, tuple[int, Entry]] = {}
    problems = []
    for line, row in table.rows:
        try:
            if not (entry := _entry(table, row, project_id, line, notes)):
                notes.append(f"Line {line} is passed over: it names no account.")
                continue
            first_line, first = entries.setdefault(entry.name, (line, entry))
            if first != entry:
                raise Invalid(f"{entry.name} is also on line {first_line}, with other details.")
        except Invalid as error:
            problems.append(f"Line {line}: {error}")
    if problems:
        more = [f"And {len(problems) - MAX_PROBLEMS} more."] if problems[MAX_PROBLEMS:] else []
        raise Invalid("\n".join(["Nothing was imported.", *problems[:MAX_PROBLEMS], *more]))
    if not entries:
        raise Invalid("The list has a header, but nobody under it.")
    return ClassList(entries=[entry for _, entry in entries.values()], notes=notes)


def _tables(data: bytes, separators: str) -> list[_Table]:
    readings = list(sheets.readings(data, separators))
    return [*filter(None, map(_under_header, readings))] or [*filter(None, map(_bare, readings))]


def _under_header(sheet: sheets.Sheet) -> _Table | None:
    """Take the row that names the most columns for the header."""
    tables = [
        _Table(columns, row, [pair for pair in sheet[number + 1 :] if pair[1] != row])
        for number, (_, row) in enumerate(sheet[:MAX_ABOVE])
        if (columns := _columns(row, sheet[number + 1 : number + MAX_ABOVE]))
    ]
    return max(tables, key=lambda table: len(table.columns), default=None)


def _columns(header: list[str], below: sheets.Sheet) -> dict[Column, int] | None:
    if any("@" in cell for cell in header):  # Such as "Email: teacher@example.org", above the list.
        return None
    keys = [_key(cell) for cell in header]
    columns = {}
    for column, headings in _HEADINGS.items():
        if heading := next((word for word in headings.split() if word in keys), None):
            columns[column] = keys.index(heading)
    # A list of our own, from `user list`, has the account under `name`.
    if "name" in keys and "fullname" in keys:
        columns.setdefault(Column.ACCOUNT, keys.index("name"))
    if columns and (found := _address_column(below)) is not None:
        columns.setdefault(Column.EMAIL, found)
    if not columns.keys() & {Column.ACCOUNT, Column.EMAIL}:
        if not (heading := next((word for word in _LAST_RESORT if word in keys), None)):
            return None
        columns[Column.ACCOUNT] = keys.index(heading)
    if columns.get(Column.FULL_NAME) == columns.get(Column.ACCOUNT):
        columns.pop(Column.FULL_NAME, None)
    # Beside a first name, "Name" and "Nom" are the last name; beside a last name, the first.
    full = columns.get(Column.FULL_NAME)
    if len(lacking := _HALVES - columns.keys()) == 1 and full is not None and keys[full] in _SHORT:
        columns[lacking.pop()] = columns.pop(Column.FULL_NAME)
    return columns


def _bare(sheet: sheets.Sheet) -> _Table | None:
    """Read a list with no header: mail addresses, or one account name on each line."""
    if all(is_email(_address(cell)) for _, row in sheet for cell in row if cell) and sheet:
        # Addresses that were copied from a mail program stand side by side.
        cells = [(line, [cell]) for line, row in sheet for cell in row if cell]
        return _Table({Column.EMAIL: 0}, [], cells)
    if all(len(row) == 1 and is_account_name(row[0]) and row[0].islower() for _, row in sheet):
        return _Table({Column.ACCOUNT: 0}, [], sheet) if sheet else None
    # Under a title or an unknown heading, every line must be an address and no more.
    listed = [*dropwhile(lambda pair: "@" not in "".join(pair[1]), sheet)]
    if listed and all(len(row) == 1 and is_email(_address(row[0])) for _, row in listed):
        return _Table({Column.EMAIL: 0}, [], sheet)
    return None


def _address_column(rows: sheets.Sheet) -> int | None:
    """Return the first column of mail addresses that differ, unlike those of a class's teachers."""
    found = defaultdict(list)
    for _, row in rows:
        for number, cell in enumerate(row):
            if is_email(_address(cell)):
                found[number].append(cell)
    own = (n for n, cells in found.items() if len(rows) / 2 <= len(cells) == len(set(cells)))
    return min(own, default=None)


def _entry(
    table: _Table, row: list[str], project_id: str | None, line: int, notes: list[str]
) -> Entry | None:
    def cell(column: Column) -> str:
        number = table.columns.get(column, len(row))
        text = row[number] if number < len(row) else ""
        return "" if text.lower() in _NOTHING else text

    account, email = cell(Column.ACCOUNT), _address(cell(Column.EMAIL))
    if "@" in account and is_email(_address(account)):  # Many sites sign in with the address.
        account, email = _address(account).partition("@")[0], email or _address(account)
    # A total or a remark under the list is alone on its line, or begins with such a word.
    filled = [text for text in row if text]
    is_alone = len(filled) == 1 and (len(table.columns) > 1 or not table.header)
    is_remark = _key(filled[0]) in _NOT_PEOPLE or (is_alone and not is_account_name(account))
    if not (account or email) or (is_remark and "@" not in email):
        return None
    if len(filled) > len(table.header) > 0:
        raise Invalid("It has more cells than the header. Put quotes around a cell with a comma.")
    role = _ROLES.get(_key(cell(Column.ROLE)).removesuffix("enrollment"))
    if cell(Column.ROLE) and not role:
        notes.append(f"Line {line}: the role {quoted(cell(Column.ROLE))} is not taken from a file.")
    halves = " ".join(filter(None, (cell(Column.FIRST_NAME), cell(Column.LAST_NAME))))
    has_halves = table.columns.keys() >= _HALVES
    if email and not is_email(email):  # It is checked before an account is made of it.
        raise Invalid(f"{quoted(email)} is not a mail address.")
    if re.fullmatch(r"\d[.,]\d+E\+\d+", account, re.IGNORECASE):
        raise Invalid(
            f"A spreadsheet has rounded the account {account}. Format the column as text."
        )
    return Entry(
        name=(account or email.partition("@")[0]).lower(),
        project_id=project_id or cell(Column.PROJECT) or None,
        role=role,
        full_name=(halves if has_halves else cell(Column.FULL_NAME) or halves) or None,
        email=email.lower() or None,
    )


def _explained(table: _Table) -> str:
    used = (
        f"{quoted(table.header[number])} as the {column.name.lower().replace('_', ' ')}"
        for column, number in table.columns.items()
        if number < len(table.header)
    )
    derived = "" if Column.ACCOUNT in table.columns else " An account is its address up to the @."
    return f"Read {', '.join(used)}.{derived}"


def _address(cell: str) -> str:
    """Return the address in `Name <address>` or in a link."""
    named = re.fullmatch(r"[^<>@]*<([^<>]+)>", cell)
    return (named[1] if named else cell).removeprefix("mailto:")


def _key(heading: str) -> str:
    """Reduce a heading to its letters and digits. A remark in brackets is left out."""
    plain = unicodedata.normalize("NFKD", re.sub(r"[(\[].*", "", heading)).casefold()
    return "".join(filter(str.isalnum, plain))
