"""A card that a program or a pod is using is not offered, given out or reshaped."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from chaos.checker import exclusion, orders
from chaos.checker.exclusion import Span
from chaos.checker.facts import Facts


def offered_or_given(facts: Facts) -> Iterator[str]:
    # For each handle, the reads that showed it to be free, or to be a holder's.
    reads: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
    for holder, life in facts.lives.items():
        for start, end, what in life.seen:
            for handle in what.handles if what.holding else ():
                reads[handle].append((start, end, holder))
    for call in facts.calls:
        if call.action == "read" and call.note == "available":
            reads[facts.cards[call.cards[0]].handle].append((call.start, call.end, ""))
    for of_handle in reads.values():
        of_handle.sort()
    for program in facts.programs:
        if program.owner and facts.lives[program.owner].held_until < program.start:
            continue  # Somebody else was already releasing its claim.
        of_card = reads[facts.cards[program.card].handle]
        first, last = (bisect_left(of_card, (at,)) for at in (program.start, program.end))
        for _, end, holder in of_card[first:last]:
            if end < program.end and holder != program.owner:
                fate = f"given to {holder}" if holder else "on offer"
                yield f"{program.card} was {fate} while a program had it open"
    for pod in facts.pods:
        if (loan := facts.lives.get(pod.loan)) is not None and loan.released_by < pod.end:
            yield f"loan {pod.loan} had ended while a pod still had {pod.handle}"
    for snapshot in facts.snapshots:
        for card in snapshot.opened:
            device, provider = snapshot.devices.get(card), snapshot.providers.get(card)
            if device and provider and not device.holders:
                room = any(total > kept for total, kept in provider.inventories.values())
                if device.offered or room:
                    yield f"{card} stayed on offer while a program had it open"


def reshaped_wrongly(facts: Facts) -> Iterator[str]:
    """Yield each handle that was destroyed under its holder, and each layout that was not kept."""
    destroyed: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for change in sorted(facts.reshapes, key=lambda change: change.start):
        for handle in change.handles:
            destroyed[handle].append((change.start, change.end))
    pods = ((p.handle, Span(p.start, p.end, f"a pod of {p.loan}")) for p in facts.pods)
    for handle, span in (*exclusion.holds(facts), *exclusion.promises(facts), *pods):
        times = destroyed[handle]
        if (after := bisect_left(times, (span.start,))) < len(times) and times[after][1] < span.end:
            yield f"{handle} was reshaped away while {span.name} had it"
    asked = orders.by_card(facts.calls, "reshape")
    for snapshot in facts.snapshots:
        for card, shape in snapshot.shapes.items():
            in_force = asked[card].possible(snapshot.start, snapshot.end)
            is_right = any(order is None or order.note == shape.layout for order in in_force)
            if shape.state == "applied" and not (is_right or shape.failed):
                yield f"{card} is {shape.layout}, which is not the layout that was last asked for"
