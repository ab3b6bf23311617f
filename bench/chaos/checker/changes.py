"""What was acknowledged stays so until someone asks otherwise, and what was refused never is."""

from collections.abc import Iterator
from math import inf

from chaos.checker.facts import Facts, Life
from chaos.history import ABSENT, GONE


def lost(facts: Facts) -> Iterator[str]:
    for holder, life in facts.lives.items():
        rules = {"vm": (_holding, _existence), "reservation": (_promised,)}
        for problem in (p for rule in rules.get(life.kind, (_holding,)) for p in rule(life)):
            yield f"{holder} {problem}"


def _holding(life: Life) -> Iterator[str]:
    for start, end, what in life.seen:
        if not what.holding:
            since = life.ready_by if what.state == "BindStarted" else life.held_by
            if since < start and end < life.held_until:
                yield f"held cards, and was {what.state} before anyone released it"
        elif start > life.released_by:
            yield "held cards after its release was acknowledged"
        elif not what.handles:
            yield f"was {what.state} without a handle"
        elif not any(call.start < end and call.instance == what.instance for call in life.takes):
            yield "held cards, though every such call was refused"
    if len(life.handles) > 1:
        yield "was moved to other handles"


def _promised(life: Life) -> Iterator[str]:
    made_by = min((s.end for s in life.seen if s.what.state == "reserved"), default=inf)
    for start, end, what in life.seen:
        if what.state != "reserved":
            if made_by < start and end < life.held_until:
                yield f"was reserved, and was {what.state} before anyone deleted it"
        elif start > life.released_by:
            yield "was reserved after its deletion was acknowledged"
        elif life.asked > end:
            yield "was reserved, though every such call was refused"


def _existence(life: Life) -> Iterator[str]:
    deletes = [call for call in life.releases if call.action == "delete"]
    asked = min((call.start for call in deletes), default=inf)
    done = min((call.end for call in deletes if call.acknowledged), default=inf)
    for start, end, what in life.seen:
        if what.state == GONE and life.created and life.created.end < start and end < asked:
            yield "was created, and was gone before anyone deleted it"
        elif what.state not in (GONE, ABSENT) and start > done:
            yield f"was {what.state} after its deletion was acknowledged"
