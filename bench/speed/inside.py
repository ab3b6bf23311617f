"""The rows that start Accelyard again: with workers, for its profile, and for its floor."""

import json
import pickle
import sys
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import sqlalchemy as sa

from accelyard.store import tables
from accelyard.store.database import Database
from cybench.client import Client, Reply
from cybench.measure import Meter
from oslab import processes
from rig import folders, servers
from rig.timing import Figures, Timer, cost, medians, wait_until
from speed import bare, observed
from speed.cloud import Cloud

# How many operations a tape has, and a profile.
REPEATS = 200
# Later statements name these tables' rows by id.
_NUMBERED = (tables.arqs, tables.holds, tables.outbox)
_NEXT_ID = {
    "sqlite": "UPDATE sqlite_sequence SET seq = {last} WHERE name = '{table}'",
    "postgresql": "SELECT setval(pg_get_serial_sequence('{table}', 'id'), {last} + 1, false)",
    "mysql": "ALTER TABLE {table} AUTO_INCREMENT = 1",  # It takes the lowest that is free.
}

# The user who calls, the operation, and how many events it sends Nova.
Scenario = tuple[str, Callable[[Client], object], int]


class Inside:
    """Each measurement starts the server again, so these come after all the others."""

    def __init__(
        self, cloud: Cloud, url: str, timer: Timer, scenarios: dict[str, Scenario]
    ) -> None:
        self._cloud, self._lab, self._url = cloud, cloud.lab, url
        self._timer, self._scenarios = timer, scenarios
        record = json.loads((self._lab.run / "accelyard.json").read_text())
        self._program, *self._arguments = record["argv"]

    @contextmanager
    def workers(self, count: int) -> Iterator[None]:
        with self._instead(self._program, *self._arguments, f"--workers={count}"):
            servers.await_accelyard(self._lab)
            self._cloud.await_quiet()
            folders.pid_folder(self._lab)
            yield

    def profile(self) -> Figures:
        """CPU ms of each part. What the server spends outside them is HTTP's."""
        profiles = {}
        with self._observed("profile") as file:
            for name, scenario in self._scenarios.items():
                client = self._warm_client(scenario)
                before = array("d", file.read_bytes())
                services = self._repeat(client, scenario)["cpu_ms_by_server"]
                seconds = zip(observed.PARTS, before, array("d", file.read_bytes()), strict=True)
                parts = {part: (end - start) * 1000 / REPEATS for part, start, end in seconds}
                rest = services.pop("accelyard") - sum(parts.values())
                profiles[name] = {"HTTP, threads and handlers": rest, **parts, **services}
        return profiles

    def floor(self) -> Figures:
        """Record the real server's statements and answers, and time a bare one that plays them."""
        with closing(Database(self._url)) as db:
            with self._observed("record") as file:
                clients = {name: self._warm_client(each) for name, each in self._scenarios.items()}
                wait_until(lambda: not db.read(_last_ids)[tables.outbox], "the outbox to empty")
                db.write(_rewind, last_ids := db.read(_last_ids))
                tapes = {name: self._record(file, name, clients[name]) for name in clients}
            figures = {}
            for name, tape in tapes.items():
                rounds = []
                with self._playing(tape):
                    client = self._cloud.client(self._scenarios[name][0])
                    for _ in range(self._timer.rounds):
                        db.write(_rewind, last_ids)
                        rounds.append(self._repeat(client, self._scenarios[name]))
                sent = sum(len(statements) for statements, _, _ in tape) / REPEATS
                figures[name] = {**medians(rounds), "driver_calls": sent}
        return figures

    def _warm_client(self, scenario: Scenario) -> Client:
        client = self._cloud.client(scenario[0])
        self._repeat(client, scenario, 10)
        return client

    def _repeat(self, client: Client, scenario: Scenario, times: int = REPEATS) -> Figures:
        (_, operation, events), nova = scenario, self._cloud.nova
        expected, meter = nova.events() + events * times, Meter(folders.pid_folder(self._lab))
        for _ in range(times):
            operation(client)
        wait_until(lambda: nova.events() >= expected, "Nova to hear of every bind")
        return cost(meter, times)

    def _record(self, file: Path, name: str, client: Client) -> list[bare.Call]:
        with file.open("rb") as statements:
            # The first call comes after the job's last statements for whatever went before.
            self._cloud.await_quiet()
            statements.seek(0, 2)
            self._repeat(recorder := _Recorder(client, statements), self._scenarios[name])
            self._cloud.await_quiet()
            recorder.tape[-1][0].extend(_read_on(statements))
        return recorder.tape

    @contextmanager
    def _observed(self, how: str) -> Iterator[Path]:
        file = self._lab.root / how
        with self._instead(observed.__file__, how, file, *self._arguments):
            servers.await_accelyard(self._lab)
            self._cloud.await_quiet()
            yield file

    @contextmanager
    def _playing(self, tape: list[bare.Call]) -> Iterator[None]:
        lab, file = self._lab, self._lab.root / "tape"
        file.write_bytes(pickle.dumps(tape))
        ports = [str(lab.port(name)) for name in ("accelerator", "nova-api")]
        with self._instead(bare.__file__, ports[0], self._url, ports[1], file):
            processes.wait(lab, "accelyard", file.with_suffix(".ready").exists)
            file.with_suffix(".ready").unlink()
            yield

    @contextmanager
    def _instead(self, *script: str | Path) -> Iterator[None]:
        """Run a script in the server's place."""
        processes.stop(self._lab, ["accelyard"])
        processes.start(self._lab, "accelyard", [sys.executable, "-I", *script])
        yield
        processes.stop(self._lab, ["accelyard"])


class _Recorder(Client):
    """Makes a client's calls, and notes each answer with the statements that came before it."""

    def __init__(self, client: Client, statements: BinaryIO) -> None:
        self._client, self._statements = client, statements
        self._bodies: dict[bytes, bytes] = {}  # So that the tape has each only once.
        self.tape: list[bare.Call] = []

    def call(self, method: str, path: str, body: object = None) -> Reply:
        reply = self._client.call(method, path, body)
        answer = self._bodies.setdefault(reply.body, reply.body)
        self.tape.append((list(_read_on(self._statements)), reply.status, answer))
        return reply


def _read_on(file: BinaryIO) -> Iterator[bare.Statement]:
    while True:
        start = file.tell()
        try:
            yield pickle.load(file)
        except (EOFError, pickle.UnpicklingError):  # The next may be half written.
            file.seek(start)
            return


def _last_ids(conn: sa.Connection) -> dict[sa.Table, int]:
    return {table: conn.scalar(sa.select(sa.func.max(table.c.id))) or 0 for table in _NUMBERED}


def _rewind(conn: sa.Connection, last_ids: dict[sa.Table, int]) -> None:
    """Have new rows get the ids that they got when the tape was made."""
    for table, last in last_ids.items():
        conn.execute(table.delete().where(table.c.id > last))
        conn.exec_driver_sql(_NEXT_ID[conn.dialect.name].format(table=table.name, last=last))
