"""Let a claim that is for one host hold the slots of the shared devices that the host reaches.

All shared devices are scheduled as one host, `_shared`, so a slot has one queue for the fleet.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from accelyard.conductor.allocation.handle_selection import BindFailed
from accelyard.conductor.claims.scheduler import allowed_hosts
from accelyard.model.allocation.claims import Claim
from accelyard.model.allocation.needs import Need, facts_of
from accelyard.model.allocation.profiles import Profile, amounts
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.inventory.shared_reports import reaches
from accelyard.store import deployables, shared_devices


def offers_by_reach(
    conn: Connection, among: Mapping[int, str] | None
) -> tuple[list[DeployableStatus], list[DeployableStatus]]:
    """Return the shared deployables that one of these hosts reaches, and those that none does.

    A claim that may be on any host needs neither list.
    """
    host_names = among.values() if among else ()
    reach = shared_devices.reach(conn) if among else {}
    offers = deployables.of_devices(conn, list(reach)) if reach else []
    near = {key for key, names in reach.items() if any(reaches(names, h) for h in host_names)}
    return (
        [offer for offer in offers if offer.device_id in near],
        [offer for offer in offers if offer.device_id not in near],
    )


def host_of(conn: Connection, claim: Claim, chosen: Sequence[DeployableStatus]) -> str:
    """Return the host on which a claim uses these deployables, whose own host is locked."""
    if not chosen[0].is_shared:
        return chosen[0].host_name
    reach = shared_devices.reach(conn)
    allowed = allowed_hosts(conn, claim.asked_host, claim.asked_selector)
    for name in reach[chosen[0].device_id] if allowed is None else allowed.values():
        if all(reaches(reach[offer.device_id], name) for offer in chosen):
            return name
    devices = " and ".join(dict.fromkeys(offer.address for offer in chosen))
    raise BindFailed(f"No host that the claim may be on reaches {devices}.")


def may_serve(offer: DeployableStatus, wanted: Profile | Need) -> bool:
    """Return whether a shared deployable is of a kind that is asked for."""
    if isinstance(wanted, Need):
        return wanted.meets(facts_of(offer))
    return any(offer.resource_class in amounts(group) for group in wanted.groups)
