"""The transactions that make a claim. `create.py` calls Placement between them."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from accelyard.conductor.allocation import profiles
from accelyard.conductor.allocation.allocate import allocate, bitstream_for
from accelyard.conductor.allocation.handle_selection import BindFailed
from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.claims import admission, lifecycle, programs, shared_slots, waiting
from accelyard.conductor.claims.scheduler import (
    groups_for,
)
from accelyard.model.allocation.claims import (
    Claim,
    ClaimState,
    NewClaim,
    expiry,
)
from accelyard.model.allocation.holds import HandleRequest, Holder, HolderKind
from accelyard.model.allocation.needs import Need
from accelyard.model.allocation.profiles import (
    BitstreamRequest,
    Profile,
    amounts,
    ignored_keys,
    request_count,
)
from accelyard.model.caller import Caller
from accelyard.model.errors import (
    Conflict,
    Invalid,
    NotFound,
)
from accelyard.model.events import Action
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.names import new_uuid
from accelyard.model.work import Source
from accelyard.store import claims, current_holds, deployables, events, hosts, work
from accelyard.store.database import utcnow


def hold_cards(
    conn: Connection,
    claim: Claim,
    wanted: Profile | Need,
    chosen: Sequence[DeployableStatus],
    rules: BindRules,
    sources: Mapping[BitstreamRequest, Source],
) -> list[DeployableStatus]:
    """Give the claim its handles on the chosen deployables, and return those as they are now.

    The caller has locked the host. The deployables are read again, as they may have changed.
    """
    current = deployables.by_provider(conn, {offer.provider_uuid for offer in chosen})
    requests = []
    for group, earlier in zip(groups_for(wanted, chosen), chosen, strict=True):
        offer = current.get(earlier.provider_uuid)
        if not (
            offer and offer.host_id == earlier.host_id and offer.resource_class in amounts(group)
        ):
            raise BindFailed(f"Deployable {earlier.name} has changed since it was chosen.")
        if earlier.reserved and not offer.reserved:  # It would lack an allocation in Placement.
            raise BindFailed(f"The reservation of {earlier.name} has just ended.")
        if earlier.whole_set and not offer.whole_set:  # So would this.
            raise BindFailed(f"The linked set of {earlier.name} has just changed.")
        bitstream = bitstream_for(claim.profile_name, group, offer)
        request = HandleRequest(
            offer=offer,
            holder_uuid=claim.loan_uuid or claim.uuid,
            profile_name=claim.profile_name,
            group=group,
            source=sources[bitstream] if bitstream else None,
        )
        count = request_count(group)
        if claim.need and offer.whole:  # Such a card may have a handle for each of its functions.
            count = len(
                work.handle_availability(conn, [offer])[offer.deployable_id].takeable(offer)
            )
        requests += [request] * max(count, 1)
    holder = Holder(
        kind=HolderKind.LOAN if claim.loan_uuid else HolderKind.CLAIM,
        uuid=claim.uuid,
        project_id=claim.project_id,
        user_id=claim.user_id,
    )
    allocate(conn, holder, requests, rules, now := utcnow())
    profile_id = wanted.id if isinstance(wanted, Profile) else None
    claims.update(
        conn,
        claim,
        host_name=shared_slots.host_of(conn, claim, chosen),
        profile_id=profile_id,
        started_at=now,
    )
    return [current[offer.provider_uuid] for offer in chosen]


def begin(
    conn: Connection,
    caller: Caller,
    project_id: str,
    wanted: Profile | Need,
    new: NewClaim,
    placement: bool,
) -> tuple[Claim, bool]:
    """Add the claim's row, unless one has its key. Return the claim, and whether it is new."""
    now, key = utcnow(), new.key_in(project_id)
    need, name = (wanted, wanted.summary) if isinstance(wanted, Need) else (None, wanted.name)
    if earlier := claims.by_key(conn, key) if key else None:
        hosts_named = {host.strip().lower() for host in (new.host, earlier.host_name) if host}
        if (earlier.profile_name, earlier.need) != (name, need) or len(hosts_named) > 1:
            raise Conflict(f"That key belongs to the claim {earlier.uuid}, which is not the same.")
        return earlier, False
    if problem := ignored_keys(groups_for(wanted, [])):
        raise Invalid(f"The device profile {name} cannot be claimed. {problem}")
    new = admission.within_longest(conn, project_id, caller.user_id, new)
    expires_at = expiry(now, new.duration) if new.duration else None
    claim = claims.add(
        conn,
        uuid=new_uuid(),
        key_hash=key,
        state=ClaimState.PLACING,
        project_id=project_id,
        user_id=caller.user_id,
        profile_name=name,
        need=need,
        asked_host=new.host and new.host.strip(),
        asked_selector=new.selector,
        created_at=now,
        duration_s=int((expires_at - now).total_seconds()) if expires_at else None,
        expires_at=expires_at,
        release_on_expiry=new.release_on_expiry,
        allocated=placement,
        **programs.columns(conn, new, now),
    )
    return claim, True


