"""Claims that wait in the demo's queue. Each is tied to a full host, so none keeps a free card."""

from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.demo import scenario
from accelyard.model.allocation.claims import ClaimState
from accelyard.model.allocation.needs import Need
from accelyard.model.names import new_uuid
from accelyard.store import claims
from accelyard.store.queue import waiters

_HOST = "demo-batch-1"
# Each one's project, its count of cards, the hours that it asks for and those that it has waited.
_WAITERS = (("speech", 1, 12, 5), ("vision", 1, 4, 2), ("ranking", 2, 24, 0.5))


def seed(conn: Connection, now: datetime) -> None:
    for project, count, hours, waited in _WAITERS:
        need = Need(count=count, models=("a100",), host=_HOST)
        claims.add(
            conn,
            uuid=(uuid := new_uuid()),
            state=ClaimState.QUEUED,
            project_id=project,
            user_id=scenario.PEOPLE[project][0],
            profile_name=need.summary,
            need=need,
            asked_host=_HOST,
            created_at=now - timedelta(hours=waited),
            duration_s=hours * 3600,
            release_on_expiry=True,
        )
        claim = claims.get(conn, uuid)
        assert claim
        waiters.add(conn, claim, {}, attended=False)
