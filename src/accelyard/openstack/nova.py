"""The Nova calls that we make."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field

from accelyard.config.files import Config
from accelyard.model.errors import Unavailable
from accelyard.openstack.peer import Peer, Refused

# The first microversion that knows the event `accelerator-request-bound`.
MICROVERSION = "2.82"


class Instance(NamedTuple):
    status: str
    # What Nova is doing to the VM just now.
    task: str | None = None

    @property
    def has_left_its_host(self) -> bool:
        return self.status in ("DELETED", "SHELVED_OFFLOADED") and not self.task


class _Server(Struct):
    status: str
    # If Nova does not show the task, the VM may still have one.
    task: str | None = field(default="unknown", name="OS-EXT-STS:task_state")


class _ShowReply(Struct):
    server: _Server


class _Listed(Struct):
    id: str


class _ListReply(Struct):
    servers: list[_Listed]
    # Nova gives a link only if there may be another page.
    servers_links: list[object] = []


class _EventsReply(Struct):
    events: list[object]


def bound_event(instance_uuid: str, arq_uuid: str, *, bound: bool) -> dict[str, str]:
    return {
        "name": "accelerator-request-bound",
        "server_uuid": instance_uuid,
        "tag": arq_uuid,
        "status": "completed" if bound else "failed",
    }


class Nova:
    def __init__(self, config: Config) -> None:
        self._peer = Peer(config, "nova", "compute", MICROVERSION, api_version="2.1")

    def send_events(self, events: list[dict[str, str]]) -> None:
        """Send external events to Nova.

        A 207 answer is final too. In it, 404 means that the VM is gone, and 422 that it has no host
        yet: the host that it gets will read the ARQs, which are already committed. In an unshelve
        the host may have read them before, so that read is made to wait for the binds.
        """
        self._peer.ask(_EventsReply, "POST", "/os-server-external-events", {"events": events})

    def departed(self, since: datetime) -> Iterator[list[str]]:
        """Yield, a page at a time, the VMs that were deleted or offloaded after a time in UTC."""
        for state in ("deleted=true", "status=SHELVED_OFFLOADED"):
            path = f"/servers?all_tenants=1&{state}&changes-since={since:%Y-%m-%dT%H:%M:%SZ}"
            page = self._peer.ask(_ListReply, "GET", path)
            while page.servers:
                yield [server.id for server in page.servers]
                if not page.servers_links:
                    break
                page = self._peer.ask(_ListReply, "GET", f"{path}&marker={page.servers[-1].id}")

    def instance(self, uuid: str) -> Instance:
        """Return a VM's state, which is DELETED if Nova no longer knows the VM.

        Anyone but an admin gets 404 for a live VM too, so a 404 is confirmed with a list of all
        projects' VMs.
        """
        try:
            details = self._peer.ask(_ShowReply, "GET", f"/servers/{uuid}").server
            return Instance(status=details.status, task=details.task)
        except Refused as error:
            if error.status != 404:
                raise
        if self._peer.ask(_ListReply, "GET", f"/servers?all_tenants=1&limit=1&uuid={uuid}").servers:
            raise Unavailable("Nova does not answer the user under [nova] as it would an admin.")
        return Instance(status="DELETED")
