"""A history, sorted by holder: what is certain about each, and what is only possible."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any, NamedTuple, TypeVar

from chaos.history import (
    GONE,
    Event,
    Fleet,
    HolderState,
    Kind,
    Ledger,
    Notice,
    Pod,
    Probe,
    Program,
    Record,
    RecordedCall,
    Reshaped,
    Snapshot,
)

T = TypeVar("T")
# How long after its caller gave up a call may still take effect. No fault lasts nearly as long.
LATE_S = 120.0


class Seen(NamedTuple):
    """A holder's state at some moment between the two times."""

    start: float
    end: float
    what: HolderState


@dataclass
class Life:
    """An accelerator request, a claim, a reservation or a loan. Each holds cards only once."""

    created: RecordedCall | None = None
    # "vm", "claim", "reservation" or "loan".
    kind: Kind = "vm"
    # The calls that may have given it cards, and whatever ends a hold. None was refused.
    takes: list[RecordedCall] = field(default_factory=list)
    releases: list[RecordedCall] = field(default_factory=list)
    seen: list[Seen] = field(default_factory=list)

    @cached_property
    def states(self) -> set[str]:
        return {sighting.what.state for sighting in self.seen}

    @cached_property
    def asked(self) -> float:
        """Return the time before which it had no cards."""
        return min((call.start for call in self.takes), default=inf)

    @cached_property
    def ready_by(self) -> float:
        """Return the time by which it could certainly use its cards."""
        return min((sighting.end for sighting in self.seen if sighting.what.holding), default=inf)

    @cached_property
    def held_by(self) -> float:
        """Return the time by which it had certainly got its cards, to keep them until a release.

        A bind takes its cards at once, but loses them if it waits for a check that then fails. Any
        card waits for one after a claim, so only a read can show that a bind has ended.
        """
        # After a failure, a call that came late may have bound it again.
        if "BindFailed" in self.states or self.ready_by == inf:
            return self.ready_by
        binds = [call.end for call in self.takes if call.action == "bind" and call.acknowledged]
        return min([*binds, self.ready_by])

    @cached_property
    def held_until(self) -> float:
        """Return the time at which somebody first asked for its cards back."""
        return min((call.start for call in self.releases), default=inf)

    @cached_property
    def released_by(self) -> float:
        done = [call.end for call in self.releases if call.acknowledged and call.action != "recall"]
        ended = [sighting.end for sighting in self.seen if sighting.what.state == "ended"]
        return min([*done, *ended], default=inf)

    @cached_property
    def handles(self) -> set[frozenset[str]]:
        """Return each set of handles that it was seen with before its release began.

        A read that a release overtakes may show only a part, so it does not count.
        """
        kept = (
            sighting.what
            for sighting in self.seen
            if sighting.what.holding and sighting.end < self.held_until
        )
        return {frozenset(what.handles) for what in kept}

    @cached_property
    def project(self) -> str | None:
        """Return the project whose quota and reservations it draws on. A VM draws on none."""
        return next((s.what.project for s in self.seen if s.what.project), None)


class Facts:
    def __init__(self, records: Iterable[Record]) -> None:
        self._records: dict[type, list[Any]] = defaultdict(list)
        for record in records:
            self._records[type(record)].append(record)
        self.cards = {card.name: card for fleet in self._all(Fleet) for card in fleet.cards}
        self.quotas = {name: n for fleet in self._all(Fleet) for name, n in fleet.quotas.items()}
        self.calls = self._all(RecordedCall)
        self.events = self._all(Event)
        self.notices = self._all(Notice)
        self.programs = self._all(Program)
        self.pods = self._all(Pod)
        self.reshapes = self._all(Reshaped)
        self.snapshots = self._all(Snapshot)
        self.probes = self._all(Probe)
        self.ledgers = self._all(Ledger)
        self.lives: dict[str, Life] = defaultdict(Life)
        self._by_key: dict[str | None, list[RecordedCall]] = defaultdict(list)
        # A holder whose caller never learnt of it can be that of any unanswered call.
        self._unanswered: dict[Kind, list[RecordedCall]] = defaultdict(list)
        for call in self.calls:
            if call.action == "claim" and not call.refused:
                self._by_key[call.key].append(call)
                if call.unknown:
                    self._unanswered[_kind_of(call)].append(call)
        for call in self.calls:
            self._note_call(call)
        for snapshot in self.snapshots:
            self._note_snapshot(snapshot)
        self.lives = dict(self.lives)

    def _all(self, kind: type[T]) -> list[T]:
        return self._records[kind]

    def _note_call(self, call: RecordedCall) -> None:
        for what in call.seen:
            life = self._sighted(_kind_of(call), Seen(call.start, call.end, what))
            if call.action in ("create", "claim") and not life.created:
                life.created = call
            if call.action == "claim":
                life.takes = self._by_key[call.key]
        for holder in () if call.refused else call.holders:
            life = self.lives[holder]
            if call.action == "bind":
                life.takes.append(call)
            elif call.action in ("unbind", "delete", "release", "recall"):
                life.releases.append(call)

    def _sighted(self, kind: Kind, sighting: Seen) -> Life:
        life = self.lives[sighting.what.holder]
        life.seen.append(sighting)
        life.kind = kind
        if kind != "vm" and not life.created:
            life.takes = self._unanswered[kind]
        return life

    def _note_snapshot(self, snapshot: Snapshot) -> None:
        lists: dict[Kind, list[HolderState]] = {
            "vm": snapshot.requests,
            "claim": snapshot.claims,
            "reservation": snapshot.reservations,
            "loan": snapshot.loans,
        }
        listed = set()
        for kind, holders in lists.items():
            for what in holders:
                listed.add(what.holder)
                self._sighted(kind, Seen(snapshot.start, snapshot.end, what))
        for holder, life in self.lives.items():
            if holder not in listed and life.created and life.created.end < snapshot.start:
                life.seen.append(Seen(snapshot.start, snapshot.end, HolderState(holder, GONE)))


def _kind_of(call: RecordedCall) -> Kind:
    return "claim" if call.kind == "queue" else call.kind
