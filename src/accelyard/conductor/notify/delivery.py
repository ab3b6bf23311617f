"""Turn one receiver's notices into messages, and send each at least once."""

import logging
import random
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection

from accelyard.model.errors import AccelyardError
from accelyard.model.notices import Digest, Message, MessageState, Recipient
from accelyard.notifiers.receiver import NotDelivered, Preview, Receiver
from accelyard.store.database import Database, utcnow
from accelyard.store.notify import messages, notices

LOG = logging.getLogger(__name__)

BATCH = 20
MAX_LISTED = 1000
# How many quiet periods a notice waits at most, while others keep coming.
MAX_PERIODS = 5
ATTEMPT_S = 45
# No other replica tries a message for this long, which is also its wait after a crash.
RESERVED = timedelta(seconds=ATTEMPT_S + 15)
FIRST_DELAY = timedelta(seconds=5)
MAX_DELAY = timedelta(minutes=15)
MAX_RETRY_AFTER = timedelta(hours=1)
# These take about a day.
MAX_ATTEMPTS = 100


@dataclass(frozen=True, kw_only=True)
class Pace:
    """How long notices wait for others to join them."""

    quiet_period: timedelta
    digest_interval: timedelta


class Attempt:
    """One try at sending, in a thread that can be left behind.

    A socket's timeout does not end an answer that trickles in, or a name that does not resolve.
    """

    def __init__(self, receiver: Receiver, uuid: str, recipient: Recipient, digest: Digest) -> None:
        self._outcome: Future[NotDelivered | None] = Future()

        def send() -> None:
            try:
                receiver.send(uuid, recipient, digest)
            except NotDelivered as error:
                self._outcome.set_result(error)
            except AccelyardError as error:
                self._outcome.set_result(NotDelivered(str(error)))
            except Exception as error:  # A library's own text may show the URL.
                self._outcome.set_result(NotDelivered(f"Sending failed: {type(error).__name__}."))
            else:
                self._outcome.set_result(None)

        threading.Thread(target=send, name=f"send:{receiver.name}", daemon=True).start()

    def failure(self, seconds: float = ATTEMPT_S) -> NotDelivered | None:
        """Wait for the attempt to end. Return None if the message has arrived."""
        try:
            return self._outcome.result(seconds)
        except TimeoutError:
            return NotDelivered(f"It did not answer in {ATTEMPT_S} seconds.")


def success_of(receiver: Receiver) -> MessageState:
    return MessageState.SIMULATED if isinstance(receiver, Preview) else MessageState.SENT


class Delivery:
    """The job of one receiver. Each has its own, so one that is dead delays no other."""

    def __init__(self, db: Database, receiver: Receiver, pace: Pace) -> None:
        self._db = db
        self._receiver = receiver
        self._pace = pace

    def step(self, force: bool) -> bool:
        """Make and send the messages that are due, and return whether there may be more."""
        ready = self._db.read(self._ready, force)
        for recipient in ready:
            self._db.write(self._make_message, recipient, self._receiver.wants(recipient))
        due = self._db.read(messages.due, self._receiver.name, _horizon(force), BATCH)
        # After a failure, new notices are looked for before more of the old messages are tried.
        return all(self._send(message_id, force) for message_id in due) and len(due) == BATCH

    def _ready(self, conn: Connection, force: bool) -> list[Recipient]:
        """Return the recipients whose notices have waited long enough."""
        name, now, quiet = self._receiver.name, utcnow(), self._pace.quiet_period
        waiting = notices.waiting(conn, name)
        if force or not waiting:
            return list(waiting)
        resting = messages.made_since(conn, name, now - self._pace.digest_interval)
        # A receiver that comes back after a day gets a few digests, and not one for each minute.
        resting |= messages.made_since(conn, name, now - MAX_DELAY, unsent_only=True)
        return [
            recipient
            for recipient, (oldest, newest) in waiting.items()
            if recipient not in resting
            # A clock that was ahead must not keep a notice waiting.
            and (now - newest >= quiet or abs(now - oldest) >= MAX_PERIODS * quiet)
        ]

    def _make_message(self, conn: Connection, recipient: Recipient, wanted: bool) -> None:
        digest = notices.take(conn, self._receiver.name, recipient, MAX_LISTED)
        if digest.notices and wanted:
            messages.add(conn, self._receiver.name, recipient, digest, utcnow())

    def _send(self, message_id: int, force: bool) -> bool:
        """Try a message once. Return False if it is to be tried again."""
        until = utcnow() + RESERVED
        message = self._db.write(messages.begin_attempt, message_id, _horizon(force), until)
        if message is None:
            return True
        name = self._receiver.name
        error = Attempt(self._receiver, message.uuid, message.recipient, message.digest).failure()
        if error is None:
            self._db.write(messages.finish, message, success_of(self._receiver), None, utcnow())
        elif error.final or message.attempts >= MAX_ATTEMPTS:
            LOG.error("Giving up on notification %s to %s. %s", message.uuid, name, error)
            self._db.write(messages.finish, message, MessageState.FAILED, str(error), utcnow())
        else:
            if str(error) != message.error:
                LOG.warning("Notification %s to %s will be retried. %s", message.uuid, name, error)
            self._db.write(
                messages.postpone, message, str(error), utcnow() + _delay(message, error)
            )
            return False
        return True


def _horizon(force: bool) -> datetime:
    """Return the time up to which messages are due. A forced step waits for none."""
    return utcnow() + (2 * MAX_RETRY_AFTER if force else timedelta())


def _delay(message: Message, error: NotDelivered) -> timedelta:
    doubled: timedelta = FIRST_DELAY * 2 ** min(message.attempts - 1, 10)
    asked = min(timedelta(seconds=error.retry_after), MAX_RETRY_AFTER)
    return max(min(doubled, MAX_DELAY) * random.uniform(0.9, 1.1), asked)
