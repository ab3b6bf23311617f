"""Work out how many more of a profile fit, and why none does."""

from collections import Counter, defaultdict
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.fleet.agent_devices import traits_of
from accelyard.model.allocation import capacity
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.allocation.profiles import Profile, amounts
from accelyard.model.hardware.models import NVIDIA
from accelyard.model.inventory.handle_availability import HandleAvailability
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.links import sets
from accelyard.store import bookings, deployables, devices, on_demand, work

# What a host has, and the names of all the hosts that have the same.
Alike = list[tuple[list[DeployableCapacity], list[str]]]

ONLY_ACCELERATORS = "This counts accelerators only, not CPU or RAM."


class HostCapacity(Struct, frozen=True):
    host: str
    fits: int
    # Why none fits, if so.
    reason: str | None
    # It has the right kind of device for every group, whether or not enough of them are free.
    suitable: bool


class Capacity(Struct, frozen=True):
    profile: str
    fits: int
    # False if some host was too intricate to search in full, so that more might fit.
    exact: bool
    notes: list[str]
    # None for a caller who may not see hosts.
    hosts: list[HostCapacity] | None
    # Why hosts have no room, without their names.
    reasons: list[str]


def on_host(conn: Connection, host_id: int, placement: bool) -> list[DeployableCapacity]:
    return on_hosts(conn, [host_id], placement).get(host_id, [])


def on_hosts(
    conn: Connection, host_ids: Collection[int], placement: bool
) -> dict[int, list[DeployableCapacity]]:
    """Return the deployables of those of these hosts that have any, by host id."""
    offers = _without_former_shapes(deployables.on_hosts(conn, host_ids))
    attributes = devices.attributes_of(conn, [offer.deployable_id for offer in offers])
    availability, hosts = work.handle_availability(conn, offers), defaultdict(list)
    booked = bookings.by_device(conn, {offer.device_uuid for offer in offers if offer.reserved})
    cuts = on_demand.profiles(conn, {offer.host_id for offer in offers if offer.vendor == NVIDIA})
    for offer in offers:
        traits = frozenset(traits_of(attributes[offer.deployable_id]))
        deployable = _capacity_of(offer, traits, availability[offer.deployable_id])
        if offer.device_uuid in booked:
            deployable = replace(deployable, bookings=booked[offer.device_uuid])
        if profiles := cuts.get((offer.host_id, offer.address)):
            deployable = replace(deployable, cuts=profiles)
        if placement and deployable.free and not offer.root_name:
            deployable = replace(deployable, free=0, state="not in Placement")
        hosts[offer.host_id].append(deployable if placement else deployable.for_claims())
    return dict(hosts)


def judge(profile: Profile, fleet: Alike, *, with_hosts: bool) -> Capacity:
    """Count how many times a profile fits in the fleet, and say why hosts have no room."""
    fleet = _with_whole_sets(profile, fleet)
    fits = [
        (capacity.fit(profile.groups, capacities), capacities, names) for capacities, names in fleet
    ]
    detail, reasons = [], Counter[str]()
    for (times, _), capacities, names in fits:
        if reason := None if times else capacity.why_not(profile.groups, capacities):
            reasons[reason] += len(names)
        if with_hosts:
            suitable = bool(times) or capacity.suits(profile.groups, capacities)
            detail += [
                HostCapacity(host=name, fits=times, reason=reason, suitable=suitable)
                for name in names
            ]
    detail.sort(key=lambda host: (-host.fits, host.host))
    return Capacity(
        profile=profile.name,
        fits=sum(fit.times * len(names) for fit, _, names in fits),
        exact=all(fit.exact for fit, _, _ in fits),
        notes=[
            *warnings(profile, fleet),
            *_unclaimable_note(profile, fleet),
            *_reserved_note(profile, fleet),
            *_whole_set_note(profile, fleet),
            ONLY_ACCELERATORS,
        ],
        hosts=detail if with_hosts else None,
        reasons=capacity.summary(reasons),
    )


def warnings(profile: Profile, fleet: Alike) -> list[str]:
    fleet = _with_whole_sets(profile, fleet)
    return capacity.advice(
        profile.groups, [deployable for capacities, _ in fleet for deployable in capacities]
    )


def for_claims(fleet: Alike) -> Alike:
    return [
        ([deployable.for_claims() for deployable in capacities], names)
        for capacities, names in fleet
    ]


def _without_former_shapes(offers: list[DeployableStatus]) -> list[DeployableStatus]:
    """Leave out the partitions that a card no longer has, and the whole of one that is cut."""
    cut = {offer.device_id for offer in offers if offer.part}
    shaped = {offer.device_id for offer in offers if not offer.missing_since} & cut
    return [offer for offer in offers if not (offer.missing_since and offer.device_id in shaped)]


def _with_whole_sets(profile: Profile, fleet: Alike) -> Alike:
    """For a profile that asks for whole linked sets, show each set as Placement has it."""
    if not any(sets.cards_in(kind) for group in profile.groups for kind in amounts(group)):
        return fleet

    def as_sets(host: list[DeployableCapacity]) -> list[DeployableCapacity]:
        shown = [card for card in host if not card.offer.whole_set]
        for first in host:
            if kind := first.offer.whole_set_class:
                cards = [card for card in host if card.offer.whole_set == first.offer.whole_set]
                worst = min(cards, key=lambda card: card.free)
                offer = replace(first.offer, resource_class=kind, links=None)
                free = worst.free * (len(cards) == len(first.offer.whole_set))
                shown.append(replace(worst, offer=offer, traits=first.traits, free=free))
        return shown

    return [(as_sets(host), names) for host, names in fleet]


def _whole_set_note(profile: Profile, fleet: Alike) -> list[str]:
    count = sum(
        deployable.free * len(names)
        for capacities, names in fleet
        for deployable in capacities
        if deployable.offer.whole_set and any(map(deployable.may_serve, profile.groups))
    )
    note = f"Of the free cards, {count} are for claims only: a VM gets their linked sets whole."
    return [note] if count else []


def _unclaimable_note(profile: Profile, fleet: Alike) -> list[str]:
    count = sum(
        deployable.free * len(names)
        for capacities, names in fleet
        for deployable in capacities
        if deployable.offer.host_driver_problem and any(map(deployable.may_serve, profile.groups))
    )
    note = f"Of the free cards, {count} cannot be claimed: the host's driver does not work."
    return [note] if count else []


def _reserved_note(profile: Profile, fleet: Alike) -> list[str]:
    count = sum(
        deployable.free * len(names)
        for capacities, names in fleet
        for deployable in capacities
        if deployable.bookings and any(map(deployable.may_serve, profile.groups))
    )
    note = (
        f"Of the free cards, {count} are reserved: no VM can have them, and another project's "
        "claim only if it ends before the reservation starts."
    )
    return [note] if count else []


def _capacity_of(
    offer: DeployableStatus, traits: frozenset[str], availability: HandleAvailability
) -> DeployableCapacity:
    """Count what is free as Placement would: the total, less what is reserved or held."""
    held = (
        int(availability.held)
        if offer.whole
        else sum(handle.held for handle in availability.handles)
    )
    if unavailability := offer.unavailability:
        return DeployableCapacity(
            offer=offer, traits=traits, free=0, held=held, state=unavailability.state
        )
    free = min(len(availability.takeable(offer)), offer.total - availability.reserved(offer))
    cause = availability.why_none_ready(offer) or next(
        filter(None, map(availability.blocking_error, availability.handles)), None
    )
    return DeployableCapacity(
        offer=offer,
        traits=traits,
        free=max(free, 0),
        held=held,
        state=cause.state if cause else "allocated",
    )
