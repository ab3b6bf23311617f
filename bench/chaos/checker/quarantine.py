"""An operator's last word on a card stands, and a quarantined card gets no new holder."""

from collections.abc import Iterator

from chaos.checker import orders
from chaos.checker.facts import Facts


def broken(facts: Facts) -> Iterator[str]:
    given = orders.by_card(facts.calls, "quarantine", "restore")

    def possible(card: str, start: float, end: float) -> set[str]:
        return {order.action if order else "restore" for order in given[card].possible(start, end)}

    for call in facts.calls:
        if call.action == "bind" and call.acknowledged:
            start = call.start
        elif call.kind != "vm" and len(call.seen) == 1 and call.seen[0].holding:
            # A claim that was retried, or that waited, may have got its cards in an earlier call.
            start = min(call.start, facts.lives[call.seen[0].holder].asked)
        else:
            continue
        for card in call.cards:
            if possible(card, start, call.end) == {"quarantine"}:
                yield f"{card} was given out by {call.end:.3f}, while it was quarantined"
    for snapshot in facts.snapshots:
        for card, device in snapshot.devices.items():
            in_force = possible(card, snapshot.start, snapshot.end)
            if device.offered and "restore" not in in_force:
                yield f"{card} was on offer after its quarantine was acknowledged"
            elif device.state == "quarantined" and "quarantine" not in in_force:
                yield f"{card} was quarantined against the operator's last word"
