"""A new database for each test, on a server from Debian's packages or conda-forge's.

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

from accelyard.store.admin.schema import open_database
from kubelab.services import install
from oslab.database import own_folder
from tests.support.waiting import free_port, wait_for

KINDS = ("sqlite", "postgresql", "mariadb", "mysql", "pgbouncer", "mysqlclient")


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
        self._engine = sa.create_engine(
            url, isolation_level="AUTOCOMMIT", skip_autocommit_rollback=True, poolclass=sa.NullPool
        )
        self._numbers = itertools.count()
        self.url = self._engine.url

    def answers(self):
        try:
            self.run("SELECT 1")
        except sa.exc.OperationalError:
            return False
        return True

    @contextmanager
    def new_database(self, _folder, *, with_schema=False):
        name = f"test{next(self._numbers)}"
        self.run(*(self._copying(name) if with_schema else [f"CREATE DATABASE {name}"]))
        yield self._url(name)
        self.run(self.DROP.format(name))

    @cached_property
    def _template(self):
        self.run("CREATE DATABASE migrated")
        open_database(self._engine.url.set(database="migrated").render_as_string()).close()
        return "migrated"

    def _url(self, name):
        return self.url.set(database=name).render_as_string()

    def run(self, *statements):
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
    """With `pgbouncer`, its databases are PostgreSQL's, behind PgBouncer in transaction mode.

    With `mysqlclient` they are MariaDB's, through that driver.
    """
    if kind == "sqlite":
        with tempfile.TemporaryDirectory() as scratch:
            yield Sqlite(Path(scratch))
    elif kind == "pgbouncer":
        with running(postgresql) as database, running(pgbouncer, database.url.port) as pooler:
            database.url = pooler.url
            yield database
    elif kind == "mysqlclient":
        import MySQLdb  # noqa: F401  Without it the server would use PyMySQL, and test nothing new.

        with running(mariadb) as database:
            database.url = database.url.set(drivername="mysql+mysqldb")
            yield database
    else:
        with running(
            {"postgresql": postgresql, "mariadb": mariadb, "mysql": mysql}[kind]
        ) as database:
            yield database


@contextmanager
def running(start, *args):
    """Runs one of the servers below, on loopback, in a folder of its own."""
    # Not under pytest's folder: PostgreSQL refuses root, and another user cannot get in there.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (folder / "log").open("w") as log:
            process, started, stop = start(
                folder, free_port(), {"stdout": log, "stderr": log}, *args
            )
        try:
            wait_for(lambda: process.poll() is not None or started.answers(), seconds=120)
            assert process.poll() is None, (folder / "log").read_text()
            yield started
        finally:
            process.send_signal(stop)
            process.wait(60)


def _program(name, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    program = shutil.which(name, path=path)
    assert program, f"{name} is missing: install Debian's postgresql, pgbouncer and mariadb-server"
    return program


def _unprivileged(folder, how):
    if os.geteuid() != 0:
        return how
    shutil.chown(folder, "nobody")
    return {**how, "user": "nobody", "cwd": folder}


def postgresql(folder, port, how, primary_port=None):
    """With a primary, it is a hot standby of that."""
    how = _unprivileged(folder, how)
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    data = ["-D", folder / "data"]
    setup = ["initdb", "--auth=trust", "--encoding=UTF8", "--locale=C"]
    if primary_port:
        setup = ["pg_basebackup", "-R", "-c", "fast", "-h", "127.0.0.1", "-p", str(primary_port)]
    options = [*data, *setup[1:], "--username=test", "--no-sync"]
    subprocess.run([_program(setup[0], *versions), *options], check=True, **how)
    listen = ["-h", "127.0.0.1", "-p", str(port), "-k", folder, "-F"]
    process = subprocess.Popen([_program("postgres", *versions), *data, *listen], **how)
    url = f"postgresql+psycopg://test@127.0.0.1:{port}/postgres"
    return process, Postgresql(url), signal.SIGINT


def pgbouncer(folder, port, how, server_port):
    # Taking the server connections in turn, it shows at once whatever depends on a session.
    (config := folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server_port} user=test\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
    )
    program = _program("pgbouncer", "/usr/sbin")
    process = subprocess.Popen([program, config], **_unprivileged(folder, how))
    url = f"postgresql+psycopg://test@127.0.0.1:{port}/postgres"
    # It stores nothing, and the signal that stops it at once differs between its versions.
    return process, Postgresql(url), signal.SIGKILL


def _innodb(folder):
    return [
        *(*own_folder(folder / "data"), f"--user={getpass.getuser()}"),
        *("--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0"),
    ]


def _listening(folder, port):
    return ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder / 'socket'}"]


def mariadb(folder, port, how, *more):
    options = [*_innodb(folder), "--debug-no-sync"]
    subprocess.run([_program("mariadb-install-db"), *options, "--skip-test-db"], check=True, **how)
    options += [*_listening(folder, port), *(more or ["--skip-grant-tables"])]
    process = subprocess.Popen([_program("mariadbd", "/usr/sbin"), *options], **how)
    # Three-byte utf8, as in an operator's cyborg.conf.
    url = f"mysql+pymysql://test@127.0.0.1:{port}/?charset=utf8"
    return process, Mariadb(url), signal.SIGTERM


def mysql(folder, port, how):
    """MySQL 8.4, with its default SQL mode and sort buffer."""
    program = install("mysql", "mysql-server=8.4") / "mysqld"
    options = [
        *(*_innodb(folder), f"--tmpdir={folder}", "--skip-log-bin", "--performance-schema=0"),
        *("--innodb-doublewrite=0", "--innodb-flush-method=nosync"),
    ]
    subprocess.run([program, *options, "--initialize-insecure"], check=True, **how)
    process = subprocess.Popen([program, *options, *_listening(folder, port), "--mysqlx=0"], **how)
    return process, Mariadb(f"mysql+pymysql://root@127.0.0.1:{port}/?charset=utf8"), signal.SIGTERM
