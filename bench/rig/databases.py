"""Database servers with their default, durable settings. The lab's own do not sync."""

import getpass
import os
import shutil
from pathlib import Path

import sqlalchemy as sa

from oslab import LabError, install, processes
from oslab.database import own_folder
from oslab.layout import ADDRESS, PASSWORD, PORTS, Lab

KINDS = ("mariadb", "sqlite", "postgresql")
# The product has a user of its own, so that its statements can be counted apart from Placement's.
USER = "product"


def start(lab: Lab, kind: str) -> str:
    """Returns the URL of the product's database."""
    if kind == "sqlite":
        return f"sqlite:///{lab.data / 'product.sqlite'}"
    return _postgresql(lab) if kind == "postgresql" else _mariadb(lab)


def mariadb_statements(lab: Lab) -> int:
    """How many reads and writes the product has sent so far."""
    query = (
        "SELECT SUM(select_commands + update_commands) FROM information_schema.user_statistics"
        f" WHERE user = '{USER}'"
    )
    with sa.create_engine(lab.database_url("mysql"), poolclass=sa.NullPool).connect() as conn:
        return int(conn.exec_driver_sql(query).scalar() or 0)


def _mariadb(lab: Lab) -> str:
    server = f"{ADDRESS}:{lab.port('mariadb')}"
    url = f"mysql+pymysql://{USER}:{PASSWORD}@{server}/{USER}?charset=utf8"
    if "mariadb" in processes.names(lab) and processes.pid(lab, "mariadb"):
        return url
    data, setup = lab.data / "mariadb", lab.etc / "product.sql"
    options = [*own_folder(data), f"--user={getpass.getuser()}"]
    if not data.exists():
        processes.run(lab, "mariadb-install", ["mariadb-install-db", *options, "--skip-test-db"])
    setup.write_text(
        f"CREATE DATABASE IF NOT EXISTS {USER} CHARSET utf8;\n"
        f"GRANT ALL ON {USER}.* TO {USER}@'{ADDRESS}' IDENTIFIED BY '{PASSWORD}';\n"
    )
    processes.start(lab, "mariadb", [
        install.MARIADB_SERVER, *options, f"--bind-address={ADDRESS}",
        f"--port={lab.port('mariadb')}", "--socket=mariadb.sock", f"--init-file={setup}",
        "--skip-name-resolve", "--max-connections=500", "--userstat=1",
    ])  # fmt: skip
    return _answering(lab, "mariadb", url)


def _postgresql(lab: Lab) -> str:
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    if not versions:
        raise LabError("install Debian's postgresql first")
    data, port = lab.data / "postgresql", lab.port_base + len(PORTS)
    data.mkdir(mode=0o700, exist_ok=True)
    as_user = []
    if os.geteuid() == 0:  # PostgreSQL refuses root.
        as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        for path in (data, *data.rglob("*")):
            shutil.chown(path, "nobody")
    if not any(data.iterdir()):
        setup = [f"--username={USER}", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        processes.run(lab, "initdb", [*as_user, versions[-1] / "initdb", "-D", data, *setup])
    listen = ["-h", ADDRESS, "-p", str(port), "-k", ""]
    processes.start(lab, "postgresql", [*as_user, versions[-1] / "postgres", "-D", data, *listen])
    return _answering(lab, "postgresql", f"postgresql+psycopg://{USER}@{ADDRESS}:{port}/postgres")


def _answering(lab: Lab, name: str, url: str) -> str:
    def answers() -> bool:
        try:
            sa.create_engine(url, poolclass=sa.NullPool).connect().close()
        except sa.exc.OperationalError:
            return False
        return True

    processes.wait(lab, name, answers)
    return url
