"""Nova hears how every bind ended, and of no bind that did not happen."""

from collections.abc import Iterator
from math import inf

from chaos.checker.facts import Facts

_STATUSES = {"Bound": "completed", "BindFailed": "failed"}


def wrong(facts: Facts) -> Iterator[str]:
    for request, instance, status in undelivered(facts):
        yield f"Nova never heard that the bind of {request} to {instance} had {status}"
    for event in facts.events:
        life = facts.lives.get(event.request)
        binds = [call for call in (life.takes if life else []) if call.instance == event.instance]
        if event.status == "completed" and not any(call.start < event.at for call in binds):
            yield f"Nova heard of a bind of {event.request} that was refused, or never asked for"


def undelivered(facts: Facts) -> set[tuple[str, str | None, str]]:
    owed = set()
    for holder, life in facts.lives.items():
        if life.kind == "vm":
            if life.held_by < inf:  # A bind that waits may be deleted before it ends.
                owed |= {(holder, c.instance, "completed") for c in life.takes if c.acknowledged}
            owed |= {
                (holder, what.instance, _STATUSES[what.state])
                for _, _, what in life.seen
                if what.state in _STATUSES
            }
    return owed - {(event.request, event.instance, event.status) for event in facts.events}
