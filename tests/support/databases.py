"""An empty database for each test, on a server that is started from Debian's packages."""

import getpass
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from tests.support.waiting import free_port, wait_for

KINDS = ("sqlite", "postgresql", "mariadb")


class Sqlite:
    @contextmanager
    def new_database(self, folder):
        yield f"sqlite:///{folder / 'test.sqlite'}"


class Server:
    def __init__(self, url, drop):
        self._engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        self._drop = drop
        self._numbers = itertools.count()

    def answers(self):
        try:
            self._run("SELECT 1")
        except sa.exc.OperationalError:
            return False
        return True

    @contextmanager
    def new_database(self, _folder):
        name = f"test{next(self._numbers)}"
        self._run(f"CREATE DATABASE {name}")
        yield self._engine.url.set(database=name).render_as_string()
        self._run(self._drop.format(name))

    def _run(self, sql):
        with self._engine.connect() as conn:
            conn.exec_driver_sql(sql)


@contextmanager
def server(kind):
    if kind == "sqlite":
        yield Sqlite()
        return
    # Not under pytest's folder: PostgreSQL refuses root, and another user cannot get in there.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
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
    return process, Server(url, "DROP DATABASE {} WITH (FORCE)"), signal.SIGINT


def _mariadb(folder, port, how):
    options = [
        *("--no-defaults", f"--datadir={folder / 'data'}", f"--user={getpass.getuser()}"),
        *("--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0", "--debug-no-sync"),
    ]
    subprocess.run([_program("mariadb-install-db"), *options, "--skip-test-db"], check=True, **how)
    listen = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder / 'socket'}"]
    program = _program("mariadbd", "/usr/sbin")
    process = subprocess.Popen([program, *options, *listen, "--skip-grant-tables"], **how)
    # Three-byte utf8, as in an operator's cyborg.conf.
    url = f"mysql+pymysql://test@127.0.0.1:{port}/?charset=utf8"
    return process, Server(url, "DROP DATABASE {}"), signal.SIGTERM
