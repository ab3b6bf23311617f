"""After a round: wait until all agree, take a snapshot, release every card, try every handle."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from chaos.calls import ARQS, PATHS, Calls, holder_seen, request_seen
from chaos.checker import events, notices, snapshots, waiters
from chaos.checker.facts import Facts
from chaos.hardware import CARDS, NAMES, RESHAPED
from chaos.history import Card, Device, Hold, Kind, Ledger, Probe, Provider, Shape, Snapshot
from chaos.neighbours.webhook import Webhook
from chaos.stack import PROJECTS, Stack
from cybench.api import new_uuid
from cybench.client import UnexpectedReply
from oslab import LabError

LAYOUTS = "/api/v1/layouts?"
DELETED_AT_ONCE = 20
# A message whose sender died is sent again after a minute, and others wait behind it.
RESEND_S = 75


def attempts(seconds: float) -> Iterator[None]:
    """Yield once a second until the time is up, and at least once."""
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        time.sleep(1)
        yield


class Inspection:
    """Waits for the checks to pass, for at most `timeout` seconds, and records what it saw."""

    def __init__(self, stack: Stack, calls: Calls, webhook: Webhook, timeout: float) -> None:
        self._stack = stack
        self._calls = calls
        self._history = calls.history
        self._webhook = webhook
        self.resend_s = RESEND_S
        self.timeout = timeout

    def finish(self, snapshot: Snapshot) -> None:
        self.empty(snapshot)
        self.probe()
        self.read_accounts()
        self.await_messages()

    def settle(self, quiet_since: float) -> Snapshot:
        snapshot, failure = None, None
        for _ in attempts(self.timeout):
            try:
                snapshot = self._snapshot(quiet_since)
            except UnexpectedReply as error:
                failure = error
                continue
            wrong = [*snapshots.unsettled(CARDS, snapshot), *snapshots.differences(CARDS, snapshot)]
            if not (wrong or any(waiters.passed_over(snapshot))):
                break
        if not snapshot:
            raise LabError(f"the fleet cannot be read: {failure}")
        self._history.add(snapshot)
        return snapshot

    def empty(self, snapshot: Snapshot) -> None:
        """Give back all that the snapshot found, and whatever a late call has added since.

        Waiters are left in the queue, so each must get its turn.
        """
        hardware = self._stack.hardware
        for name in sorted(hardware.unplugged):
            hardware.plug(CARDS[name])
        for _ in attempts(self.timeout):
            self._delete([what.holder for what in snapshot.requests])
            self._await_starts(snapshot)
            for what in (what for what in snapshot.claims if what.state != "queued"):
                self._calls.end("claim", what.holder)
            for what in snapshot.reservations:
                self._calls.end("reservation", what.holder)
            for what in snapshot.loans:
                self._calls.end("loan", what.holder)
            for name, device in snapshot.devices.items():
                if not (device.offered or CARDS[name].parts):
                    self._calls.set_quarantine(name, on=False)
            for name, shape in snapshot.shapes.items():
                if shape.layout != "whole" or shape.state == "waiting":
                    self._calls.reshape(name, "whole", when_idle=True)
            snapshot = self.settle(time.time())
            offered = all(device.offered for device in snapshot.devices.values())
            whole = all(shape.layout == "whole" for shape in snapshot.shapes.values())
            left = (*snapshot.requests, *snapshot.claims, *snapshot.reservations, *snapshot.loans)
            if offered and whole and not left:
                return

    def probe(self) -> None:
        """Record how many handles of each card can be bound.

        It tries repeatedly, because on a slow machine a host can fall silent, or a forgotten claim
        take a card only now.
        """
        best = dict.fromkeys(CARDS, 0)
        for _ in attempts(self.timeout):
            made: list[str] = []
            for name in (name for name, card in CARDS.items() if best[name] < card.slots):
                best[name] = max(best[name], self._fill(CARDS[name], made))
            self._delete(made)
            if all(best[name] >= card.slots for name, card in CARDS.items()):
                break
            self.empty(self.settle(time.time()))
        self._history.add(Probe(best))

    def await_messages(self) -> None:
        for _ in attempts(self.timeout + self.resend_s):
            facts = Facts(self._history.records)
            if not (events.undelivered(facts) or notices.undelivered(facts)):
                return

    def read_accounts(self) -> None:
        ledger = None
        for _ in attempts(self.timeout):
            with suppress(UnexpectedReply):
                holds = self._holds()
                ledger = Ledger(
                    holds=holds,
                    hours_by_project=self._hours("project"),
                    hours_by_host=self._hours("host"),
                )
                if all(hold.until for hold in holds) and not self._holds(ended_too=False):
                    break
            self.empty(self.settle(time.time()))
        if not ledger:
            return
        self._history.add(ledger)
        # Nobody has seen those that failed before their callers heard of them, or the end of a
        # loan that took its time.
        lives = Facts(self._history.records).lives
        for hold in ledger.holds:
            life = lives.get(hold.holder)
            if hold.kind == "claim" and not (life and life.seen):
                self._read("claim", hold.holder)
            elif hold.kind == "loan" and not (life and life.states & {"ended", "failed"}):
                self._read("loan", hold.holder)

    def _read(self, kind: Kind, uuid: str) -> None:
        any(self._calls.read(kind, uuid).seen for _ in attempts(self.timeout))

    def _await_starts(self, snapshot: Snapshot) -> None:
        """Keep the claims that have waited until their owners have been told that they started."""
        if active := {what.holder for what in snapshot.claims if what.holding}:
            owed = notices.undelivered(Facts(self._history.records))
            owed = {(kind, holder) for kind, holder in owed if holder in active}
            any(owed <= self._webhook.heard for _ in attempts(self.timeout + self.resend_s))

    def _holds(self, *, ended_too: bool = True) -> list[Hold]:
        path = "/api/v1/holds?all=true&" if ended_too else "/api/v1/holds?"
        return [_hold(hold) for hold in self._pages(path, "holds")]

    def _fill(self, card: Card, made: list[str]) -> int:
        """How many of its handles could be bound. The requests are added to `made`."""
        for count in range(card.slots):
            made += (arqs := self._calls.create(PROJECTS[0], card.resource_class))
            if not (arqs and self._bind(arqs[0], card.name)):
                return count
        return card.slots

    def _delete(self, arqs: list[str]) -> None:
        for start in range(0, len(arqs), DELETED_AT_ONCE):
            some = arqs[start : start + DELETED_AT_ONCE]
            any(self._calls.delete(None, some).acknowledged for _ in attempts(self.timeout))

    def _bind(self, arq: str, card: str) -> bool:
        self._calls.bind(PROJECTS[0], new_uuid(), {arq: card})
        reads = (self._calls.read_request(PROJECTS[0], arq) for _ in attempts(self.timeout))
        answers = (call.seen for call in reads if call.seen)
        seen = next((seen for seen in answers if seen[0].state != "BindStarted"), ())
        return any(what.holding for what in seen)

    def _hours(self, by: str) -> dict[str, float]:
        rows = self._calls.get(f"/api/v1/usage?by={by}")["usage"]
        return {row["name"]: row["hours"] for row in rows}

    def _pages(self, path: str, name: str) -> Iterator[Any]:
        path += "limit=1000"
        while path:
            page = self._calls.get(path)
            yield from page[name]
            path = urlsplit(page["next"] or "")._replace(scheme="", netloc="").geturl()

    def _snapshot(self, quiet_since: float) -> Snapshot:
        start = time.time()
        devices = {
            NAMES[device["host"], device["local_id"]]: _device(device)
            for device in self._pages("/api/v1/devices?", "devices")
        }
        requests = [request_seen(arq) for arq in self._calls.get(ARQS)["arqs"]]
        claims, reservations, loans = (
            list(self._pages(f"{PATHS[kind]}?", f"{kind}s"))
            for kind in ("claim", "reservation", "loan")
        )
        placing = {
            view["uuid"]: _time(view["created_at"])
            for view in (*claims, *loans)
            if view["state"] == "placing"
        }
        shapes = dict(self._shapes())
        providers, unplugged = dict(self._providers()), sorted(self._stack.hardware.unplugged)
        return Snapshot(
            quiet_since=quiet_since,
            start=start,
            end=time.time(),
            unplugged=unplugged,
            devices=devices,
            providers=providers,
            requests=requests,
            claims=[holder_seen("claim", view) for view in claims],
            placing=placing,
            reservations=[holder_seen("reservation", view) for view in reservations],
            loans=[holder_seen("loan", view) for view in loans],
            shapes=shapes,
            opened=sorted(+self._stack.hardware.opened),
            reserved=[NAMES[c["host"], c["address"]] for r in reservations for c in r["cards"]],
        )

    def _shapes(self) -> Iterator[tuple[str, Shape]]:
        hardware = self._stack.hardware
        views = {NAMES[v["host"], v["address"]]: v for v in self._pages(LAYOUTS, "layouts")}
        for card in RESHAPED:
            view, handles = views[card.name], sorted(hardware.pieces(card))
            failed = bool(view["failure"])
            yield card.name, Shape(hardware.layout(card), handles, view["state"], failed)

    def _providers(self) -> Iterator[tuple[str, Provider]]:
        get = self._stack.placement.get
        every = get("/resource_providers")["resource_providers"]
        names = {provider["uuid"]: provider["name"] for provider in every}
        for child in (provider for provider in every if provider["parent_provider_uuid"]):
            inventories, traits, used = (
                get(f"/resource_providers/{child['uuid']}/{part}")[part]
                for part in ("inventories", "traits", "allocations")
            )
            provider = Provider(
                parent=names[child["parent_provider_uuid"]],
                inventories={
                    kind: (row["total"], row["reserved"]) for kind, row in inventories.items()
                },
                traits=traits,
                allocations={who: sum(share["resources"].values()) for who, share in used.items()},
            )
            yield child["name"], provider


def _device(device: Any) -> Device:
    holders = [holder["uuid"] for holder in device["holders"] if holder["kind"] != "pod"]
    return Device(
        state=device["state"],
        offered=device["state"] in ("available", "allocated"),
        slots=device["slots"],
        traits=device["traits"],
        holders=holders,
    )


def _hold(hold: Any) -> Hold:
    until = _time(hold["until"]) if hold["until"] else None
    card = NAMES[hold["host"], hold["local_id"]]
    return Hold(
        holder=hold["uuid"],
        card=card,
        project=hold["project"],
        since=_time(hold["since"]),
        until=until,
        kind=hold["kind"],
        fraction=hold["fraction"],
    )


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
