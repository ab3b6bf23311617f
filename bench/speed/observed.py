"""Run Accelyard under observation. Usage: observed.py (record | profile) FILE ARGUMENTS...

`record` appends each statement to the file as the driver gets it. `profile` keeps there the CPU
seconds of each part of the server so far, as an array of doubles.
"""

import functools
import mmap
import pickle
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa
from psycopg.types.json import Json
from sqlalchemy.engine.default import DefaultDialect

from accelyard.cli.start import main
from accelyard.conductor.periodic import JobName
from accelyard.openstack.nova import Nova
from accelyard.store.batches.compiled import Text
from accelyard.store.batches.connection import BatchingConnection
from accelyard.store.batches.prepared import Prepared
from accelyard.store.database import Database

SQL_LAYER, POLLING = "SQLAlchemy and batches", "polling jobs' queries"
# Each part, with the methods through which it is entered.
PARTS: dict[str, list[tuple[type, str]]] = {
    "driver": [
        (BatchingConnection, "_send_together"),
        (BatchingConnection, "_send_in_turn"),
        (DefaultDialect, "do_execute"),
    ],
    SQL_LAYER: [
        *((sa.Connection, name) for name in ("execute", "scalar", "exec_driver_sql")),
        *((Prepared, name) for name in ("rows", "defer", "read_ahead")),
        (BatchingConnection, "flush"),
        (Text, "fetch"),
    ],
    "use cases": [(Database, "read"), (Database, "write")],
    "the call to Nova": [(Nova, "send_events")],
    POLLING: [],
}
# Their threads run whether or not there are calls. Nova's job has work to do for each bind.
_POLLERS = set(JobName) - {JobName.NOVA}


def _record(file: Path) -> None:
    out = file.open("ab", buffering=0)

    def plain(value: object) -> object:
        if isinstance(value, Json):
            return msgspec.json.encode(value.obj).decode()
        return str(value) if isinstance(value, str) else value

    def note(_conn: object, _cursor: object, sql: str, values: Any, *_more: object) -> None:
        if (thread := threading.current_thread().name) not in _POLLERS:
            if isinstance(values, dict):
                values = {name: plain(value) for name, value in values.items()}
            else:
                values = [plain(value) for value in values]
            out.write(pickle.dumps((thread == JobName.NOVA, sql, values)))

    sa.event.listen(sa.Engine, "before_cursor_execute", note)


def _profile(file: Path) -> None:
    """Read the thread's CPU clock at the parts' borders. A profiler would weigh on Python alone."""
    file.write_bytes(bytes(8 * len(PARTS)))
    with file.open("r+b") as opened:
        totals = memoryview(mmap.mmap(opened.fileno(), 0)).cast("d")
    inner, polling = threading.local(), list(PARTS).index(POLLING)

    def timed(method: Callable[..., object], part: int) -> Callable[..., object]:
        @functools.wraps(method)
        def call(*args: object, **kwargs: object) -> object:
            earlier, inner.seconds = getattr(inner, "seconds", 0), 0
            began = time.thread_time()
            try:
                return method(*args, **kwargs)
            finally:
                took = time.thread_time() - began
                polls = threading.current_thread().name in _POLLERS
                totals[polling if polls else part] += took - inner.seconds
                inner.seconds = earlier + took

        return call

    for part, entrances in enumerate(PARTS.values()):
        for owner, name in entrances:
            setattr(owner, name, timed(getattr(owner, name), part))


if __name__ == "__main__":
    {"record": _record, "profile": _profile}[sys.argv.pop(1)](Path(sys.argv.pop(1)))
    main()
