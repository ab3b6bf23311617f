"""Cards, counted by platform and model."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from msgspec import Struct

from accelyard.model.allocation.bookings import obstacle
from accelyard.model.fleet import HostView
from accelyard.model.hardware.models import merged_names
from accelyard.model.inventory.device_state import Availability, DeviceState, Platform


class Tally(Struct):
    """The devices of one model.

    Each is counted as free, held or out of service. A shared one that is held may have free slots.
    """

    platform: Platform
    model: str
    total: int = 0
    free: int = 0
    held: int = 0
    out_of_service: int = 0
    slots: int = 0
    free_slots: int = 0
    # How many cards' worth is held. A partition counts as its share of its card.
    held_share: float = 0
    # How many partitions of each name are free. They are part of `free_slots`.
    free_partitions: dict[str, int] = {}


class FreeCards(Struct, frozen=True, kw_only=True):
    """The cards of one model on one host, counted as `Tally` counts them."""

    host: str
    model: str
    free: int
    # Nobody holds them, but another project's reservation has them now. They are not in `free`.
    reserved: int
    held: int
    out_of_service: int
    free_slots: int
    free_partitions: dict[str, int]


def free_by_host(hosts: Iterable[HostView], project_id: str, now: datetime) -> list[FreeCards]:
    """Count the cards that a project can claim, by host and model."""
    managed = sorted(
        (host for host in hosts if host.place.is_managed), key=lambda host: host.place.name
    )
    now = now.astimezone(UTC).replace(tzinfo=None)
    return [row for host in managed for row in _free_on(host, project_id, now)]


def _free_on(host: HostView, project_id: str, now: datetime) -> Iterator[FreeCards]:
    alike = host.equivalence_class
    kept = [
        card.offer.model_name or card.offer.model
        for card in (alike.deployables if alike else ())
        if card.free and card.bookings and obstacle(card.bookings, project_id, now, now)
    ]
    usual = merged_names(card.model for card in host.cards if card.counted) if kept else {}
    by_model = Counter(map(usual.get, kept))
    for row in tally([host]):
        reserved = min(by_model[row.model], row.free)
        yield FreeCards(
            host=host.place.name,
            model=row.model,
            free=row.free - reserved,
            reserved=reserved,
            held=row.held,
            out_of_service=row.out_of_service,
            free_slots=max(row.free_slots - reserved, 0),
            free_partitions=row.free_partitions,
        )


def tally(hosts: Iterable[HostView], name: Callable[[str], str] = str) -> list[Tally]:
    """Count each card once. Models for which `name` gives the same are counted together."""
    rows: dict[tuple[Platform, str], Tally] = {}
    hosts = list(hosts)
    cards = [card for host in hosts for card in host.cards if card.counted]
    usual = merged_names(card.model for card in cards)
    # Looked up once: an enum's members are slow to look up, and a fleet has many cards.
    free, held, available = Availability.FREE, Availability.HELD, DeviceState.AVAILABLE
    for card in cards:
        key = (card.place.platform, name(usual[card.model]))
        row = rows.get(key) or rows.setdefault(key, Tally(platform=key[0], model=key[1]))
        row.total += 1
        if card.availability is free:
            row.free += 1
        elif card.availability is held:
            row.held += 1
        else:
            row.out_of_service += 1
        row.slots += card.slots
        row.free_slots += max(card.slots - card.held, 0) if card.state is available else 0
        row.held_share += card.share
    classes = Counter(host.equivalence_class for host in hosts)
    for alike, count in classes.items():
        for deployable in alike.deployables if alike else ():
            offer = deployable.offer
            if (
                offer.part
                and deployable.free
                and (model := usual.get(offer.model_name or offer.model))
            ):
                free_now = rows[Platform.AGENT, name(model)].free_partitions
                free_now[offer.part.model] = free_now.get(offer.part.model, 0) + count
    return [rows[key] for key in sorted(rows)]
