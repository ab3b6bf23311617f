"""Make a cluster's loans one at a time, across all replicas.

Loans that are made at once could each take a part of the cards, and all be refused.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

from accelyard.model.errors import Overloaded, Unavailable
from accelyard.model.loans.records import Loan
from accelyard.store import leases
from accelyard.store.database import Database

# A replica that dies holds the others up for this long. A turn that lapses is still safe.
LEASE_S = 5
# A caller that waits holds a thread, and may long have gone when its turn comes.
WAIT_S, POLL_S = 15, 0.1
_BUSY = "Other loans are being made; try again."


@contextmanager
def in_replica(lock: threading.Lock) -> Iterator[float]:
    """Wait for the replica's own loans without polling. Yield when to stop waiting for others'."""
    deadline = time.monotonic() + WAIT_S
    if not lock.acquire(timeout=WAIT_S):
        raise Overloaded(_BUSY)
    try:
        yield deadline
    finally:
        lock.release()


@contextmanager
def taken(db: Database, loan: Loan, deadline: float) -> Iterator[None]:
    while not db.write(leases.take, _name(loan), loan.uuid, LEASE_S):
        if time.monotonic() > deadline:
            raise Overloaded(_BUSY)
        time.sleep(POLL_S)
    try:
        yield
    finally:
        with suppress(Unavailable):
            db.write(leases.give_up, _name(loan), loan.uuid)


def renew(conn: Connection, loan: Loan) -> None:
    leases.renew(conn, _name(loan), loan.uuid, LEASE_S)


def _name(loan: Loan) -> str:
    return f"making a loan to {loan.cluster}"[:255]
