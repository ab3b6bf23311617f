"""Deliver the outbox to Nova, at least once."""

import logging
import math
import time
from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.model.errors import Unavailable
from accelyard.model.events import Action
from accelyard.openstack.nova import Nova
from accelyard.openstack.peer import Refused
from accelyard.store import events, outbox
from accelyard.store.database import Database, utcnow
from accelyard.store.outbox import OutboxMessage

LOG = logging.getLogger(__name__)
BATCH = 50
# Messages that were sent are deleted when there are this many, or after this long.
DELETE_TOGETHER = 8
DELETE_EVERY_S = 0.4
MAX_DELAY_S = 15
# Nova waits five minutes by default. After a day no build can still be listening.
GIVE_UP_AFTER = timedelta(days=1)


class Deliverer:
    """Sends the outbox's messages, and then deletes them.

    Deleting costs a durable commit, so in a burst of binds several messages share one. A crash
    before it only makes Nova hear of those binds twice.
    """

    def __init__(self, db: Database, nova: Nova) -> None:
        self._db = db
        self._nova = nova
        # Sent, and not yet deleted. An id alone would not do: a restored database reuses them.
        self._sent: list[OutboxMessage] = []
        self._deleted_at = -math.inf

    def step(self, force: bool) -> bool:
        """Send the messages that are due, and return whether there may be more.

        New messages are sent together. One that has failed is sent alone, so that it blocks no
        other.
        """
        due = self._db.read(outbox.due, datetime.max if force else utcnow(), BATCH)
        messages = [message for message in due if message not in self._sent]
        self._sent = [message for message in due if message in self._sent]
        waited = time.monotonic() - self._deleted_at > DELETE_EVERY_S
        try:
            return self._send_some(messages) or len(due) == BATCH
        finally:
            if force or waited or len(self._sent) >= DELETE_TOGETHER:
                self._delete_sent()

    def close(self) -> None:
        if self._sent:
            due = self._db.read(outbox.due, datetime.max, BATCH)
            self._sent = [message for message in due if message in self._sent]
            self._delete_sent()

    def _send_some(self, messages: list[OutboxMessage]) -> bool:
        if new := [message for message in messages if not message.attempts]:
            if _send(self._db, self._nova, new):
                self._sent += new
            return len(new) < len(messages)
        for message in messages:
            if not _send(self._db, self._nova, [message]):
                break  # Look for new messages before trying more of the old.
            self._db.write(outbox.remove, [message.id])
        return bool(messages)

    def _delete_sent(self) -> None:
        if self._sent:
            self._db.write(outbox.remove, [message.id for message in self._sent])
            self._sent, self._deleted_at = [], time.monotonic()


def is_being_unshelved(nova: Nova | None, instance_uuid: str) -> bool:
    """Return whether Nova shows the instance as shelved.

    Such an instance has no host while Nova waits for its binds, so no event can reach it.
    """
    try:
        return nova is not None and nova.instance(instance_uuid).status == "SHELVED_OFFLOADED"
    except (Refused, Unavailable):
        return False


def _send(db: Database, nova: Nova, messages: list[OutboxMessage]) -> bool:
    ids = [message.id for message in messages]
    try:
        nova.send_events([event for message in messages for event in message.events])
    except (Refused, Unavailable) as error:
        first = messages[0]
        if first.attempts and utcnow() - first.created_at > GIVE_UP_AFTER:
            instance_uuid = first.events[0]["server_uuid"]
            LOG.error("Giving up on the bind events of VM %s. %s", instance_uuid, error)
            db.write(_abandon, first, instance_uuid, str(error))
            return False
        delay = min(2 ** min(first.attempts, 10), MAX_DELAY_S)
        db.write(outbox.postpone, ids, utcnow() + timedelta(seconds=delay))
        if isinstance(error, Unavailable):
            raise
        if first.attempts < 2:
            LOG.warning("Bind events will be sent again. %s", error)
        return False
    return True


def _abandon(conn: Connection, message: OutboxMessage, instance_uuid: str, reason: str) -> None:
    outbox.remove(conn, [message.id])
    events.record(conn, None, Action.EVENT_ABANDON, instance_uuid, reason)
