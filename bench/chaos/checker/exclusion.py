"""No part of a card has two holders, and no VM has two binds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from chaos.checker.facts import Facts


class Span(NamedTuple):
    """From when to when something was certainly so, and of whom."""

    start: float
    end: float
    name: str
    # "holder", "reservation" or "pod".
    role: str = "holder"
    project: str | None = None
    loan: str | None = None


def two_holders(facts: Facts) -> Iterator[str]:
    """Yield each handle, or slot of a card that can be reshaped, that had two holders at once.

    Handles are compared by host and PCI address, so that one card under two UUIDs cannot pass.
    """
    slots = {
        handle: [f"slot {slot} of {card.handle}" for slot in taken]
        for card in facts.cards.values()
        for handle, taken in card.parts.items()
    }
    spans: dict[str, list[Span]] = defaultdict(list)
    for handle, span in (*holds(facts), *promises(facts), *_pods(facts)):
        for piece in slots.get(handle, [handle]):
            spans[piece].append(span)
    for piece, held in spans.items():
        for first, second in overlaps(held):
            if not _may_share(first, second):
                yield f"{piece} was held by both {first.name} and {second.name}"


def two_binds(facts: Facts) -> Iterator[str]:
    spans: dict[str | None, list[Span]] = defaultdict(list)
    for call in facts.calls:
        if call.action == "bind" and call.acknowledged:
            lives = [facts.lives[holder] for holder in call.holders]
            start = max(call.end, *(life.held_by for life in lives))
            until = min(life.held_until for life in lives)
            spans[call.instance].append(Span(start, until, call.holders[0]))
    for instance, bound in spans.items():
        for first, second in overlaps(bound):
            yield f"VM {instance} was granted the binds of both {first.name} and {second.name}"


def holds(facts: Facts) -> Iterator[tuple[str, Span]]:
    """Yield each handle that a VM, a claim or a loan had, with the time."""
    for holder, life in facts.lives.items():
        for handle in {handle for handles in life.handles for handle in handles}:
            yield handle, Span(life.held_by, life.held_until, holder, project=life.project)


def promises(facts: Facts) -> Iterator[tuple[str, Span]]:
    """Yield each card that a reservation had in two reads running, with the time between them.

    One whose project was told of a replacement may have lost a card and got it back in between.
    """
    moved = {notice.about for notice in facts.notices if notice.kind == "reservation.moved"}
    for holder, life in facts.lives.items():
        if life.kind == "reservation" and holder not in moved:
            reads = sorted(life.seen, key=lambda sighting: sighting.start)
            for before, after in pairwise(s for s in reads if s.what.state == "reserved"):
                span = Span(before.end, after.start, holder, "reservation", life.project)
                for handle in {*before.what.handles} & {*after.what.handles}:
                    yield handle, span


def overlaps(spans: Iterable[Span]) -> Iterator[tuple[Span, Span]]:
    running: list[Span] = []
    for span in sorted((s for s in spans if s.start < s.end), key=lambda s: s[:3]):
        running = [other for other in running if other.end > span.start]
        yield from ((other, span) for other in running)
        running.append(span)


def _pods(facts: Facts) -> Iterator[tuple[str, Span]]:
    for pod in facts.pods:
        project = life.project if (life := facts.lives.get(pod.loan)) else None
        yield pod.handle, Span(pod.start, pod.end, f"a pod of {pod.loan}", "pod", project, pod.loan)


def _may_share(first: Span, second: Span) -> bool:
    """A pod runs under its loan, and a project's claims and loans draw on its reservations."""
    if (first.role == "reservation") != (second.role == "reservation"):
        return first.project == second.project
    return first.loan == second.name or second.loan == first.name
