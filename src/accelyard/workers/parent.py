"""Fork the workers, replace those that end, and stop them all. The parent does nothing else.

The first worker starts alone, so whatever a first run sets up is done once, and a mistake in the
configuration is met once.
"""

import gc
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from accelyard.model.errors import AccelyardError
from accelyard.workers.messages import Inbox

LOG = logging.getLogger(__name__)
FIRST_PAUSE_S = 0.25
MAX_PAUSE_S = 15
# A worker that has lasted this long is replaced after the shortest pause.
STEADY_S = 60
# Only the first worker runs the background jobs, so the server does not go on for long without it.
MAX_FAILED_STARTS = 8
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True)
class Worker:
    """A worker, as it sees itself."""

    number: int
    # Of all the workers, by their numbers.
    inboxes: Sequence[Inbox]
    is_replacement: bool
    parent: Connection

    @property
    def is_first(self) -> bool:
        return self.number == 0

    def wait_for_others(self) -> bool:
        """Say that this worker has started. Return True once all have, or False if none will."""
        logging.disable(logging.NOTSET)
        with suppress(EOFError, ConnectionError):
            self.parent.send(None)
            return bool(self.parent.recv())
        return False


@dataclass
class _Child:
    """A worker, as the parent sees it."""

    process: BaseProcess
    pipe: Connection
    forked_at: float
    has_started: bool = False
    error: str | None = None


class Parent:
    def __init__(self, count: int, work: Callable[[Worker], None]) -> None:
        """Each worker calls `work`, which must return soon after SIGTERM."""
        self._count = count
        self._work = work
        self._inboxes = [Inbox() for _ in range(count)]
        self._children: dict[int, _Child] = {}
        # When each worker that has ended is to be replaced, and its latest pause.
        self._due = {0: 0.0}
        self._pauses: dict[int, float] = {}
        self._failed_starts = 0
        self._is_up = False
        # Only the parent keeps the writing end, so workers see it close however the parent ends.
        self._parent_gone, self._parent_lives = multiprocessing.Pipe(duplex=False)

    def run(self) -> None:
        """Run the workers until SIGINT or SIGTERM. If they cannot start, raise the first cause."""
        stopping, stop = multiprocessing.Pipe(duplex=False)
        for each in _STOP_SIGNALS:
            signal.signal(each, lambda *_: stop.send(None))
        gc.freeze()  # A collection would write to the pages that the workers share, and copy them.
        try:
            while not self._wait(stopping):
                for number, child in list(self._children.items()):
                    self._attend(number, child)
                for number, due in list(self._due.items()):
                    if due <= time.monotonic():
                        self._fork(number)
        finally:
            for child in self._children.values():
                child.process.terminate()
                child.pipe.close()
            for child in self._children.values():
                child.process.join()

    def _wait(self, stopping: Connection) -> bool:
        """Wait until there is something to do, and return whether that is to stop."""
        children = self._children.values()
        pipes = [child.pipe for child in children if not child.pipe.closed]
        seconds = max(min(self._due.values()) - time.monotonic(), 0) if self._due else None
        wait([stopping, *pipes, *(child.process.sentinel for child in children)], seconds)
        return stopping.poll()

    def _attend(self, number: int, child: _Child) -> None:
        has_ended = not child.process.is_alive()
        while not child.pipe.closed and child.pipe.poll():
            try:
                child.error = child.pipe.recv()
            except (EOFError, ConnectionError):
                child.pipe.close()
            else:
                if child.error is None:
                    self._note_start(number, child)
        if has_ended:
            self._note_end(number, child)

    def _note_start(self, number: int, child: _Child) -> None:
        child.has_started = True
        started = [each for each in self._children.values() if each.has_started]
        if number == 0:
            self._failed_starts = 0
        if self._is_up:
            LOG.info("Worker %d runs again, as process %s.", number + 1, child.process.pid)
            _let_serve(child)
        elif len(started) == self._count:
            self._is_up = True
            pids = ", ".join(str(each.process.pid) for each in started)
            LOG.info("The workers are the processes %s.", pids)
            for each in started:
                _let_serve(each)
        elif number == 0:
            self._due = dict.fromkeys(range(1, self._count), 0.0)

    def _note_end(self, number: int, child: _Child) -> None:
        del self._children[number]
        child.pipe.close()
        code = child.process.exitcode or 0
        child.process.close()
        how = f"was ended by signal {-code}" if code < 0 else f"ended with the exit code {code}"
        ending = f"Worker {number + 1} {how}."
        self._failed_starts += number == 0 and not child.has_started
        # One that stops itself, as when the schema has become too new, speaks for them all.
        has_given_up = child.has_started and child.error
        if has_given_up or not self._is_up or self._failed_starts == MAX_FAILED_STARTS:
            raise AccelyardError(child.error or ending)
        now = time.monotonic()
        last_pause = self._pauses.get(number, 0) if now < child.forked_at + STEADY_S else 0
        pause = self._pauses[number] = min(max(2 * last_pause, FIRST_PAUSE_S), MAX_PAUSE_S)
        self._due[number] = now + pause
        LOG.error("%s It is replaced in %g s. %s", ending, pause, child.error or "")

    def _fork(self, number: int) -> None:
        del self._due[number]
        pipe, its_end = multiprocessing.Pipe()
        worker = Worker(number, self._inboxes, self._is_up, its_end)
        process = multiprocessing.get_context("fork").Process(target=self._be, args=(worker,))
        self._children[number] = _Child(process, pipe, time.monotonic())
        # Until the worker has its own handlers, a signal for it would run the parent's.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            process.start()
        except OSError as error:
            del self._children[number]
            raise AccelyardError(f"Cannot start worker {number + 1}: {error.strerror}.") from None
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            its_end.close()

    def _be(self, worker: Worker) -> None:
        """Run in the new process."""
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        for pipe in (self._parent_lives, *(child.pipe for child in self._children.values())):
            pipe.close()
        threading.Thread(target=self._end_with_parent, name="parent", daemon=True).start()
        if not worker.is_first:  # The first has given the same warnings about the configuration.
            logging.disable(logging.WARNING)
        try:
            self._work(worker)
        except AccelyardError as error:
            with suppress(ConnectionError):
                worker.parent.send(str(error))
            raise SystemExit(1) from None

    def _end_with_parent(self) -> None:
        wait([self._parent_gone])
        os.kill(os.getpid(), signal.SIGTERM)


def _let_serve(child: _Child) -> None:
    with suppress(OSError):  # It has just ended, which is noticed next.
        child.pipe.send(True)
