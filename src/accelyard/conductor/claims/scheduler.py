"""Find cards for a claim. The fleet cache says where to look, and the database what is there."""

import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.fleet.cache import FleetCache
from accelyard.conductor.fleet.capacity import Alike, for_claims, judge
from accelyard.model.allocation import capacity, need_fit, shapes
from accelyard.model.allocation.capacity import DeployableCapacity
from accelyard.model.allocation.needs import Need, facts_of
from accelyard.model.allocation.profiles import Group, Profile, amounts
from accelyard.model.errors import Conflict, NotFound, quoted
from accelyard.model.inventory import labels
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.names import SHARED_HOST, listed
from accelyard.model.quotas import fit as quota_fit
from accelyard.model.quotas.limits import OverQuota
from accelyard.model.reservations import drawing
from accelyard.store import hosts, quotas
from accelyard.store.database import Database, utcnow

HOSTS_NAMED = 3


class NoCapacity(Conflict):
    code = "no_capacity"


class NeverFits(NoCapacity):
    """There would be no room even if every card were free, so waiting would not help."""


class Scheduler:
    """Chooses the deployables for one claim, and remembers what its failed tries have shown."""

    def __init__(
        self,
        db: Database,
        fleet_cache: FleetCache,
        wanted: Profile | Need,
        among: Mapping[int, str] | None,
        placement: bool,
    ) -> None:
        """`among` has the hosts that it may choose, as `allowed_hosts` returns them."""
        self._db = db
        self._capacities = fleet_cache.capacities
        self._wanted = wanted
        self._among = among
        self._only_host = next(iter(among)) if among and len(among) == 1 else None
        self._placement = placement
        # By deployable id: the only units that it may choose from.
        self.only_units: Mapping[int, int] | None = None
        # Which cards may be given together.
        self.permitted: need_fit.Permitted = need_fit.always
        # This decides which reserved cards it may have.
        self.tenure = drawing.Tenure(project_id="", start=utcnow(), end=None)
        # By host id: what has been checked with the database, and what the fleet cache expects.
        self._read: dict[int, list[DeployableCapacity]] = {}
        self._hints: dict[int, list[DeployableCapacity]] = {}
        # Provider -> the most that may be taken, where that is less than our own tables say.
        self.limits: dict[str, int] = {}
        self._has_caught_up = False

    def best(self, chosen_by_others: Mapping[str, int]) -> list[DeployableCapacity] | None:
        """Return a deployable for each group, or None if a fresh read shows no room.

        It avoids the units, by provider, that other claims are about to take. If there is nothing
        else it competes for them, since those claims may yet fail.
        """
        # What has been read before may be out of date, and so may the hints.
        if self._read or not self._only_host:
            if deployables := self._best(chosen_by_others, current=False):
                return deployables
            self._read = {}
        if self._only_host:
            self._look_at(self._only_host)
        if deployables := self._best(chosen_by_others, current=True):
            return deployables
        return self._best({}, current=False) if chosen_by_others else None

    def units(self, deployables: list[DeployableCapacity]) -> Counter[str]:
        """Count, by provider, the units that the claim takes of these deployables."""
        units = Counter[str]()
        groups = groups_for(self._wanted, [deployable.offer for deployable in deployables])
        for group, deployable in zip(groups, deployables, strict=True):
            units[deployable.offer.provider_uuid] += sum(amounts(group).values())
        return units

    def reread(self, host_id: int) -> bool:
        """Read a host from the database, and return whether it differs from the last read."""
        before = self._read.get(host_id)
        self._look_at(host_id, trusting=False)
        return self._read[host_id] != before

    def check_could_fit(self) -> None:
        """Raise NeverFits, saying what would fit, if there is no room even with every card free."""
        if not isinstance(need := self._wanted, Need):
            return
        if not need_fit.why_never(need, self.kinds_of_host(current=False)):
            return
        if reason := need_fit.why_never(need, self.kinds_of_host(current=True)):
            where = f" on {need.host}" if need.host else ""
            where += f" where {need.selector}" if need.selector else ""
            message = f"{need.summary} can never fit{where}. {reason}"
            if self._among and (others := self._elsewhere(need)):
                message += f" It could fit on {others}."
            raise NeverFits(message)

    def keep_within_quotas(self, project_id: str, user_id: str) -> None:
        """Choose only cards that the quotas allow. Raise OverQuota if they allow none that suit."""
        ledger = self._db.read(quotas.ledger, project_id)
        self.permitted = quota_fit.permitted_by(ledger, project_id, user_id)
        if self.permitted is not need_fit.always:
            with suppress(OverQuota):  # Only a refusal needs the fleet as it is now.
                kinds = self.kinds_of_host(current=False)
                quota_fit.check(self._wanted, kinds, ledger, project_id, user_id)
                return
            kinds = self.kinds_of_host(current=True)
            quota_fit.check(self._wanted, kinds, ledger, project_id, user_id)

    def kinds_of_host(self, *, current: bool) -> list[list[DeployableCapacity]]:
        """Return the deployables of the hosts that it may choose, once for those that are alike.

        A host whose cards are cut on demand is also listed in each shape that it could take.
        """
        kinds = self._kinds_as_they_are(current=current)
        return [*kinds, *(other for host in kinds for other in shapes.other_shapes(host))]

    def _look_at(self, host_id: int, *, trusting: bool = True) -> None:
        capacities = self._capacities.on_host(host_id, trusting=trusting)
        self._read[host_id] = [deployable.for_claims() for deployable in capacities]

    def _kinds_as_they_are(self, *, current: bool) -> list[list[DeployableCapacity]]:
        if self._only_host:
            if current or self._only_host not in self._read:
                self._look_at(self._only_host)
            return [self._read[self._only_host]]
        self._catch_up(fully=current)
        return [*self._capacities.examples(among=self._among).values()]

    def _catch_up(self, *, fully: bool) -> None:
        """Refresh the cache's hints once for each claim, since on a busy fleet that is costly."""
        if fully or not self._has_caught_up:
            self._capacities.catch_up(fully=fully)
            self._has_caught_up = True

    def hosts_with_room(self) -> list[str]:
        """Name the hosts that it may choose and that have room now, going by the fleet cache."""
        self._catch_up(fully=True)
        return sorted(
            name for host, names in self._alike() if self._choose({0: host}) for name in names
        )

    def could_be_cut_for(self, need: Need) -> bool:
        """Return whether the queue might cut an instance for the need, on a host that it allows."""
        cards = (card for host in self.kinds_of_host(current=False) for card in host)
        return any(
            card.cuts and card.offer.part and need.meets(facts_of(card.offer)) for card in cards
        )

    def why_nowhere(self, last_failure: str) -> str:
        """Explain why no host has room. `last_failure` is why the last try failed, if one did."""
        if self.permitted is not need_fit.always and not last_failure:
            kinds = dict(enumerate(host for host, _ in self._in_reach()))
            if quota_fit.choose(self._wanted, kinds, need_fit.always):
                last_failure = "The free cards that suit it would be over a quota."
        if isinstance(profile := self._wanted, Need):
            fleet = ((host, len(names)) for host, names in self._in_reach())
            causes = [last_failure] if last_failure else need_fit.why_not_now(profile, fleet)
            causes += self._if_shorter() + self._if_reshaped()
            return " ".join((f"There is no room for {profile.summary}.", *causes))
        everything = [
            deployable
            for host in (self._hints | self._read).values()
            for deployable in self.tenure.view_of(host)
        ]
        causes = [last_failure] if last_failure else capacity.advice(profile.groups, everything)
        if self._only_host and not last_failure:
            causes = [f"On that host: {capacity.why_not(profile.groups, everything)}."]
        if not causes:
            causes = judge(profile, self._in_reach(), with_hosts=False).reasons
        problems = (
            deployable.offer.host_driver_problem
            for deployable in everything
            if any(map(deployable.may_serve, profile.groups))
        )
        if problem := next(filter(None, problems), None):
            causes.append(f"A host says: {problem.rstrip('.')}.")
        return " ".join(
            (
                f"There is no room for {profile.name}.",
                *causes,
                *self._if_shorter(),
                *self._if_reshaped(),
            )
        )

    def reserved_in_the_way(self, fixed: Collection[str]) -> set[str]:
        """Return the devices that would give it room if their reservations moved, if any would.

        `fixed` has those whose reservations cannot move.
        """
        if self.only_units is not None:
            return set()
        for host_id, host in self._capacities.examples(self._read, self._among).items():
            if any(card.free and self.tenure.is_barred_from(card) for card in host):
                self._look_at(host_id)
        fleet = {
            key: [self._limited(card, {}) for card in host] for key, host in self._read.items()
        }
        choice = drawing.choose_if_moved(fleet, self.tenure, fixed, self._choose_free)
        return {card.offer.device_uuid for card in choice[1]} if choice else set()

    def _if_shorter(self) -> list[str]:
        kinds = dict(enumerate(host for host, _ in self._alike()))
        return [*filter(None, [drawing.shorter_would_fit(kinds, self.tenure, self._choose_free)])]

    def _if_reshaped(self) -> list[str]:
        others = (other for host, _ in self._alike() for other in shapes.other_shapes(host))
        made = ([card for card in host if card.cuts] for host in others)
        if self.only_units is None and self._choose_free(dict(enumerate(made))):
            return ["Cards are cut and put together for claims that wait: add --wait or --queue."]
        return []

    def _in_reach(self) -> Alike:
        return [(self.tenure.view_of(host), names) for host, names in self._alike()]

    def _alike(self) -> Alike:
        """Return the hosts that it may choose, as it last saw them."""
        if self._among and (own := self._read.get(self._only_host or 0)):
            return [(own, [*self._among.values()])]
        self._catch_up(fully=False)
        fleet = for_claims(self._capacities.alike())
        if self._among is None:
            return fleet
        allowed = set(self._among.values())
        return [(host, kept) for host, names in fleet if (kept := [*allowed.intersection(names)])]

    def _elsewhere(self, need: Need) -> str:
        self._catch_up(fully=True)
        fleet = self._capacities.alike()
        names = sorted(
            name for host, names in fleet if need_fit.could_fit(need, host) for name in names
        )
        if names == [SHARED_HOST]:
            return "a host that reaches the shared device"
        return listed(names, most=HOSTS_NAMED)

    def _choose(
        self, fleet: Mapping[int, list[DeployableCapacity]]
    ) -> tuple[int, list[DeployableCapacity]] | None:
        return drawing.choose(fleet, self.tenure, self._choose_free)

    def _choose_free(self, fleet: Mapping[int, drawing.Host]) -> drawing.Choice | None:
        return quota_fit.choose(self._wanted, fleet, self.permitted)

    def _best(
        self, chosen_by_others: Mapping[str, int], *, current: bool
    ) -> list[DeployableCapacity] | None:
        if not self._only_host:
            self._catch_up(fully=current)
        # The host that seems best is checked with the database, until the best is one already read.
        while True:
            if not self._only_host:
                self._hints = {
                    key: [deployable.for_claims() for deployable in host]
                    for key, host in self._capacities.examples(self._read, self._among).items()
                }
            known = {
                key: [self._limited(deployable, chosen_by_others) for deployable in host]
                for key, host in self._read.items()
            }
            if not (choice := self._choose(known | self._hints)):
                return None
            host_id, fit = choice
            if host_id in known:
                return fit
            self._look_at(host_id)

    def _limited(
        self, deployable: DeployableCapacity, chosen_by_others: Mapping[str, int]
    ) -> DeployableCapacity:
        """Return the deployable without the units that are known to be out of reach."""
        provider_uuid = deployable.offer.provider_uuid
        chosen = min(chosen_by_others.get(provider_uuid, 0), deployable.free)
        free = min(self.limits.get(provider_uuid, deployable.free), deployable.free - chosen)
        if self.only_units is not None:
            free = min(free, self.only_units.get(deployable.offer.deployable_id, 0))
        return (
            replace(deployable, free=free, held=deployable.held + chosen)
            if free < deployable.free
            else deployable
        )


