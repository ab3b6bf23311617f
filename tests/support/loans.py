"""Hosts that lend, on which the test plays the DRA driver's part."""

from msgspec.structs import replace

from accelyard.model.lending.protocol import CardStatus, ClaimPod, Lending, PodClaim, Step
from accelyard.simulation.machine import T4
from tests.support.hardware import address

LOANS = "/api/v1/loans"


class Driver:
    """It says only what the test makes it say. Cards go by their bus."""

    def __init__(self, host, cluster):
        self.host = host
        self.lending = Lending(cluster=cluster, node=host.name, registered=True)
        self.orders, self.cards = {}, {}
        host.agent._lender = self

    def status(self):
        return self.lending and replace(self.lending, cards=tuple(self.cards.values()))

    def follow(self, orders):
        self.orders = {int(order.address[5:7], 16): order for order in orders or ()}

    def hear(self):
        self.host.report()
        return self.orders

    def say(self, step, *buses, pod=None, failure=None, **more):
        """With no bus, it says so of every card that it has an order for."""
        orders, claims = self.hear(), ()
        if pod:
            namespace, name = pod.split("/")
            pods = (ClaimPod(name=name, uid=f"pod-{name}"),)
            claim = {"uid": f"claim-{name}", "name": f"{name}-gpu", "namespace": namespace}
            claims = (PodClaim(**claim, pods=pods, prepared=True),)
        for bus in buses or orders:
            known = orders.get(bus) or self.cards[bus]
            same = {n: getattr(known, n) for n in ("uuid", "loan_uuid", "address", "handle_key")}
            self.cards[bus] = CardStatus(
                **same, step=Step(step), claims=claims, failure=failure, **more
            )
        self.host.report()


def lending_host(cloud, name="a", gpus=2, cluster="research", groups=(), card=T4, config=""):
    """Each of `groups` has the buses of cards that share an IOMMU group."""
    host = cloud.add_host(name, config=config)
    for bus in range(1, gpus + 1):
        shared = [{"iommu_group": str(group[0])} for group in groups if bus in group]
        host.machine.plug(address(bus), card, **(shared[0] if shared else {}))
    driver = Driver(host, cluster)
    host.report()
    cloud.settle()
    return driver


def lend(cloud, count=1, cluster="research", by=None, **more):
    return (by or cloud.admin).call("POST", LOANS, {"cluster": cluster, "count": count, **more})


def recall(cloud, loan, **body):
    return cloud.admin.call("POST", f"{LOANS}/{loan['uuid']}/recall", body)


def recalled(cloud, loan, **body):
    response = recall(cloud, loan, **body)
    assert response.status_code == 202, response.text
    return response.json()


def shown(cloud, loan):
    return cloud.admin.get(f"{LOANS}/{loan['uuid'][:8]}")


def states(cloud, loan):
    """Each card's state, by its host and bus, such as `a1`."""
    cards = shown(cloud, loan)["cards"]
    return {f"{card['host']}{int(card['address'][5:7], 16)}": card["state"] for card in cards}
