"""Migrations and stored values obey the rule of rolling upgrades, and the checks of it can fail."""

import re
from pathlib import Path

import pytest
import sqlalchemy as sa
from sqlalchemy import Column

import accelyard
from accelyard.store import tables
from accelyard.store.admin import online, revisions
from accelyard.store.admin.online import Migration
from accelyard.store.admin.schema import open_database
from accelyard.store.admin.steps import (
    AddColumn,
    AddTable,
    Drop,
    LearnValue,
    Retire,
    WriteValue,
)
from tests.support.upgrades import releases, rule, shapes, stored

RELEASES = releases.recorded()
ROLLING = [revision for revision in RELEASES if revision >= revisions.BASELINE]


def sources():
    return ((path.name, path.read_text()) for path in Path(accelyard.__file__).parent.rglob("*.py"))


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    db = open_database(f"sqlite:///{tmp_path_factory.mktemp('rule') / 'db'}")
    yield db
    db.close()


def test_every_migration_expands_or_contracts_a_release_later(migrated):
    for revision, path in revisions.files().items():
        if revision > revisions.BASELINE:
            assert list(rule.of_source(path.read_text())) == [], path.name
    history = online.migrations()
    assert list(rule.of_history(history, ROLLING)) == []
    assert migrated.read(lambda conn: list(rule.of_retired(conn, history, tables.metadata))) == []


@pytest.mark.parametrize("revision", ROLLING)
def test_what_is_stored_only_grows_and_is_read_before_it_is_written(revision):
    released, history = RELEASES[revision], online.migrations()
    dropped = tuple(f"{table[10:]}.{name or ''}" for table, name in rule.retired(history))
    documents = {k: line for k, line in released["documents"].items() if not k.startswith(dropped)}
    assert shapes.breaches(documents, stored.documents()) == []
    closed = {name: values for name, values in released["enums"].items() if name not in stored.OPEN}
    assert list(rule.of_values(closed, stored.enums(), history, sources)) == []


def test_every_json_column_is_described():
    columns = {
        f"{table.name.removeprefix('accelyard_')}.{column.name}"
        for table in tables.metadata.sorted_tables
        for column in table.c
        if isinstance(column.type, sa.JSON)
    }
    assert columns - stored.DOCUMENTS.keys() - stored.PLAIN == set()


def test_no_statement_depends_on_how_many_columns_a_table_has():
    """PostgreSQL refuses a prepared `SELECT *` once its table has a new column."""
    pattern = re.compile(r"SELECT (\w+\.)?\*|RETURNING \*|INSERT INTO \S+ (VALUES|SELECT)")
    assert [name for name, text in sources() if pattern.search(text)] == ["backups.py"]


@pytest.mark.parametrize(
    "step",
    [
        lambda: AddColumn("hosts", Column("rack", sa.Text, nullable=False)),
        lambda: AddColumn("hosts", Column("rack", sa.Text, unique=True)),
        lambda: AddColumn("hosts", Column("rack", sa.Integer, sa.ForeignKey("accelyard_hosts.id"))),
        lambda: AddColumn("hosts", Column("at", sa.Float, server_default=sa.func.random())),
        lambda: AddColumn("hosts", Column("twice", sa.Integer, sa.Computed("id * 2"))),
        lambda: AddTable("racks", Column("host", sa.Integer, sa.ForeignKey("accelyard_hosts.id"))),
    ],
)
def test_a_step_that_would_hurt_an_older_replica_cannot_be_made(step):
    with pytest.raises(ValueError, match=r"hosts\.|racks\."):
        step()


def test_a_migration_with_code_of_its_own_is_caught():
    old_style = revisions.files()["0027"].read_text()
    assert sorted(rule.of_source(old_style))[:2] == ["it has no STEPS", "it imports alembic"]
    assert list(rule.of_source("import sqlalchemy as sa\nSTEPS = [lambda: 1]")) == [
        "line 2 defines code"
    ]
    assert list(rule.of_history([Migration("0029", ["DROP TABLE x"])], ["0028"]))


@pytest.mark.parametrize("last", [Drop("hosts", "fqdn"), Drop("users"), WriteValue("Step", "new")])
def test_a_contraction_that_comes_too_soon_is_caught(last):
    history = [Migration("0029", [last.prepared_by]), Migration("0030", [last])]
    assert not list(rule.of_history(history, ["0028", "0029"]))
    for released in (["0028"], ["0028", "0030"]):
        assert list(rule.of_history(history, released))
    assert list(rule.of_history(history[1:], ["0029"]))


def test_retiring_what_the_code_cannot_do_without_is_caught(migrated):
    def said(step, metadata):
        history = [Migration("0029", [step])]
        return migrated.read(lambda conn: " ".join(rule.of_retired(conn, history, metadata)))

    assert "still in store/tables" in said(Retire("hosts", "fqdn"), tables.metadata)
    assert said(Retire("hosts", "fqdn"), sa.MetaData()) == ""
    assert "cannot be left out" in said(Retire("hosts", "name"), sa.MetaData())
    assert "constraint" in said(Retire("hosts", "root_uuid"), sa.MetaData())
    assert "from being deleted" in said(Retire("shared_reports"), sa.MetaData())


def test_a_value_that_is_written_too_soon_is_caught():
    def said(steps, code, released=("on",)):
        enums, history = {"State": {"on": "ON", "off": "OFF"}}, [Migration("0029", steps)]
        return " ".join(rule.of_values({"State": released}, enums, history, lambda: [("a", code)]))

    learn, write = LearnValue("State", "off"), WriteValue("State", "off")
    assert "needs LearnValue" in said([], "")
    assert said([learn], "x in (State.ON, State.OFF)\nmatch x:\n case State.OFF: pass") == ""
    assert "may store State.OFF" in said([learn], "update(state=State.OFF)")
    assert said([learn, write], "update(state=State.OFF)") == ""
    assert "has lost ['old']" in said([], "", released=("on", "off", "old"))
