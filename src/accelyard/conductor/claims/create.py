"""Make a claim: choose a host, take its cards in Placement, and hold them as any holder does.

Placement comes first, as for Nova, so that Nova is not sent to the same cards. The claim's row is
written before that, so whatever a crash leaves there is found and deleted. It stays `placing`
until Placement has been checked after the bind, so nobody is told of cards that it gives back.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from sqlalchemy import Connection

from accelyard.conductor.allocation import profiles, projects
from accelyard.conductor.allocation.allocate import allocate, bitstream_for
from accelyard.conductor.allocation.handle_selection import BindFailed
from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.claims import admission, lifecycle, programs, waiting
from accelyard.conductor.claims.allocations import ClaimAllocations
from accelyard.conductor.claims.scheduler import (
    NoCapacity,
    PendingChoices,
    Scheduler,
    allowed_hosts,
    groups_for,
)
from accelyard.conductor.fleet.cache import FleetCache
from accelyard.conductor.reservations.moves import Mover
from accelyard.conductor.work.images import Images
from accelyard.model.allocation.claims import (
    Claim,
    ClaimState,
    ClaimView,
    NewClaim,
    expiry,
)
from accelyard.model.allocation.holds import HandleRequest, Holder, HolderKind
from accelyard.model.allocation.needs import Need
from accelyard.model.allocation.profiles import (
    BitstreamRequest,
    Profile,
    amounts,
    bitstream_requests,
    ignored_keys,
    request_count,
)
from accelyard.model.caller import Caller
from accelyard.model.errors import (
    AccelyardError,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Unavailable,
)
from accelyard.model.events import Action
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.names import new_uuid
from accelyard.model.quotas.limits import NeverWithinQuota, OverQuota
from accelyard.model.reservations.drawing import Tenure
from accelyard.model.work import Source
from accelyard.openstack.peer import Refused
from accelyard.openstack.placement import Placement
from accelyard.store import claims, current_holds, deployables, events, hosts, work
from accelyard.store.database import Database, utcnow

MAX_TRIES = 40
# Each of these plans the whole queue.
TRIES_BEHIND_WAITERS = 5
# How long a repeated call waits for the first call with its key.
REPEAT_WAIT_S = 30


class ClaimCreator:
    def __init__(
        self,
        db: Database,
        fleet_cache: FleetCache,
        placement: Placement | None,
        allocations: ClaimAllocations,
        images: Images,
        rules: BindRules,
    ) -> None:
        self._fleet_cache = fleet_cache
        self._db = db
        self._placement = placement
        self._allocations = allocations
        self._images = images
        self._rules = rules
        self._choices = PendingChoices()
        # The queue needs this object, so it is set afterwards.
        self.turns: waiting.Turns
        # The key of each call that is under way -> the end of that call.
        self._keys_in_use: dict[str, threading.Event] = {}

    def create(self, caller: Caller, token: str, new: NewClaim) -> ClaimView:
        """Create a claim, or return the one that was already made with the same key."""
        project_id = (new.project_id or caller.project_id).strip()
        if not caller.sees(project_id):
            raise Forbidden("Only an admin may claim for another project.")
        if project_id != caller.project_id and not new.new_project:
            self._db.read(projects.check, caller, project_id)
        wanted = new.need or self._db.read(profiles.find, (new.profile or "").strip())
        scheduler = self.scheduler(wanted, new.host, new.selector)
        with self._after_earlier_call(new.key_in(project_id)):
            if new.queue:
                sources = self._check_may_wait(caller, token, project_id, wanted, scheduler)
                claim, fresh = self._db.write(_enqueue, caller, project_id, wanted, new, sources)
                if fresh:
                    self.turns.welcome(claim)
            else:
                placement = bool(self._placement)
                claim, fresh = self._db.write(_begin, caller, project_id, wanted, new, placement)
                if fresh:
                    self._place_or_fail(caller, token, claim, wanted, scheduler)
        return self._db.read(lifecycle.show, caller, claim.uuid)

    def scheduler(
        self, wanted: Profile | Need, host: str | None, selector: str | None
    ) -> Scheduler:
        among = self._db.read(allowed_hosts, host, selector) if host or selector else None
        return Scheduler(self._db, self._fleet_cache, wanted, among, bool(self._placement))

    def place_on(
        self,
        claim: Claim,
        host_id: int,
        units: Mapping[int, int],
        sources: Mapping[BitstreamRequest, Source],
        by: Caller | None = None,
    ) -> None:
        """Give a stored claim its cards, from these units (by deployable id) of one host.

        The claim must be `placing`, and marked `allocated` if there is a Placement. If this raises
        NoCapacity or any other error, it is still `placing`, and may have an allocation.
        """
        wanted = claim.need or self._db.read(profiles.find, claim.profile_name)
        owner = Caller(user_id=claim.user_id, project_id=claim.project_id, roles=frozenset())
        among = {host_id: self._db.read(hosts.get, host_id).name}
        scheduler = Scheduler(self._db, self._fleet_cache, wanted, among, bool(self._placement))
        scheduler.only_units = units
        # Units of one model count alike against a quota, which the bind checks in any case.
        if not claim.need or claim.need.mixed_models:
            scheduler.keep_within_quotas(claim.project_id, claim.user_id)
        self._place(by or owner, claim, wanted, scheduler, sources)

    def make_room_for(self, claim: Claim) -> bool:
        """Move reservations off cards that a stored claim could then have. Say whether any did."""
        with suppress(NoCapacity, NotFound, OverQuota):  # No move would help it.
            wanted = claim.need or self._db.read(profiles.find, claim.profile_name)
            scheduler, now = (
                self.scheduler(wanted, claim.asked_host, claim.asked_selector),
                utcnow(),
            )
            end = now + timedelta(seconds=claim.duration_s) if claim.duration_s else None
            scheduler.tenure = Tenure(project_id=claim.project_id, start=now, end=end)
            scheduler.keep_within_quotas(claim.project_id, claim.user_id)
            return not scheduler.best({}) and self._make_room(scheduler)
        return False

    @contextmanager
    def _after_earlier_call(self, key: str | None) -> Iterator[None]:
        """Wait for an earlier call with the same key, so that a repeat gets its outcome."""
        if key is None:
            yield
            return
        ended = threading.Event()
        while (earlier := self._keys_in_use.setdefault(key, ended)) is not ended:
            if not earlier.wait(REPEAT_WAIT_S):
                raise Unavailable("The claim with that key is still being made; try again.")
        try:
            yield
        finally:
            del self._keys_in_use[key]
            ended.set()

    def _place_or_fail(
        self, caller: Caller, token: str, claim: Claim, wanted: Profile | Need, scheduler: Scheduler
    ) -> None:
        try:
            scheduler.check_could_fit()
            scheduler.keep_within_quotas(claim.project_id, claim.user_id)
            sources = self._sources(token, claim.project_id, wanted)
            if not self._place_behind_waiters(caller, claim, scheduler, sources):
                self._place(caller, claim, wanted, scheduler, sources)
        except AccelyardError as error:
            refused = not isinstance(error, Unavailable | Refused)
            self._db.write(_give_up, caller, claim, str(error), refused=refused)
            raise Unavailable(str(error)) if isinstance(error, Refused) else error from None

    def _place_behind_waiters(
        self,
        caller: Caller,
        claim: Claim,
        scheduler: Scheduler,
        sources: Mapping[BitstreamRequest, Source],
    ) -> bool:
        """Give a claim only cards that no waiter wants. Return False if nobody waits."""
        tries = 0
        while room := self._room_left(claim, scheduler):
            try:
                self.place_on(claim, *room, sources, caller)
            except NoCapacity:
                if (tries := tries + 1) == TRIES_BEHIND_WAITERS:
                    raise
            else:
                return True
        return False

    def _room_left(self, claim: Claim, scheduler: Scheduler) -> tuple[int, dict[int, int]] | None:
        try:
            return self.turns.room_left(claim)
        except NoCapacity:
            if scheduler.best({}):
                raise
            # It is not the waiters that are in its way, and the scheduler can say what is.
            raise NoCapacity(scheduler.why_nowhere("")) from None

    def _check_may_wait(
        self,
        caller: Caller,
        token: str,
        project_id: str,
        wanted: Profile | Need,
        scheduler: Scheduler,
    ) -> dict[BitstreamRequest, Source]:
        """Refuse what no wait would help. Find the images now, since the token will not last."""
        scheduler.check_could_fit()
        if isinstance(wanted, Profile):
            waiting.check_could_fit(wanted, scheduler.kinds_of_host(current=True))
        try:
            scheduler.keep_within_quotas(project_id, caller.user_id)
        except OverQuota as error:
            if isinstance(error, NeverWithinQuota):
                raise
        return self._sources(token, project_id, wanted)

    def _sources(
        self, token: str, project_id: str, wanted: Profile | Need
    ) -> dict[BitstreamRequest, Source]:
        images = {image for group in groups_for(wanted, []) for image in bitstream_requests(group)}
        return {image: self._images.resolve(image, token, project_id) for image in images}

    def _place(
        self,
        caller: Caller,
        claim: Claim,
        wanted: Profile | Need,
        scheduler: Scheduler,
        sources: Mapping[BitstreamRequest, Source],
    ) -> None:
        """Choose cards and try to take them, until that succeeds or no host has room."""
        scheduler.tenure = Tenure(project_id=claim.project_id, start=utcnow(), end=claim.expires_at)
        last_failure, races, may_move = "", 0, True
        while races < MAX_TRIES:
            limits_known = len(scheduler.limits)
            with self._choices.choose(scheduler) as choice:
                if not choice:
                    if may_move and self._make_room(scheduler):
                        may_move = False
                        continue
                    raise NoCapacity(scheduler.why_nowhere(last_failure))
                chosen = [deployable.offer for deployable in choice]
                failure = self._try(caller, claim, wanted, chosen, sources, scheduler)
            if failure is None:
                return
            last_failure = failure
            # A try that found a new limit is not counted, since there are only so many cards.
            races += len(scheduler.limits) == limits_known
        raise NoCapacity(f"Others took the cards first, {MAX_TRIES} times over. {last_failure}")

    def _make_room(self, scheduler: Scheduler) -> bool:
        """Move reservations to other cards, if that gives the claim room and keeps them too."""
        mover, tenure, fixed = Mover(self._db, bool(self._placement)), scheduler.tenure, set[str]()
        for _ in range(MAX_TRIES):
            if not (devices := scheduler.reserved_in_the_way(fixed)):
                break
            if not (stuck := mover.clear(devices, tenure.project_id, tenure.start, tenure.end)):
                return True
            fixed |= stuck
        return False

    def _try(
        self,
        caller: Caller,
        claim: Claim,
        wanted: Profile | Need,
        chosen: list[DeployableStatus],
        sources: Mapping[BitstreamRequest, Source],
        scheduler: Scheduler,
    ) -> str | None:
        """Try to take the chosen cards. On failure, update the scheduler and return the reason."""
        counts = (sum(amounts(group).values()) for group in groups_for(wanted, chosen))
        try:
            self._allocations.allocate(claim, zip(chosen, counts, strict=True))
            if not self._take(caller, claim, wanted, chosen, sources):
                return "Placement gave the same cards to another."
        except BindFailed as error:
            # The host has not changed, so trying again would fail too.
            if not scheduler.reread(chosen[0].host_id):
                scheduler.limits |= {offer.provider_uuid: 0 for offer in chosen}
            return str(error)
        except Refused as error:
            if not self._placement or error.status not in (400, 409):
                raise
            for offer in chosen:
                if not offer.kept_from_nova:
                    room = self._placement.free_on(offer.provider_uuid)
                    scheduler.limits[offer.provider_uuid] = max(room, 0)
            return "Placement has no room on the cards that are free here."
        with suppress(Unavailable):  # The claim is made, so this must not fail the call.
            self._fleet_cache.reread(chosen[0].host_id)
        return None

    def _take(
        self,
        caller: Caller,
        claim: Claim,
        wanted: Profile | Need,
        chosen: list[DeployableStatus],
        sources: Mapping[BitstreamRequest, Source],
    ) -> bool:
        """Bind the allocated cards. Return False, holding nothing, if another has them too.

        Placement on MariaDB gives the last unit to all who ask at the same moment. Only one bind
        would succeed. The claim gives way because it can choose again, while an instance would end
        in ERROR.
        """

        def bind(*, confirm: bool) -> None:
            rules = self._rules
            self._db.write(_bind, caller, claim, wanted, chosen, rules, sources, confirm=confirm)

        if not (placement := self._placement):
            bind(confirm=True)
            return True
        providers = {offer.provider_uuid for offer in chosen if not offer.kept_from_nova}
        if all(placement.free_on(uuid) >= 0 for uuid in providers):
            bind(confirm=False)
            # A card that will need cleaning is reserved once it is held, and so has no room.
            shared = (
                provider
                for provider in providers
                if placement.allocations_on(provider).keys() - {claim.uuid}
            )
            overbooked = any(placement.free_on(uuid) < 0 for uuid in shared)
            if not (overbooked and self._db.write(lifecycle.give_back, claim)):
                self._db.write(_confirm, caller, claim.uuid, chosen)
                return True
        placement.deallocate(claim.uuid)
        return False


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
        bitstream = bitstream_for(claim.profile_name, group, offer)
        request = HandleRequest(
            offer=offer,
            holder_uuid=claim.uuid,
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
        kind=HolderKind.CLAIM, uuid=claim.uuid, project_id=claim.project_id, user_id=claim.user_id
    )
    allocate(conn, holder, requests, rules, now := utcnow())
    profile_id = wanted.id if isinstance(wanted, Profile) else None
    claims.update(conn, claim, host_name=chosen[0].host_name, profile_id=profile_id, started_at=now)
    return [current[offer.provider_uuid] for offer in chosen]


def _begin(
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
    claims.add(
        conn,
        uuid=(uuid := new_uuid()),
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
    return lifecycle.find(conn, caller, uuid), True


def _enqueue(
    conn: Connection,
    caller: Caller,
    project_id: str,
    wanted: Profile | Need,
    new: NewClaim,
    sources: Mapping[BitstreamRequest, Source],
) -> tuple[Claim, bool]:
    claim, fresh = _begin(conn, caller, project_id, wanted, new, placement=False)
    if fresh:
        waiting.join(conn, caller, claim, sources, attended=new.attended)
    return claim, fresh


def _bind(
    conn: Connection,
    caller: Caller,
    begun: Claim,
    wanted: Profile | Need,
    chosen: list[DeployableStatus],
    rules: BindRules,
    sources: Mapping[BitstreamRequest, Source],
    *,
    confirm: bool,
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
    if confirm:
        _confirm(conn, caller, claim.uuid, chosen)


def _confirm(conn: Connection, caller: Caller, uuid: str, chosen: list[DeployableStatus]) -> None:
    """Finish placing a claim that has its cards, and record its event.

    Since the bind it may have been released, or its cards may have become ready.
    """
    hosts.lock(conn, chosen[0].host_id)
    claim = lifecycle.find(conn, caller, uuid)
    if claim.state == ClaimState.PLACING and claim.host_name:
        unready = any(hold.waiting for hold in current_holds.of_consumer(conn, uuid))
        claims.update(conn, claim, state=ClaimState.WAITING if unready else ClaimState.ACTIVE)
    if claim.host_name:
        cards = ", ".join(dict.fromkeys(offer.address for offer in chosen))
        detail = f"{claim.profile_name} on {claim.host_name}: {cards}"
        events.record(conn, caller, Action.CLAIM_CREATE, uuid, detail, claim.project_id)


def _give_up(conn: Connection, caller: Caller, begun: Claim, reason: str, *, refused: bool) -> None:
    lifecycle.abandon(conn, caller, begun, reason, refused=refused)
    # Someone else may have ended it and cleared up, before we allocated.
    claims.note_allocated(conn, begun, allocated=begun.allocated)
