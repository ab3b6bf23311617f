"""A stand-in for the kubelet, which speaks real gRPC to the agent's DRA driver."""

import json
import shutil
import tempfile
from pathlib import Path

import grpc

from accelyard.agent.lending.messages import DRA_PLUGIN, HEALTH, REGISTRATION, TYPES
from tests.support.waiting import wait_for


class Refusal(Exception):
    """The driver has answered, with an error for the claim."""


class Kubelet:
    """A claim is a ResourceClaim, as JSON. A driver that is away raises `grpc.RpcError`."""

    def __init__(self):
        # A socket's path must be shorter than a test's own folder allows.
        self.folder = Path(tempfile.mkdtemp(prefix="kubelet-"))
        self.cdi_folder = self.folder / "cdi"
        self._endpoint = None

    def options(self):
        """For the agent's `[lending]`."""
        return f"kubelet_dir = {self.folder}\ncdi_dir = {self.cdi_folder}\n"

    def close(self):
        shutil.rmtree(self.folder)

    def register(self, error=""):
        """Waits for the driver's socket, and returns what the driver says of itself."""

        def info():
            for socket in self.folder.glob("plugins_registry/*.sock"):
                try:
                    answer = _call(socket, REGISTRATION, "GetInfo", TYPES["Empty"](), "PluginInfo")
                    return socket, answer
                except grpc.RpcError:
                    pass
            return None

        socket, plugin = wait_for(info, 120)
        self._endpoint = plugin.endpoint
        status = TYPES["RegistrationStatus"](plugin_registered=not error, error=error)
        _call(socket, REGISTRATION, "NotifyRegistrationStatus", status, "Empty")
        return plugin

    def prepare(self, claim, seconds=45):
        """Returns the claim's devices, or raises Refusal."""
        return list(self._ask("NodePrepareResources", "PreparedClaims", claim, seconds).devices)

    def unprepare(self, claim):
        self._ask("NodeUnprepareResources", "UnpreparedClaims", claim, 45)

    def health(self):
        """Whether each device is healthy, by its name."""
        with grpc.insecure_channel(f"unix:{self._endpoint}") as channel:
            watch = channel.unary_stream(f"/{HEALTH}/NodeWatchResources")
            first = TYPES["Health"].FromString(next(watch(b"", timeout=45)))
        return {each.device.device_name: each.health == 1 for each in first.devices}

    def edits(self, devices):
        """What a runtime would give a container for these devices: a list under each CDI key."""
        known = {
            f"{file['kind']}={device['name']}": (file["containerEdits"], device["containerEdits"])
            for file in (json.loads(path.read_text()) for path in self.cdi_folder.glob("*.json"))
            for device in file["devices"]
        }
        merged = {}
        for device in devices:
            for edits in (part for name in device.cdi_device_ids for part in known[name]):
                for key, values in edits.items():
                    merged.setdefault(key, []).extend(values)
        return merged

    def nodes(self, devices):
        return {node["path"] for node in self.edits(devices).get("deviceNodes", ())}

    def _ask(self, method, answer_type, claim, seconds):
        named = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
        request = TYPES["Claims"](claims=[named])
        (answer,) = _call(self._endpoint, DRA_PLUGIN, method, request, answer_type, seconds).claims
        assert answer.uid == named["uid"]
        if answer.result.error:
            raise Refusal(answer.result.error)
        return answer.result


def _call(socket, service, method, request, answer_type, seconds=45):
    # A shared connection would remember that an earlier agent's socket did not answer.
    own = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(f"unix:{socket}", own) as channel:
        call = channel.unary_unary(f"/{service}/{method}")
        return TYPES[answer_type].FromString(call(request.SerializeToString(), timeout=seconds))
