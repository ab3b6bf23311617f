"""One card at a time, between real Nova and a real scheduler."""

from contextlib import ExitStack, contextmanager

from tests.integration.lending import users
from tests.integration.lending.fleet import MOVING
from tests.integration.lending.users import Pod
from tests.support.waiting import wait_for


@contextmanager
def one_card_left(fleet):
    """A claim has the other cards of the host whose cards change driver."""
    others = {"count": len(fleet.hosts[MOVING].addresses) - 1, "host": MOVING, "duration": "1h"}
    claim = fleet.call("POST", "/claims", others)
    try:
        yield
    finally:
        fleet.call("DELETE", f"/claims/{claim['uuid']}")


def wait_for_nova(fleet, card):
    wait_for(lambda: "_".join(card) in fleet.offered(), 120)


def test_one_card_goes_to_a_vm_to_a_pod_and_back_to_a_vm(fleet):
    flavor = users.flavor(fleet)
    with one_card_left(fleet):
        with users.vm(fleet, flavor, MOVING) as card:
            assert card
        wait_for_nova(fleet, card)

        loan, pod = fleet.lend(host=MOVING), Pod(fleet)
        wait_for(pod.node, 120)
        with pod.running() as pods_card:
            assert pods_card == card
            fleet.recall(loan)
            wait_for(lambda: fleet.loan(loan)["waiting_for"] == [f"default/{pod.name}"], 120)
            with users.vm(fleet, flavor, MOVING) as too_soon:
                assert too_soon is None
            assert not pod.is_evicted()
        fleet.wait_for_loan(loan, "ended")
        wait_for_nova(fleet, card)

        with users.vm(fleet, flavor, MOVING) as again:
            assert again == card


def test_the_checker_sees_a_card_that_is_away_and_one_with_two_users(fleet):
    """A program goes on using the card, unseen by its host, after its pod has ended."""
    flavor = users.flavor(fleet)
    with one_card_left(fleet), ExitStack() as unseen:
        loan, pod = fleet.lend(host=MOVING), Pod(fleet)
        wait_for(pod.node, 120)
        with pod.running() as card:
            away = fleet.away()
            assert f"Placement does not offer {'_'.join(card)}" in away
            assert f"{'_'.join(card)} has the driver nvidia" in away
            fleet.recall(loan)
            unseen.enter_context(fleet.checker.using(card, "the program", "nvidia"))
            fleet.checker.faults.clear()  # The pod's own program is no second user.

        wait_for_nova(fleet, card)
        with users.vm(fleet, flavor, MOVING):
            pass

    assert any("has two users" in fault for fault in fleet.checker.faults)
    assert any(
        "has the driver vfio-pci under the program" in fault for fault in fleet.checker.faults
    )
    fleet.checker.faults.clear()


def test_a_pod_that_waits_gets_a_loan_on_demand_and_the_card_then_goes_home(fleet, tmp_path):
    options = "lend_on_demand = true\nreturn_after = 10\nleast_stay = 10"
    (file := tmp_path / "on-demand.conf").write_text(f"[kubernetes_lab]\n{options}")
    fleet.server.stop()
    fleet.start_server(file)
    try:
        pod = Pod(fleet, 'device.attributes["accelyard.io"].shortModel == "h100"')
        wait_for(pod.node, 120)
        with pod.running() as card:
            (loan,) = fleet.call("GET", "/loans")["loans"]
            assert loan["on_demand"] and card == (MOVING, loan["cards"][0]["address"])
        fleet.wait_for_loan(loan, "ended")
    finally:
        fleet.server.stop()
        fleet.start_server()
