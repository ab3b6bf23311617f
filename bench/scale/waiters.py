"""A queue that never moves: a few hosts are full of claims, and more claims wait for them."""

from cybench.client import UnexpectedReply
from rig import hardware
from scale.fleet import BOUND_PER_HOST, PROJECTS, Deployment

HOSTS = 10
WAITERS = 100


def fill(deployment: Deployment) -> None:
    admin = deployment.admin("/api/v1")
    for number in range(HOSTS):
        labels = {"set": {"pool": "batch"}}
        admin.call("POST", f"/hosts/{hardware.host_name(number)}/labels", labels).expect(200)
    for number in range(HOSTS + WAITERS):
        claim = {
            "count": hardware.CARDS - BOUND_PER_HOST if number < HOSTS else 1 + number % 4,
            "selector": "pool=batch",
            "duration": f"{4 + number % 7}h",
            "project_id": PROJECTS[number % len(PROJECTS)],
            "queue": True,
        }
        admin.call("POST", "/claims", claim).expect(201, 202)
    require_waiting(deployment)


def require_waiting(deployment: Deployment) -> None:
    if (waiting := deployment.admin("/api/v1").get("/queue")["total"]) != WAITERS:
        raise UnexpectedReply(f"{waiting} claims wait, not {WAITERS}")