def allowed_hosts(
    conn: Connection, host: str | None, selector: str | None
) -> dict[int, str] | None:
    """Return the names, by id, of the hosts that a claim asks to be on. None is any host."""
    among = None if selector is None else hosts.selected(conn, labels.selector(selector))
    if host:
        if not (named := hosts.by_name(conn, host.strip())):
            raise NotFound(f"No host {quoted(host)} has an agent.")
        if among is not None and named.id not in among:
            raise NeverFits(f"The labels of {named.name} do not match {quoted(selector)}.")
        return {named.id: named.name}
    if among == {}:
        raise NeverFits(f"No host has labels that match {quoted(selector)}.")
    return among


def groups_for(wanted: Profile | Need, chosen: Sequence[DeployableStatus]) -> list[Group]:
    """Return what is asked of each chosen deployable. A need takes one unit of each."""
    if isinstance(wanted, Need):
        return [{f"resources:{offer.resource_class}": "1"} for offer in chosen]
    return wanted.groups


class PendingChoices:
    """The units that claims on this replica have chosen, and are now trying to take.

    Without it, claims that arrive together would all choose the same card. It only advises:
    Placement and the database decide, as they do between replicas.
    """

    def __init__(self) -> None:
        # The lock is held while choosing, which reads the database and calls no peer.
        self._lock = threading.Lock()
        self._units = Counter[str]()

    @contextmanager
    def choose(self, scheduler: Scheduler) -> Iterator[list[DeployableCapacity] | None]:
        """Yield the scheduler's best choice, which other claims avoid until the block ends."""
        with self._lock:
            deployables = scheduler.best(self._units)
            units = scheduler.units(deployables) if deployables else Counter[str]()
            self._units += units
        try:
            yield deployables
        finally:
            with self._lock:
                self._units -= units
