"""The benchmark: how soon a pod that waits can use a new loan. It prints, and sets no limit."""

import statistics
from time import monotonic, sleep

import pytest

from tests.integration.lending.fleet import MOVING, STAYING
from tests.integration.lending.users import Pod
from tests.support import dra_objects
from tests.support.waiting import wait_for

LOANS = 5


@pytest.mark.parametrize("host", [STAYING, MOVING])
def test_how_soon_a_loan_is_usable(fleet, host):
    took = {"answered": [], "published": [], "prepared": []}
    for _ in range(LOANS):
        pod = Pod(fleet)
        sleep(1)  # The scheduler finds no card for it.
        began = monotonic()
        loan = fleet.lend(host=host)
        took["answered"].append(monotonic() - began)
        wait_for(lambda: dra_objects.slices(fleet.api), 120)
        took["published"].append(monotonic() - began)
        wait_for(pod.node, 120)
        with pod.running() as card:
            took["prepared"].append(monotonic() - began)
            assert card == (host, loan["cards"][0]["address"])
        fleet.recall(loan)
        fleet.wait_for_loan(loan, "ended")
    for step, times in took.items():
        print(
            f"{host} {step}: median {statistics.median(times):.2f} s, most {max(times):.2f} s",
            flush=True,
        )