def enqueue(
    conn: Connection,
    caller: Caller,
    project_id: str,
    wanted: Profile | Need,
    new: NewClaim,
    sources: Mapping[BitstreamRequest, Source],
) -> tuple[Claim, bool]:
    claim, fresh = begin(conn, caller, project_id, wanted, new, placement=False)
    if fresh:
        waiting.join(conn, caller, claim, sources, attended=new.attended)
    return claim, fresh


def bind(
    conn: Connection,
    caller: Caller,
    begun: Claim,
    wanted: Profile | Need,
    chosen: list[DeployableStatus],
    rules: BindRules,
    sources: Mapping[BitstreamRequest, Source],
    *,
    at_once: bool,
) -> None:
    """Hold the chosen cards for a claim, unless it has ended meanwhile."""
    hosts.lock(conn, chosen[0].host_id)
    claim = lifecycle.find(conn, caller, begun.uuid)
    # It was ended meanwhile, perhaps before we allocated, or another pass has placed it.
    if claim.state != ClaimState.PLACING or claim.host_name:
        claims.note_allocated(conn, claim, allocated=begun.allocated)
        return
    if isinstance(wanted, Profile) and profiles.find(conn, wanted.uuid) != wanted:
        raise Conflict(f"The device profile {wanted.name} has just been replaced.")
    admission.admit(conn, claim, hold_cards(conn, claim, wanted, chosen, rules, sources))
    if at_once:
        _confirm(conn, caller, lifecycle.find(conn, caller, claim.uuid), chosen)


def confirm(conn: Connection, caller: Caller, uuid: str, chosen: list[DeployableStatus]) -> None:
    """Finish placing a claim that has its cards, and record its event.

    Since the bind it may have been released, or its cards may have become ready.
    """
    hosts.lock(conn, chosen[0].host_id)
    _confirm(conn, caller, lifecycle.find(conn, caller, uuid), chosen)


def _confirm(
    conn: Connection, caller: Caller, claim: Claim, chosen: list[DeployableStatus]
) -> None:
    if claim.state == ClaimState.PLACING and claim.host_name:
        unready = any(hold.waiting for hold in current_holds.of_consumer(conn, claim.uuid))
        claims.update(conn, claim, state=ClaimState.WAITING if unready else ClaimState.ACTIVE)
    if claim.host_name:
        cards = ", ".join(dict.fromkeys(offer.address for offer in chosen))
        detail = f"{claim.profile_name} on {claim.host_name}: {cards}"
        events.record(conn, caller, Action.CLAIM_CREATE, claim.uuid, detail, claim.project_id)


def give_up(conn: Connection, caller: Caller, begun: Claim, reason: str, *, refused: bool) -> None:
    lifecycle.abandon(conn, caller, begun, reason, refused=refused)
    # Someone else may have ended it and cleared up, before we allocated.
    claims.note_allocated(conn, begun, allocated=begun.allocated)


def profile_named(conn: Connection, name: str) -> Profile:
    try:
        return profiles.find(conn, name)
    except NotFound as error:
        raise NotFound(f"{error} A model of card is asked for with --model.") from None
