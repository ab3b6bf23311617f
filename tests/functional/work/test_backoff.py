"""The agent's loops try again with growing, jittered waits, and stop when told to."""

import logging
import threading

import pytest

from accelyard.agent.loop import keep_reporting
from accelyard.agent.worker import Worker, keep_polling
from accelyard.model.errors import TooManyCalls, Unavailable


class Stop(threading.Event):
    """Notes each wait in place of waiting, and is set after so many."""

    def __init__(self, after):
        super().__init__()
        self.waits, self._after = [], after

    def wait(self, timeout=None):
        self.waits.append(timeout)
        if len(self.waits) == self._after:
            self.set()
        return self.is_set()


def outcomes(*planned):
    """Return a function that gives or raises each of these in turn."""
    remaining = iter(planned)

    def call(*_):
        if isinstance(outcome := next(remaining), Exception):
            raise outcome
        return outcome

    return call


def assert_jittered(waits, longest, least_share):
    shares = [wait / limit for wait, limit in zip(waits, longest, strict=True)]
    assert all(least_share <= share <= 1 for share in shares), waits
    assert len(set(shares)) > 1


def test_reports_back_off_and_start_afresh_after_a_success(caplog):
    caplog.set_level(logging.INFO, "accelyard.agent.loop")
    away, stop = Unavailable("away"), Stop(after=9)

    keep_reporting(outcomes(*[away] * 5, ValueError("odd"), False, True, away), 60, stop)

    assert_jittered(stop.waits, [1, 2, 4, 8, 15, 15, 60, 3, 1], 0.8)
    said = [record.message.split()[-1] for record in caplog.records]
    assert said == ["away", "odd", "Reported.", "Reported.", "away"]


def test_no_wait_is_longer_than_the_report_interval():
    stop = Stop(after=4)
    keep_reporting(outcomes(*[Unavailable("away")] * 3, True), 2, stop)
    assert_jittered(stop.waits, [1, 2, 2, 2], 0.8)


@pytest.mark.parametrize("failure", [Unavailable("away"), OSError("odd"), []], ids=repr)
def test_polls_back_off_after_a_failure_or_an_empty_answer_at_once(cloud, failure):
    host, stop = cloud.add_host(gpus=1), Stop(after=6)
    worker = Worker(host.discovery, host.link, host.agent.report, host.folder, stop)
    keep_polling(worker, outcomes(*[failure] * 6), stop)
    assert_jittered(stop.waits, [0.5, 1, 2, 4, 5, 5], 0.5)


def test_the_wait_after_too_many_calls_is_at_least_what_the_server_asked_for():
    stop = Stop(after=1)
    keep_reporting(outcomes(TooManyCalls("slow down", 20)), 2, stop)
    assert 20 < stop.waits[0] <= 21
