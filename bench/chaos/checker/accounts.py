"""Every hold is on record once, at the time of its calls, and the hours are the holds' sum."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import inf

from chaos.checker.facts import Facts, Life
from chaos.history import Hold, Ledger

# Hours are given to four places.
ROUNDING = 0.0001
Window = tuple[float, float]


def wrong(facts: Facts) -> Iterator[str]:
    if not facts.ledgers:
        yield "the run ended before it read the accounts"
    for ledger in facts.ledgers:
        yield from _counts(facts, ledger)
        yield from _hours(facts, ledger)


def _counts(facts: Facts, ledger: Ledger) -> Iterator[str]:
    counts = Counter(hold.holder for hold in ledger.holds)
    for holder, life in facts.lives.items():
        sizes = [len(sighting.what.handles) for sighting in life.seen if sighting.what.holding]
        expected = max(sizes, default=1)
        if life.held_by < inf and counts[holder] != expected:
            yield f"{holder} had {expected} handles, and has {counts[holder]} holds on record"
    for call in facts.calls:
        if call.action == "bind" and len({counts[holder] for holder in call.holders}) > 1:
            yield f"only part of the bind to {call.instance} took place"


def _hours(facts: Facts, ledger: Ledger) -> Iterator[str]:
    least: dict[str, float] = defaultdict(float)
    most: dict[str, float] = defaultdict(float)
    for hold in ledger.holds:
        life = facts.lives.get(hold.holder)
        # A pod's times are those at which the server heard of it. A loan that failed, as its
        # caller was told, is known by its hold alone.
        by_record = hold.kind == "pod" or bool(
            life and "failed" in life.states and not life.created
        )
        if not (windows := _windows(hold, None if by_record else life or Life())):
            yield f"no calls explain that {hold.holder} held from {hold.since} to {hold.until}"
            continue
        if life and not by_record and hold.project not in {call.project for call in life.takes}:
            yield f"the hold of {hold.holder} is charged to {hold.project}"
        card, (began, ended) = facts.cards[hold.card], windows
        share = hold.fraction if card.parts else 1 / card.slots
        if hold.kind == "loan":  # Only its pods' time is in anybody's hours.
            continue
        # A pod's project is CLUSTER/NAMESPACE, and its host CLUSTER/NODE.
        cluster = f"{hold.project.partition('/')[0]}/" if hold.kind == "pod" else ""
        for name in (f"project {hold.project}", f"host {cluster}{card.host}"):
            least[name] += max(ended[0] - began[1], 0) * share / 3600
            most[name] += (ended[1] - began[0]) * share / 3600
    stated = {f"project {name}": hours for name, hours in ledger.hours_by_project.items()}
    stated |= {f"host {name}": hours for name, hours in ledger.hours_by_host.items()}
    for name in sorted({*stated, *least}):
        if not least[name] - ROUNDING <= (hours := stated.get(name, 0)) <= most[name] + ROUNDING:
            yield f"{name} is charged {hours} hours, not {least[name]:.4f} to {most[name]:.4f}"
    projects, hosts = sum(ledger.hours_by_project.values()), sum(ledger.hours_by_host.values())
    if abs(projects - hosts) > ROUNDING * len(stated):
        yield f"the projects' hours come to {projects:.4f}, and the hosts' to {hosts:.4f}"


def _windows(hold: Hold, life: Life | None) -> tuple[Window, Window] | None:
    """Return when a hold can have begun and ended, by both the calls and the record.

    Return None if the two disagree.
    """
    if hold.until is None:
        return None
    if life is None:
        return (hold.since, hold.since + 1), (hold.until, hold.until + 1)
    began = max(life.asked, hold.since), min(life.held_by, life.released_by, hold.since + 1)
    kept_until = life.held_until if life.held_by < inf else 0  # Or else it may have failed.
    ended = max(kept_until, hold.until), min(life.released_by, hold.until + 1)
    return (began, ended) if began[0] <= began[1] and ended[0] <= ended[1] else None
