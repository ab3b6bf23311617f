"""The one Nova call that we make."""

from accelyard.config.files import Config
from accelyard.openstack.peer import Peer

# The first that knows the event `accelerator-request-bound`.
MICROVERSION = "2.82"


def bound_event(instance_uuid: str, arq_uuid: str, *, bound: bool) -> dict[str, str]:
    return {
        "name": "accelerator-request-bound",
        "server_uuid": instance_uuid,
        "tag": arq_uuid,
        "status": "completed" if bound else "failed",
    }


class Nova:
    def __init__(self, config: Config) -> None:
        self._peer = Peer(config, "nova", "compute", MICROVERSION)

    def send_events(self, events: list[dict[str, str]]) -> None:
        """A 207 is final too. In it, 404 means that the server is gone, and 422 that it has no
        host yet: the host that it gets will read the ARQs, which are already committed.
        """
        self._peer.call("POST", "/os-server-external-events", {"events": events})
