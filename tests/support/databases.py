"""A new database for each test, on a server that is started from Debian's packages.

It is empty, or a copy of one that the migrations made: running them costs more than most tests.
"""

import getpass
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

from accelyard.store.schema import open_database
from oslab.database import own_folder
from tests.support.waiting import free_port, wait_for

KINDS = ("sqlite", "postgresql", "mariadb")


class Sqlite:
    def __init__(self, scratch):
        self._scratch = scratch

    @contextmanager
    def new_database(self, folder, *, with_schema=False):
        if with_schema:
            shutil.copy(self._template, folder / "test.sqlite")
        yield f"sqlite:///{folder / 'test.sqlite'}"

    @cached_property
    def _template(self):
        path = self._scratch / "template.sqlite"
        open_database(f"sqlite:///{path}").close()
        return path


class Server:
    """No database is used twice, so a thread that outlives its test cannot disturb the next."""

    DROP = "DROP DATABASE {}"

    def __init__(self, url):
        self._engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        self._numbers = itertools.count()

    def answers(self):
        try:
            self._run("SELECT 1")
        except sa.exc.OperationalError:
            return False
        return True

    @contextmanager
    def new_database(self, _folder, *, with_schema=False):
        name = f"test{next(self._numbers)}"
        self._run(*(self._copying(name) if with_schema else [f"CREATE DATABASE {name}"]))
        yield self._url(name)
        self._run(self.DROP.format(name))

    @cached_property
    def _template(self):
        self._run("CREATE DATABASE migrated")
        open_database(self._url("migrated")).close()
        return "migrated"

    def _url(self, name):
        return self._engine.url.set(database=name).render_as_string()

    def _run(self, *statements):
        with self._engine.connect() as conn:
            for statement in statements:
                conn.exec_driver_sql(statement)


class Postgresql(Server):
    DROP = "DROP DATABASE {} WITH (FORCE)"

    def _copying(self, name):
        return [f"CREATE DATABASE {name} TEMPLATE {self._template}"]


class Mariadb(Server):
    def _copying(self, name):
        return [f"CREATE DATABASE {name}", f"USE {name}", "SET foreign_key_checks = 0", *self._dump]

    @cached_property
    def _dump(self):
        """MariaDB has no templates, and its `CREATE TABLE ... LIKE` leaves foreign keys out."""
        statements = []
        with self._engine.connect() as conn:
            for table in sa.inspect(conn).get_table_names(self._template):
                source = f"{self._template}.{table}"
                statements.append(conn.exec_driver_sql(f"SHOW CREATE TABLE {source}").one()[1])
                if conn.exec_driver_sql(f"SELECT 1 FROM {source}").first():
                    statements.append(f"INSERT INTO {table} SELECT * FROM {source}")
        return statements


@contextmanager
def server(kind):
    # Not under pytest's folder: PostgreSQL refuses root, and another user cannot get in there.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if kind == "sqlite":
            yield Sqlite(folder)
            return
        start = _postgresql if kind == "postgresql" else _mariadb
        with (folder / "log").open("w") as log:
            process, found, stop = start(folder, free_port(), {"stdout": log, "stderr": log})
        try:
            wait_for(lambda: process.poll() is not None or found.answers(), seconds=60)
            assert process.poll() is None, (folder / "log").read_text()
            yield found
        finally:
            process.send_signal(stop)
            process.wait(60)


def _program(name, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    found = shutil.which(name, path=path)
    assert found, f"{name} is missing: install Debian's postgresql and mariadb-server"
    return found


def _postgresql(folder, port, how):
    if os.geteuid() == 0:
        shutil.chown(folder, "nobody")
        how = {**how, "user": "nobody", "cwd": folder}
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    data = ["-D", folder / "data"]
    setup = ["--username=test", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"]
    subprocess.run([_program("initdb", *versions), *data, *setup], check=True, **how)
    listen = ["-h", "127.0.0.1", "-p", str(port), "-k", folder, "-F"]
    process = subprocess.Popen([_program("postgres", *versions), *data, *listen], **how)
    url = f"postgresql+psycopg://test@127.0.0.1:{port}/postgres"
    return process, Postgresql(url), signal.SIGINT


def _mariadb(folder, port, how):
    options = [
        *(*own_folder(folder / "data"), f"--user={getpass.getuser()}"),
        *("--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0", "--debug-no-sync"),
    ]
    subprocess.run([_program("mariadb-install-db"), *options, "--skip-test-db"], check=True, **how)
    listen = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder / 'socket'}"]
    program = _program("mariadbd", "/usr/sbin")
    process = subprocess.Popen([program, *options, *listen, "--skip-grant-tables"], **how)
    # Three-byte utf8, as in an operator's cyborg.conf.
    url = f"mysql+pymysql://test@127.0.0.1:{port}/?charset=utf8"
    return process, Mariadb(url), signal.SIGTERM
