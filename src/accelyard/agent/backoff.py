"""Retry with exponential back-off, until the agent is told to stop."""

import random
import threading
from collections.abc import Callable

from tenacity import RetryCallState, Retrying, retry_base, wait_exponential

from accelyard.model.errors import TooManyCalls


class Stopping(Exception):
    """The agent was told to stop while it waited to try again."""


def retrying(
    stop: threading.Event,
    *,
    retry: retry_base,
    first_s: float,
    max_s: float,
    jitter: float = 0,
    before_sleep: Callable[[RetryCallState], None] | None = None,
) -> Retrying:
    """Return a caller that tries without end, doubling its wait from `first_s` up to `max_s`.

    Each wait is cut by a random share of at most `jitter`, so that agents that lost their server
    together do not come back together. Setting `stop` ends a wait at once, with `Stopping`.
    No wait is shorter than the server's Retry-After.
    """

    def sleep(seconds: float) -> None:
        if stop.wait(seconds):
            raise Stopping

    doubling = wait_exponential(multiplier=first_s, max=max_s)

    def wait(state: RetryCallState) -> float:
        error = last_error(state)
        asked_s = error.retry_after_s if isinstance(error, TooManyCalls) else 0
        return asked_s + jittered(doubling(state), jitter)

    return Retrying(retry=retry, wait=wait, sleep=sleep, before_sleep=before_sleep)


def jittered(seconds: float, jitter: float) -> float:
    """Shorten a wait by a random share of at most `jitter`."""
    return seconds * random.uniform(1 - jitter, 1)


def last_error(state: RetryCallState) -> BaseException | None:
    """Return what the latest try raised, if anything."""
    return state.outcome.exception() if state.outcome else None
