"""Make a cluster's loans one at a time, across all replicas.

Loans that are made at once could each take a part of the cards, and all be refused.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

from accelyard.model.errors import Unavailable
from accelyard.model.loans.records import Loan
from accelyard.store import leases
from accelyard.store.database import Database

# A replica that dies holds the others up for this long. A turn that lapses is still safe.
LEASE_S = 5
WAIT_S, POLL_S = 30, 0.1


@contextmanager
def taken(db: Database, loan: Loan) -> Iterator[None]:
    deadline = time.monotonic() + WAIT_S
    while not db.write(leases.take, _name(loan), loan.uuid, LEASE_S):
        if time.monotonic() > deadline:
            raise Unavailable(f"Another loan to {loan.cluster} is being made; try again.")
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
