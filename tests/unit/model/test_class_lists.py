"""A class list reads the same however it was saved."""

import csv
import io
import zipfile
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelyard.model.errors import Invalid
from accelyard.model.people import class_list, sheets
from accelyard.model.people.users import Entry, Role

PEOPLE = [
    Entry(name="s01", full_name="Élève Un", email="s01@example.org", project_id="vision"),
    Entry(name="s02", full_name="Student, Second", email="s02@example.org", project_id="lab 2"),
]
HEADINGS = {
    "name": ["Username", "login ID", "SIS Login ID", "user_name", "Account (Unix)"],
    "full_name": ["Full name", "Student", "Display Name"],
    "email": ["E-mail", "Email address", "E-Mail-Adresse", "Where to write"],
    "project_id": ["Group", "PROJECT", " Team "],
}


def workbook(*pages):
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    for rows in pages:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def accounts(text):
    return [entry.name for entry in class_list.read(text.encode()).entries]


@settings(max_examples=60)
@given(
    fields=st.permutations(list(HEADINGS)),
    headings=st.fixed_dictionaries({k: st.sampled_from(v) for k, v in HEADINGS.items()}),
    above=st.lists(st.sampled_from([[], ["Class list, by name"], ["Email", "office@example.org"]])),
    below=st.lists(
        st.sampled_from([[], ["", "", "", ""], ["Total", "2"], ["Printed on Monday"]]), max_size=2
    ),
    separator=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_list_reads_the_same_in_any_dialect(
    fields, headings, above, below, separator, newline, encoding, quoting
):
    people = [[getattr(person, field) for field in fields] for person in PEOPLE]
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=separator, lineterminator=newline, quoting=quoting)
    writer.writerows([*above[:5], [headings[field] for field in fields], *people, *below])

    assert class_list.read(text.getvalue().encode(encoding)).entries == PEOPLE


@pytest.mark.parametrize(
    "text",
    [
        "s01\ns02\n",
        "S01@Example.org\n\ns02@example.org",
        "Spring term\ns01@example.org\ns02@example.org",
        "First Student <s01@example.org>; Second Student <s02@example.org>",
        "sep=^\nusername^role\ns01^\ns02^",
        "username project\ns01 vision\ns02 vision",
        "Username , First name , Role\ns01 , First , Student\ns02 , Second , TA",
        "login\ns01@example.org\ns02\nlogin\ns02",
        "User ID,Email\n1001,s01@example.org\n1002,s02@example.org",
        "name,full_name,email,project_id\ns01,,other@example.org,a\ns02,,,a",
        "Student,ID,SIS Login ID,Section\n    Points Possible,,,\n"
        '"Student, First",1,s01,A\n"Student, Second",2,s02,A\n"Student, Test",3,0f3a9c,A',
    ],
)
def test_the_accounts_are_found(text):
    assert accounts(text) == ["s01", "s02"]


def test_a_workbook_is_read_from_the_sheet_that_lists_people():
    rows = [["Spring"], [], ["Vorname", "Name", "Kennung", "Rolle"], ["A", "B", 1001, "Teacher"]]

    assert class_list.read(workbook([["Notes"]], rows), "vision").entries == [
        Entry(name="1001", full_name="A B", role=Role.MANAGER, project_id="vision")
    ]
    with pytest.raises(Invalid, match="Several sheets"):
        class_list.read(workbook(rows, rows))


def test_a_file_makes_no_admin():
    found = class_list.read(b"username,role\ns01,Admin")

    assert found.entries == [Entry(name="s01")]
    assert "Line 2: the role 'Admin' is not taken" in found.notes[-1]


def zipped(size):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("content.xml", bytes(size))
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "No column of account names"),
        (b"First name,Last name\nFirst,Student", "No column of account names"),
        (b"Name\nFirst Student", "Line 2: 'first student' is not an account name"),
        (b"username,email\n", "nobody under it"),
        (b"email\ns01@a.example\ns01@b.example", "Line 3: s01 is also on line 2"),
        (b"username,email\ns01,s01(at)example.org", "Line 2: .* is not a mail address"),
        (b"name,username\nStudent, First,s01", "Line 2: It has more cells than the header"),
        (b"username\n1.2E+11", "has rounded the account"),
        (b'username,name\ns01,"First\ns02,Second', "Line 2: a quotation mark"),
        (b"\xd0\xcf\x11\xe0\0\0", "Save it as CSV"),
        pytest.param(zipped(10), "workbook cannot be read", id="other zip"),
        pytest.param(zipped(sheets.MAX_UNPACKED + 1), "may unpack to at most", id="zip bomb"),
        pytest.param(b"s\n" * (sheets.MAX_ROWS + 1), "at most 20000 rows", id="long"),
    ],
)
def test_a_list_that_cannot_be_trusted_is_refused_with_the_cause(data, cause):
    with pytest.raises(Invalid, match=cause):
        class_list.read(data)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*'",;\t\n\r @<>=é', "email", "name", "role", "s01", "a.org"])))
def test_any_text_is_read_or_refused(parts):
    with suppress(Invalid):
        assert accounts("".join(parts))
