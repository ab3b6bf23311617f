"""Serve the kubelet on the driver's two Unix sockets."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

from accelyard.agent.lending import messages
from accelyard.agent.lending.claims import Claims
from accelyard.agent.lending.ledger import Ledger
from accelyard.agent.lending.messages import TYPES
from accelyard.config.lending import LendingSettings
from accelyard.drivers.tools import explain
from accelyard.model.errors import AccelyardError, Unavailable
from accelyard.model.lending.protocol import DRIVER
from accelyard.model.names import printable

LOG = logging.getLogger(__name__)
MAX_CALLS = 64
MAX_MESSAGE = 1 << 20
# The kubelet gives up after 45 s, and tries again a minute later.
_MAX_WAIT_S = 30
# The kubelet forgets a card's health after 30 s.
_HEALTH_S = 10
_MAX_SOCKET_PATH = 107


class Plugin:
    def __init__(
        self, settings: LendingSettings, ledger: Ledger, claims: Claims, wake: Callable[[], None]
    ) -> None:
        self._node, self._ledger, self._claims, self._wake = settings.node, ledger, claims, wake
        self._endpoint = settings.kubelet_dir / "plugins" / DRIVER / "dra.sock"
        self._registration = settings.kubelet_dir / "plugins_registry" / f"{DRIVER}-reg.sock"
        self._servers: list[grpc.Server] = []
        self.registered = False
        # What the kubelet said against the driver.
        self.rejection: str | None = None

    def listen(self) -> None:
        """Listen, unless both sockets are already there. The kubelet then finds the driver."""
        if self._servers and self._endpoint.exists() and self._registration.exists():
            return
        self.close()
        dra = {
            "NodePrepareResources": _unary(self._prepare, "Claims"),
            "NodeUnprepareResources": _unary(self._unprepare, "Claims"),
        }
        watch: Any = grpc.unary_stream_rpc_method_handler(self._health)
        health = {"NodeWatchResources": watch}
        registration = {
            "GetInfo": _unary(self._info, "Empty"),
            "NotifyRegistrationStatus": _unary(self._notified, "RegistrationStatus"),
        }
        # The kubelet dials the first as soon as it has seen the second.
        self._serve(self._endpoint, {messages.DRA_PLUGIN: dra, messages.HEALTH: health})
        self._serve(self._registration, {messages.REGISTRATION: registration})

    def close(self) -> None:
        while self._servers:
            self._servers.pop().stop(None).wait()
        self.registered = False

    def _serve(self, path: Path, services: dict[str, dict[str, Any]]) -> None:
        if len(bytes(path)) > _MAX_SOCKET_PATH:
            raise Unavailable(f"{path} is too long for a socket.")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        server = grpc.server(
            ThreadPoolExecutor(MAX_CALLS, "kubelet"),
            [grpc.method_handlers_generic_handler(*service) for service in services.items()],
            options=[("grpc.max_receive_message_length", MAX_MESSAGE)],
            maximum_concurrent_rpcs=MAX_CALLS,
        )
        try:
            server.add_insecure_port(f"unix:{path}")
        except RuntimeError:
            raise Unavailable(f"Cannot listen on {path}.") from None
        path.chmod(0o600)
        server.start()
        self._servers.append(server)

    def _info(self, request: Any, context: grpc.ServicerContext) -> Any:
        return TYPES["PluginInfo"](
            type="DRAPlugin",
            name=DRIVER,
            endpoint=str(self._endpoint),
            supported_versions=["v1.DRAPlugin"],
        )

    def _notified(self, status: Any, context: grpc.ServicerContext) -> Any:
        self.registered = status.plugin_registered
        self.rejection = None if self.registered else printable(status.error, 500)
        if self.registered:
            LOG.info("The kubelet has registered the driver %s.", DRIVER)
        self._wake()
        return TYPES["Empty"]()

    def _prepare(self, request: Any, context: grpc.ServicerContext) -> Any:
        deadline = time.monotonic() + min(_MAX_WAIT_S, context.time_remaining() / 1.5)
        answer = TYPES["PreparedClaims"]()
        for claim in request.claims:
            result = answer.claims.add(uid=claim.uid).result
            try:
                cards = self._claims.prepare(claim.namespace, claim.name, claim.uid, deadline)
            except (AccelyardError, OSError) as error:
                result.error = explain(error)
                name = printable(f"{claim.namespace}/{claim.name}", 320)
                LOG.warning("Refused the claim %s: %s", name, result.error)
                continue
            for card in cards:
                result.devices.add(
                    request_names=[card.request],
                    pool_name=self._node,
                    device_name=card.name,
                    cdi_device_ids=[card.cdi_id],
                )
        return answer

    def _unprepare(self, request: Any, context: grpc.ServicerContext) -> Any:
        answer = TYPES["UnpreparedClaims"]()
        for claim in request.claims:
            result = answer.claims.add(uid=claim.uid).result
            result.SetInParent()
            try:
                self._claims.unprepare(claim.uid)
            except (AccelyardError, OSError) as error:
                result.error = explain(error)
        return answer

    def _health(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        ended = threading.Event()
        is_active = context.add_callback(ended.set)
        while is_active:
            answer = TYPES["Health"]()
            for entry in self._ledger.entries():
                if not entry.closed:
                    answer.devices.add(
                        device={"pool_name": self._node, "device_name": entry.name},
                        health=messages.UNHEALTHY if entry.order.fault else messages.HEALTHY,
                        last_updated_time=int(time.time()),
                    )
            yield answer.SerializeToString()
            is_active = not ended.wait(_HEALTH_S)


def _unary(handle: Callable[[Any, grpc.ServicerContext], Any], request_type: str) -> Any:
    return grpc.unary_unary_rpc_method_handler(
        handle, TYPES[request_type].FromString, lambda answer: answer.SerializeToString()
    )
