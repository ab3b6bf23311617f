"""Take the server's orders, carry each out in a thread, and see that its result arrives."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import assert_never

from msgspec.structs import replace
from tenacity import RetryCallState, TryAgain, retry_if_exception_type

from accelyard.agent import backoff, reshaping
from accelyard.agent.attempt import Attempt, Cancelled, WorkContext, WorkLink
from accelyard.agent.cleaning import clean
from accelyard.agent.discovery import Discovery
from accelyard.agent.health.recovery import recover
from accelyard.agent.image_cache import ImageCache
from accelyard.agent.journal import Journal
from accelyard.agent.programming import begun_write, program
from accelyard.drivers.tools import explain
from accelyard.model.errors import AccelyardError, NotFound, Unavailable, quoted
from accelyard.model.programs import WATCH
from accelyard.model.upgrades.versions import own_version
from accelyard.model.work import (
    CHECK,
    MAX_ATTEMPTS,
    MAX_WAIT_S,
    Order,
    OrderHeader,
    Poll,
    Result,
    WorkKind,
)

LOG = logging.getLogger(__name__)
MAX_RETRY_S = 5
JITTER = 0.5


class Worker:
    def __init__(
        self,
        discovery: Discovery,
        link: WorkLink,
        report: Callable[[Sequence[str]], object],
        state_dir: Path,
        stop: threading.Event,
    ) -> None:
        folder, settings = state_dir / f"work-{discovery.context.host.lower()}", discovery.work
        self._context = WorkContext(
            discovery=discovery,
            link=link,
            journal=Journal(folder / "journal"),
            images=ImageCache(
                folder / "images", max_image_size=settings.max_image_size, size=settings.cache_size
            ),
            stop=stop,
        )
        self._report = report
        self._threads: dict[str, threading.Thread] = {}
        self._is_first_poll = True

    def known(self) -> list[str]:
        """Return the UUIDs of the orders that are still being carried out."""
        self._threads = {
            uuid: thread for uuid, thread in self._threads.items() if thread.is_alive()
        }
        return list(self._threads)

    def take(self, orders: Iterable[OrderHeader]) -> None:
        """Start the new orders. After a restart the server gives all unfinished ones again."""
        new = [order for order in orders if order.uuid not in self._threads]
        del new[MAX_ATTEMPTS - len(self._threads) :]
        if checks := [order.uuid for order in new if order.kind in (CHECK, WATCH)]:
            self._start(checks, partial(self._check, checks))
        for order in new:
            if order.kind not in (CHECK, WATCH):
                self._start([order.uuid], partial(self._carry_out_or_refuse, order))
        if self._is_first_poll:
            self._is_first_poll = False
            self._context.journal.keep_only(list(self._threads))

    def _start(self, uuids: list[str], task: Callable[[], None]) -> None:
        def run() -> None:
            with suppress(backoff.Stopping):
                task()

        thread = threading.Thread(target=run, name="work", daemon=True)
        self._threads |= dict.fromkeys(uuids, thread)
        thread.start()

    def _check(self, checks: list[str]) -> None:
        """Answer the checks with one fresh report.

        The report is retried here, because a long poll that is waiting would not repeat the checks.
        """
        failures = retry_if_exception_type((AccelyardError, OSError))
        until_reported = backoff.retrying(
            self._context.stop, retry=failures, first_s=1, max_s=1, jitter=JITTER
        )
        until_reported(self._report, checks)

    def _carry_out_or_refuse(self, order: OrderHeader) -> None:
        kind = WorkKind.known(order.kind)
        if journalled_kind := self._context.journal.unknown_kind(order.uuid):
            self._refuse(order.uuid, journalled_kind, begun=True)
        elif kind and isinstance(order, Order):
            self._carry_out(Attempt(self._context, order, kind))
        else:
            self._refuse(order.uuid, order.kind, begun=order.started)

    def _refuse(self, uuid: str, kind: str, *, begun: bool) -> None:
        """Fail work of an unknown kind, without touching the device or the journal."""
        reason = f"the host's agent, version {own_version()}, cannot do {quoted(kind)} work"
        LOG.warning("Refused the work %s: %s.", uuid, reason)
        result = Result(failure=reason, region="unknown" if begun else "untouched")
        with suppress(NotFound):
            self._context.retry(lambda: self._context.link.finish(uuid, result))

    def _carry_out(self, attempt: Attempt) -> None:
        journal, uuid = self._context.journal, attempt.order.uuid
        with suppress(Cancelled, NotFound):
            result = journal.entry(uuid).result or _perform(attempt)
            # A full disk must not keep the result from the server.
            with suppress(AccelyardError, OSError):
                journal.amend(uuid, kind=attempt.kind, result=result)
            self._context.retry(lambda: self._deliver(attempt, result))
        if not self._context.stop.is_set():
            journal.drop(uuid)

    def _deliver(self, attempt: Attempt, result: Result) -> None:
        """Send a report and then the result, so that Placement has the new traits by then."""
        reported = False
        try:
            self._report(())
            reported = True
        except AccelyardError as error:
            # The result puts a reshaped card on offer, as the server last saw it.
            if attempt.kind is WorkKind.RESHAPE and isinstance(error, Unavailable):
                raise
        self._context.link.finish(attempt.order.uuid, result)
        if not reported:
            with suppress(AccelyardError):
                self._report(())


def _perform(attempt: Attempt) -> Result:
    """Do the work. Any failure becomes its result."""
    order = attempt.order
    LOG.info("Asked to %s %s (%s).", order.kind, order.address, order.uuid)
    try:
        match attempt.kind:
            case WorkKind.PROGRAM:
                result = program(attempt)
            case WorkKind.CLEAN:
                result = clean(attempt)
            case WorkKind.RESET:
                result = recover(attempt, reset=True)
            case WorkKind.DIAGNOSE:
                result = recover(attempt, reset=False)
            case WorkKind.RESHAPE:
                result = reshaping.reshape(attempt)
            case _:
                assert_never(attempt.kind)
    except (Cancelled, backoff.Stopping):
        raise
    except Exception as error:
        if not isinstance(error, AccelyardError | OSError):
            LOG.exception("Work on %s failed unexpectedly.", order.address)
        # If a write may have begun, the region is unknown: nothing has read the card since.
        may_have_written = attempt.kind.writes_image and begun_write(attempt)
        is_unknown = may_have_written or reshaping.has_begun(attempt)
        result = Result(failure=explain(error), region="unknown" if is_unknown else "untouched")
    if result.failure:
        LOG.warning("Could not %s %s: %s", order.kind, order.address, result.failure)
    else:
        LOG.info("Work on %s is done.", order.address)
    return replace(result, log=attempt.log)


def keep_polling(
    worker: Worker, poll: Callable[[Poll], list[OrderHeader]], stop: threading.Event
) -> None:
    """Hand the server's orders to the worker. A poll waits at the server until there is work."""

    def poll_once() -> None:
        began = time.monotonic()
        worker.take(orders := poll(Poll(known=worker.known(), wait_s=MAX_WAIT_S)))
        if not orders and time.monotonic() - began <= 1:  # The server is stopping.
            raise TryAgain

    until_answered = backoff.retrying(
        stop,
        retry=retry_if_exception_type(Exception),
        first_s=0.5,
        max_s=MAX_RETRY_S,
        jitter=JITTER,
        before_sleep=_log_failed_poll,
    )
    with suppress(backoff.Stopping):
        while not stop.is_set():
            until_answered(poll_once)


def _log_failed_poll(state: RetryCallState) -> None:
    """Log only what is unexpected. The periodic report already tells of an outage."""
    error = backoff.last_error(state)
    if isinstance(error, AccelyardError | TryAgain):
        LOG.debug("The poll will be tried again. %s", error)
    else:
        LOG.warning("%s", error, exc_info=error)
