"""Tell the database that this server runs, so that no upgrade contracts the schema under it."""

import os
import socket
from collections.abc import Callable

from accelyard.conductor.periodic import Job, JobName
from accelyard.model.names import new_uuid
from accelyard.model.upgrades.versions import SEEN_EVERY_S, Replica, own_version
from accelyard.store.admin import replicas, revisions
from accelyard.store.database import Database, utcnow


class Presence:
    """This process's row among the replicas."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._replica = Replica(
            uuid=new_uuid(),
            host_name=socket.gethostname()[:255],
            pid=os.getpid(),
            version=own_version(),
            revision=revisions.newest(),
            started_at=utcnow(),
            seen_at=utcnow(),
        )
        self._outdated: replicas.Outdated | None = None
        # Ends the serving. A replica that was frozen may wake to a schema that it must not use.
        self.stop_serving: Callable[[], None] = lambda: None

    def announce(self) -> None:
        """Record that this server runs. Raise Outdated, and stop serving, if it may not."""
        try:
            self._db.write(replicas.note_running, self._replica)
        except replicas.Outdated as error:
            self._outdated = error
            self.stop_serving()
            raise

    def raise_if_outdated(self) -> None:
        if self._outdated:
            raise self._outdated

    @property
    def job(self) -> Job:
        return Job(
            name=JobName.REPLICA,
            step=lambda _: self.announce(),
            interval=SEEN_EVERY_S,
            every_replica=True,
            close=lambda: self._db.write(replicas.note_stopped, self._replica.uuid),
        )
