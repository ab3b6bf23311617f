"""Clients that bind, claim, read and delete, each on one replica, and note what they are told."""

import random
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from cybench import api
from cybench.client import Client, Reply
from failover.record import Call, Holder, Record
from oslab import LabError

ARQS = f"/v2{api.ARQS}"
CLAIMS = "/api/v1/claims"
PROFILE = "card"
# Each client holds this many while it goes on, so that there are holders across a failover.
KEPT = 4
GIVE_UP_S = 180


class Tenant:
    def __init__(
        self, record: Record, replica: int, client: Client, targets: Sequence[api.Target], seed: int
    ) -> None:
        self._record = record
        self._replica = replica
        self._client = client
        self._targets = targets
        self._rng = random.Random(seed)

    def run(self, stop: threading.Event) -> None:
        """Work until stopped, and then give everything back."""
        kept: deque[Holder] = deque()
        while not stop.is_set():
            if holder := self._claim() if self._rng.random() < 0.25 else self._bind():
                self._record.holders.append(holder)
                self._read(holder)
                kept.append(holder)
            if len(kept) > KEPT:
                self._give_back(kept.popleft())
        for holder in kept:
            self._give_back(holder)

    def _bind(self) -> Holder | None:
        _, reply = self._call("create", "POST", ARQS, {"device_profile_name": PROFILE})
        if reply.status != 201:
            return None
        uuid = reply.json()["arqs"][0]["uuid"]
        operations = api.bind_operations(self._rng.choice(self._targets), api.new_uuid())
        call, _ = self._call("bind", "PATCH", ARQS, {uuid: operations})
        return Holder(uuid, is_claim=False, taking=call, vanished=call.status == 404)

    def _claim(self) -> Holder | None:
        body = {"profile": PROFILE, "key": api.new_uuid()}
        call, reply = self._until_answered("claim", "POST", CLAIMS, body)
        if reply.status not in (200, 201):
            return None
        holder = Holder(reply.json()["uuid"], is_claim=True, taking=call)
        self._note(holder, reply.json())
        return holder

    def _read(self, holder: Holder) -> None:
        _, reply = self._until_answered("read", "GET", _path(holder))
        if reply.expect(200, 404).status == 404:
            holder.vanished = True
        else:
            self._note(holder, reply.json())

    def _note(self, holder: Holder, shown: Any) -> None:
        handle = None
        if shown["state"] == "active":
            handle = f"{shown['host']} {shown['cards'][0]['address']}"
        elif shown["state"] == "Bound":
            info = shown["attach_handle_info"]
            address = f"{info['domain']}:{info['bus']}:{info['device']:0>2}.{info['function']}"
            handle = f"{shown['hostname']} {address}"
        holder.reads.append(handle)
        if handle and holder.held_from is None:
            holder.held_from = time.monotonic()

    def _give_back(self, holder: Holder) -> None:
        self._read(holder)
        holder.held_until = time.monotonic()
        _, reply = self._until_answered("delete", "DELETE", _path(holder))
        reply.expect(200, 202, 204, 404)

    def _until_answered(
        self, action: str, method: str, path: str, body: object = None
    ) -> tuple[Call, Reply]:
        deadline = time.monotonic() + GIVE_UP_S
        while (answer := self._call(action, method, path, body))[0].unknown:
            if time.monotonic() > deadline:
                raise LabError(f"{method} {path} has failed for {GIVE_UP_S} s: {answer[1].body!r}")
        return answer

    def _call(self, action: str, method: str, path: str, body: object = None) -> tuple[Call, Reply]:
        start = time.monotonic()
        reply = self._client.call(method, path, body)
        call = Call(self._replica, action, start, time.monotonic(), reply.status)
        self._record.calls.append(call)
        if call.unknown:
            time.sleep(0.2)
        return call, reply


def _path(holder: Holder) -> str:
    return f"{CLAIMS if holder.is_claim else ARQS}/{holder.uuid}"
