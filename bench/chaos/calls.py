"""The calls that clients make. Each goes to some replica, and is recorded whatever comes of it."""

import random
import time
from collections.abc import Mapping, Sequence
from typing import Any

from accelyard.model.names import provider_uuid
from chaos.hardware import CARDS, NAMES
from chaos.history import ABSENT, GONE, Action, History, HolderState, Kind, RecordedCall
from chaos.neighbours.cluster import handle_of
from chaos.stack import PROJECTS, REPLICAS, Stack
from cybench import api
from cybench.client import NO_REPLY, Client, Reply

ARQS = f"/v2{api.ARQS}"
PATHS: dict[Kind, str] = {
    "claim": "/api/v1/claims",
    "queue": "/api/v1/claims",
    "reservation": "/api/v1/reservations",
    "loan": "/api/v1/loans",
}
# Shorter than a pause, so that calls take effect after their callers have given up.
SHORT_TIMEOUT_S = 3
LONG_TIMEOUT_S = 60


def request_seen(arq: Mapping[str, Any]) -> HolderState:
    handles: tuple[str, ...] = ()
    if info := arq["attach_handle_info"]:
        address = f"{info['domain']}:{info['bus']}:{info['device']:0>2}.{info['function']}"
        handles = (f"{arq['hostname']} {address}",)
    return HolderState(arq["uuid"], arq["state"], handles, arq["instance_uuid"])


def holder_seen(kind: Kind, view: Mapping[str, Any]) -> HolderState:
    """Return a claim, a reservation or a loan in the history's terms."""
    state, cards = view["state"], view["cards"]
    if kind == "reservation":
        state = "reserved" if state in ("booked", "active") else state
        handles = [f"{card['host']} {card['address']}" for card in cards if not card["problem"]]
    elif kind == "loan":
        kept = [card for card in cards if card["state"] not in ("returned", "failed")]
        handles = [handle_of(card["host"], card["slice_name"]) for card in kept]
        if state in ("lending", "active"):
            waits = any(card["state"] == "waiting" for card in cards)
            state = "waiting" if waits else "active" if kept == cards else "partly lent"
    else:
        handles = [f"{view['host']} {card['address']}{_part(card['partition'])}" for card in cards]
    return HolderState(view["uuid"], state, tuple(handles), project=view["project_id"])


def _part(partition: Mapping[str, Any] | None) -> str:
    return f"/{partition['model']}/{partition['start']}" if partition else ""


def card_of(handle: str) -> str:
    """Return the name of the card that has a handle."""
    host, address = handle.partition("/")[0].split()
    return NAMES.get((host, address)) or f"{host}_FakeDevice"


