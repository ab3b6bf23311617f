"""The samples that a server would have taken, worked out from who held what."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from sqlalchemy import Connection

from accelyard.conductor.fleet import cache_loader
from accelyard.demo import load_model
from accelyard.demo.holds import by_card, moment
from accelyard.demo.load_model import CHIPS, DAY, HOUR, Chip, SimulatedHold, Use
from accelyard.model.fleet import HostView
from accelyard.model.readings import Readings
from accelyard.model.samples import EVERY_S, HostSample, Rates, card_key, kept_until
from accelyard.store import demo, host_versions, samples

# Pairs of the step between samples, and the age back to which it is used. No chart of a longer
# period shows samples any closer together.
_DENSITY = ((EVERY_S, 26 * HOUR), (HOUR, 30 * DAY + 4 * HOUR))


def catch_up(conn: Connection) -> None:
    """Add the samples since the last one, so that the demo's downtime leaves no gap."""
    now, last = int(time.time()), demo.last_sampled(conn)
    steps = (range(now - now % step, max(now - age, last), -step) for step, age in _DENSITY)
    if not (times := sorted(set().union(*steps))):
        return
    holds = by_card(demo.holds(conn, moment(times[0])))
    kept = [index for index, at in enumerate(times) if kept_until(at) > now]
    fleet: list[tuple[Chip | None, list[Use]]] = []
    host_samples = []
    for host in cache_loader.read(conn, list(host_versions.every(conn)), classes={}).values():
        cards = list(_cards(host, holds, times))
        fleet += ((chip, uses) for _, chip, uses in cards)
        measured: dict[int, dict[str, Readings]] = defaultdict(dict)
        for key, chip, uses in cards:
            for index in kept:
                if chip and not uses[index].hidden:
                    measured[index][key] = load_model.readings(chip, uses[index])
        for index, readings in measured.items():
            held = 100 * sum(uses[index].held for _, _, uses in cards) / len(cards)
            host_samples.append(
                HostSample(
                    host_id=host.place.id or 0, at=times[index], allocation=held, cards=readings
                )
            )
    samples.add(conn, [_rates(at, fleet, index) for index, at in enumerate(times)], host_samples)


def _cards(
    host: HostView, holds: dict[tuple[str, str], list[SimulatedHold]], times: list[int]
) -> Iterator[tuple[str, Chip | None, list[Use]]]:
    """Yield each card's chip and use, under the key that real samples give the card.

    A pool's cards share one uuid.
    """
    for _, group in groupby(enumerate(host.cards), lambda pair: pair[1].uuid):
        cards = list(group)
        by_pool_card = load_model.assign_to_cards(
            holds[host.place.name, cards[0][1].local_id], len(cards)
        )
        for (index, card), card_holds in zip(cards, by_pool_card, strict=True):
            key = str(index) if card.pooled else card_key(card.uuid)
            yield key, CHIPS.get(card.model), load_model.uses(card.local_id, card_holds, times)


def _rates(at: int, fleet: list[tuple[Chip | None, list[Use]]], index: int) -> Rates:
    held = busy = used = total = measured = 0.0
    for chip, uses in fleet:
        use = uses[index]
        held += use.held
        if chip and not use.hidden:
            measured, busy = measured + 1, busy + use.busy
            used, total = used + use.memory * chip.memory_mib, total + chip.memory_mib
    return Rates(
        at=at,
        allocation=100 * held / len(fleet),
        utilization=100 * busy / measured,
        memory=100 * used / total,
    )
