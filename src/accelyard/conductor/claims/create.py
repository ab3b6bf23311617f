"""Make a claim: choose a host, take its cards in Placement, and hold them as any holder does.

Placement comes first, as for Nova, so that Nova is not sent to the same cards. The claim's row is
written before that, so whatever a crash leaves there is found and deleted. It stays `placing`
until Placement has been checked after the bind, so nobody is told of cards that it gives back.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta

from accelyard.conductor.allocation import profiles, projects
from accelyard.conductor.allocation.handle_selection import BindFailed
from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.claims import lifecycle, shared_slots, steps, waiting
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
    ClaimView,
    NewClaim,
)
from accelyard.model.allocation.needs import Need
from accelyard.model.allocation.profiles import (
    BitstreamRequest,
    Profile,
    amounts,
    bitstream_requests,
)
from accelyard.model.caller import Caller
from accelyard.model.errors import (
    AccelyardError,
    Forbidden,
    NotFound,
    Unavailable,
)
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.quotas.limits import NeverWithinQuota, OverQuota
from accelyard.model.reservations.drawing import Tenure
from accelyard.model.work import Source
from accelyard.openstack.peer import Refused
from accelyard.openstack.placement import Placement
from accelyard.store import hosts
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
        wanted = new.need or self._db.read(steps.profile_named, (new.profile or "").strip())
        scheduler = self.scheduler(wanted, new.host, new.selector)
        with self._after_earlier_call(new.key_in(project_id)):
            if new.queue:
                sources = self._check_may_wait(caller, token, project_id, wanted, scheduler)
                claim, fresh = self._db.write(
                    steps.enqueue, caller, project_id, wanted, new, sources
                )
                if fresh:
                    self.turns.welcome(claim)
            else:
                placement = bool(self._placement)
                claim, fresh = self._db.write(
                    steps.begin, caller, project_id, wanted, new, placement
                )
                if fresh:
                    self._place_or_fail(caller, token, claim, wanted, scheduler)
        return self._db.read(lifecycle.show, caller, claim.uuid)

    def scheduler(
        self, wanted: Profile | Need, host: str | None, selector: str | None
    ) -> Scheduler:
        among = self._db.read(allowed_hosts, host, selector) if host or selector else None
        near, far = self._db.read(shared_slots.offers_by_reach, among)
        if among and any(shared_slots.may_serve(offer, wanted) for offer in near):
            among[near[0].host_id] = near[0].host_name
        scheduler = Scheduler(self._db, self._fleet_cache, wanted, among, bool(self._placement))
        scheduler.limits |= {offer.provider_uuid: 0 for offer in far}
        return scheduler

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
            self._db.write(steps.give_up, caller, claim, str(error), refused=refused)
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
            self._allocations.give_way_to_vms(chosen)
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
            self._fleet_cache.capacities.note_change(chosen[0].host_id)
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
            self._db.write(
                steps.bind, caller, claim, wanted, chosen, rules, sources, at_once=confirm
            )

        # A loan's claims start together, once it has all its cards.
        starts = not claim.loan_uuid
        if not (placement := self._placement):
            bind(confirm=starts)
            return True
        providers = {offer.provider_uuid for offer in chosen if not offer.kept_from_nova}
        used = {uuid: placement.allocations_on(uuid) for uuid in providers}
        if not _overbooked(placement, claim, used):
            bind(confirm=False)
            used = {uuid: placement.allocations_on(uuid) for uuid in providers}
            # Clearing up after a waiter's earlier start may have deleted this allocation.
            deleted = any(claim.uuid not in consumers for consumers in used.values())
            lost = deleted or _overbooked(placement, claim, used)
            if not (lost and self._db.write(lifecycle.give_back, claim)):
                if starts:
                    self._db.write(steps.confirm, caller, claim.uuid, chosen)
                return True
        placement.deallocate(claim.uuid)
        return False


def _overbooked(placement: Placement, claim: Claim, used: Mapping[str, Mapping[str, int]]) -> bool:
    """Return whether the claim shares a provider with others, and that has too few units for all.

    `used` has the units of each consumer, by provider. One that the claim has to itself may well
    have no room, since a card that will need cleaning is reserved once it is held.
    """
    return any(
        consumers.keys() - {claim.uuid} and sum(consumers.values()) > placement.capacity(uuid)
        for uuid, consumers in used.items()
    )