class Calls:
    def __init__(self, stack: Stack, history: History, timeout: float) -> None:
        self.history = history
        # With no project, the caller is the admin.
        tokens: dict[str | None, str] = {project: stack.tokens[project] for project in PROJECTS}
        tokens[None] = stack.admin_token
        self._clients = {
            (replica, project): Client(
                stack.url(replica), token=token, service_token=stack.admin_token, timeout=timeout
            )
            for replica in REPLICAS
            for project, token in tokens.items()
        }
        self._avoid_until = dict.fromkeys(REPLICAS, 0.0)

    def get(self, path: str) -> Any:
        """Make a GET as the admin, without recording it."""
        return self.send(None, "GET", path).expect(200).json()

    def send(self, project: str | None, method: str, path: str, body: object = None) -> Reply:
        """Send a request to a random replica.

        As a load balancer would, avoid for a while a replica that has not answered.
        """
        now = time.monotonic()
        live = [name for name, until in self._avoid_until.items() if until < now]
        replica = random.choice(live or REPLICAS)
        reply = self._clients[replica, project].call(method, path, body)
        # Other calls may be slow because Placement is, which is no fault of the replica.
        if reply.status == NO_REPLY and (method == "GET" or path.startswith(ARQS)):
            self._avoid_until[replica] = time.monotonic() + min(1 + 4 * reply.seconds, 12)
        return reply

    def create(self, project: str, profile: str) -> tuple[str, ...]:
        call, made = self._call("create", project, "POST", ARQS, {"device_profile_name": profile})
        call.seen = tuple(map(request_seen, made["arqs"] if made else ()))
        return tuple(what.holder for what in self._record(call).seen)

    def bind(self, project: str, instance: str, targets: Mapping[str, str]) -> RecordedCall:
        """`targets` has a provider's name for each request: a card's, or a virtual function's."""
        body = {arq: api.bind_operations(_target(name), instance) for arq, name in targets.items()}
        call, _ = self._call("bind", project, "PATCH", ARQS, body, holders=targets)
        call.instance, call.cards = instance, tuple(map(_card_named, targets.values()))
        return self._record(call)

    def unbind(self, project: str, arqs: Sequence[str]) -> RecordedCall:
        body = {arq: [{"op": "remove", "path": "/hostname"}] for arq in arqs}
        return self._record(self._call("unbind", project, "PATCH", ARQS, body, holders=arqs)[0])

    def delete(
        self, project: str | None, arqs: Sequence[str], instance: str | None = None
    ) -> RecordedCall:
        """Delete ARQs by uuid, or by `instance` if they are known to be bound to that VM."""
        path = f"{ARQS}?instance={instance}" if instance else f"{ARQS}?arqs={','.join(arqs)}"
        return self._record(self._call("delete", project, "DELETE", path, holders=arqs)[0])

    def read_request(self, project: str, arq: str) -> RecordedCall:
        call, answer = self._call("read", project, "GET", f"{ARQS}/{arq}")
        if answer or call.status == 404:
            call.seen = (request_seen(answer) if answer else HolderState(arq, GONE),)
        return self._record(call)

    def read_instance(self, project: str, instance: str, arqs: Sequence[str]) -> RecordedCall:
        call, answer = self._call("read", project, "GET", f"{ARQS}?instance={instance}")
        if answer:
            seen = {arq: HolderState(arq, ABSENT) for arq in arqs}
            seen |= {arq["uuid"]: request_seen(arq) for arq in answer["arqs"]}
            call.seen = tuple(seen.values())
        return self._record(call)

    def take(self, kind: Kind, project: str, key: str, **body: object) -> RecordedCall:
        """Make a claim, a reservation or a loan. A member does, if the project has one who may."""
        by = project if project in PROJECTS and kind != "loan" else None
        body |= {"key": key} if by else {"key": key, "project_id": project, "new_project": True}
        call, view = self._call("claim", by, "POST", PATHS[kind], body)
        call.project, call.key = project, key
        return self._record_holder(call, kind, view)

    def read(self, kind: Kind, uuid: str) -> RecordedCall:
        call, view = self._call("read", None, "GET", f"{PATHS[kind]}/{uuid}")
        if call.status == 404:
            call.seen = (HolderState(uuid, GONE),)
        return self._record_holder(call, kind, view)

    def wait(self, kind: Kind, uuid: str, state: str, seconds: float) -> RecordedCall:
        """Read a claim by long polls until it has left a state, or the time is up."""
        deadline, body = time.monotonic() + seconds, dict[str, object]()
        while True:
            call, view = self._call("read", None, "POST", f"{PATHS[kind]}/{uuid}/wait", body)
            self._record_holder(call, kind, view)
            if (view and view["state"] != state) or time.monotonic() > deadline or call.refused:
                return call
            body = {"version": view["version"], "wait_s": 1} if view else {}

    def extend(self, kind: Kind, uuid: str, duration: str) -> RecordedCall:
        path = f"{PATHS[kind]}/{uuid}/extend"
        call, view = self._call("extend", None, "POST", path, {"duration": duration})
        return self._record_holder(call, kind, view)

    def end(self, kind: Kind, uuid: str) -> RecordedCall:
        """As the admin, release a claim, delete a reservation or recall a loan."""
        path = f"{PATHS[kind]}/{uuid}"
        if kind == "loan":
            call, view = self._call("recall", None, "POST", f"{path}/recall", {}, holders=[uuid])
        else:
            call, view = self._call("release", None, "DELETE", path, holders=[uuid])
        return self._record_holder(call, kind, view)

    def set_quarantine(self, card: str, *, on: bool) -> RecordedCall:
        action: Action = "quarantine" if on else "restore"
        body = {"reason": "chaos"} if on else {}
        call, _ = self._call(action, None, "POST", f"{_device_path(card)}/{action}", body)
        call.cards, call.kind = (card,), "operator"
        return self._record(call)

    def look(self, card: str) -> str:
        """Read a device, and return the reason why it is not offered, if any."""
        call, device = self._call("read", None, "GET", _device_path(card))
        call.cards, call.kind, call.note = (card,), "operator", device["state"] if device else ""
        self._record(call)
        return (device and device["reason"]) or ""

    def reshape(self, card: str, layout: str, *, when_idle: bool) -> RecordedCall:
        """`layout` is written as `Hardware.layout` does."""
        spec: dict[str, object] = {"vfs": int(layout)} if layout.isdigit() else {"whole": True}
        if "g" in layout:
            spec = {"mig": layout.split(",")}
        path = f"{_device_path(card)}/layout"
        call, _ = self._call("reshape", None, "PUT", path, {**spec, "when_idle": when_idle})
        call.cards, call.kind, call.note = (card,), "reshape", call.note or layout
        return self._record(call)

    def read_layout(self, card: str) -> str | None:
        """Return the state of a card's layout."""
        call, view = self._call("read", None, "GET", f"{_device_path(card)}/layout")
        call.cards, call.kind = (card,), "reshape"
        call.note = f"{view['state']}: {view['current_name']}" if view else ""
        self._record(call)
        return view["state"] if view else None

    def _call(
        self,
        action: Action,
        project: str | None,
        method: str,
        path: str,
        body: object = None,
        holders: Sequence[str] | Mapping[str, str] = (),
    ) -> tuple[RecordedCall, Any]:
        start = time.time()
        reply = self.send(project, method, path, body)
        call = RecordedCall(
            action=action,
            start=start,
            end=time.time(),
            status=reply.status,
            holders=tuple(holders),
            project=project,
        )
        if reply.status >= 400 and reply.status != 404:
            call.note = reply.body[:400].decode(errors="replace")
        return call, reply.json() if reply.status in (200, 201, 202) and reply.body else None

    def _record_holder(self, call: RecordedCall, kind: Kind, view: Any) -> RecordedCall:
        call.kind = kind
        if view:
            call.seen = (what := holder_seen(kind, view),)
            call.cards = tuple(map(card_of, what.handles))
        return self._record(call)

    def _record(self, call: RecordedCall) -> RecordedCall:
        self.history.add(call)
        if call.unknown or call.status == 429:
            time.sleep(0.2)  # Without a pause, an outage would flood the history.
        return call


def _card_named(provider: str) -> str:
    return provider if provider in CARDS else card_of(provider.replace("_", " "))


def _target(provider: str) -> api.Target:
    card = CARDS[_card_named(provider)]
    return api.Target(provider, card.host, provider_uuid(provider), card.resource_class, card.slots)


def _device_path(card: str) -> str:
    return f"/api/v1/devices/{CARDS[card].host}:{CARDS[card].address}"
