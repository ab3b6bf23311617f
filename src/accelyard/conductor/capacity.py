"""How many more of a profile fit, and why not."""

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor import profiles
from accelyard.conductor.fleet import traits_of
from accelyard.model import capacity
from accelyard.model.capacity import Stock
from accelyard.model.profiles import Profile
from accelyard.model.records import Offer
from accelyard.model.upkeep import Upkeep
from accelyard.store import devices, offers, work

ONLY_ACCELERATORS = "This counts accelerators only, not CPU or RAM."


class HostCapacity(Struct, frozen=True):
    host: str
    fits: int
    # Why none does.
    reason: str | None


class Capacity(Struct, frozen=True):
    profile: str
    fits: int
    # False if some host was too intricate to search in full, so that more might fit.
    exact: bool
    notes: list[str]
    # None for a caller who may not see hosts.
    hosts: list[HostCapacity] | None


def stock(conn: Connection, host_id: int | None, placement: bool) -> dict[str, list[Stock]]:
    """By host."""
    return stock_of(conn, offers.every(conn, host_id), placement)


def stock_of(conn: Connection, found: list[Offer], placement: bool) -> dict[str, list[Stock]]:
    attributes = devices.attributes_of(conn, [offer.deployable_id for offer in found])
    upkeep, by_host = work.upkeep(conn, found), defaultdict(list)
    for offer in found:
        traits = frozenset(traits_of(attributes[offer.deployable_id]))
        one = _stock(offer, traits, upkeep[offer.deployable_id])
        if placement and one.free and not offer.root_name:
            one = replace(one, free=0, state="not in Placement")
        by_host[offer.host_name].append(one)
    return dict(by_host)


def of_profile(conn: Connection, name: str, *, with_hosts: bool, placement: bool) -> Capacity:
    profile, hosts = profiles.find(conn, name), stock(conn, None, placement)
    fits = {host: capacity.fit(profile.groups, theirs) for host, theirs in hosts.items()}
    detail = (
        HostCapacity(host, times, None if times else capacity.why_not(profile.groups, hosts[host]))
        for host, (times, _) in sorted(fits.items(), key=lambda pair: (-pair[1].times, pair[0]))
    )
    return Capacity(
        profile.name,
        sum(fit.times for fit in fits.values()),
        all(fit.exact for fit in fits.values()),
        [*_advice(profile, hosts), ONLY_ACCELERATORS],
        list(detail) if with_hosts else None,
    )


def warnings(conn: Connection, profile: Profile) -> list[str]:
    return _advice(profile, stock(conn, None, placement=False))


def _advice(profile: Profile, hosts: dict[str, list[Stock]]) -> list[str]:
    return capacity.advice(profile.groups, [one for theirs in hosts.values() for one in theirs])


def _stock(offer: Offer, traits: frozenset[str], upkeep: Upkeep) -> Stock:
    """Free as Placement would have it: the total, less what is reserved and what is held."""
    held = int(upkeep.held) if offer.whole else sum(handle.held for handle in upkeep.handles)
    if withdrawal := offer.withdrawal:
        return Stock(offer, traits, 0, held, withdrawal.state)
    free = min(len(upkeep.takeable(offer)), offer.total - upkeep.reserved(offer))
    cause = upkeep.hindrance(offer) or next(
        filter(None, map(upkeep.obstacle, upkeep.handles)), None
    )
    return Stock(offer, traits, max(free, 0), held, cause.state if cause else "allocated")
