"""Make a loan: choose bundles of cards on the hosts that lend, and take each as a claim does.

Each bundle gets a claim of its own, which is its consumer in Placement and counts in quotas,
reservations and the queue. These claims stay `placing` until the loan has all its cards, and start
in one transaction. So no agent is told of a loan that then fails.
"""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.allocation import projects
from accelyard.conductor.claims import admission
from accelyard.conductor.claims import lifecycle as claim_lifecycle
from accelyard.conductor.claims.create import ClaimCreator
from accelyard.conductor.claims.scheduler import NeverFits, NoCapacity
from accelyard.conductor.loans import stock, turns
from accelyard.conductor.loans.stock import Stock
from accelyard.model import times
from accelyard.model.allocation import capacity, need_fit
from accelyard.model.allocation.claims import MAX_DURATION, Claim, ClaimState, NewClaim
from accelyard.model.caller import Caller
from accelyard.model.errors import AccelyardError, Conflict, Forbidden, Invalid, Unavailable
from accelyard.model.events import Action
from accelyard.model.lending.protocol import MAX_LENT_CARDS
from accelyard.model.loans import choice
from accelyard.model.loans.choice import Bundle
from accelyard.model.loans.records import Loan, NewLoan, account_of
from accelyard.model.names import new_uuid
from accelyard.model.quotas.limits import OverQuota
from accelyard.model.reservations.drawing import Tenure
from accelyard.openstack.peer import Refused
from accelyard.store import claims, current_holds, events, hosts
from accelyard.store.database import Database, utcnow
from accelyard.store.lending import lenders, lent_cards, loans

MAX_FAILED_TRIES = 200
HOSTS_NAMED = 3
REFUSALS_KEPT = 20


def create(
    db: Database,
    creator: ClaimCreator,
    by: Caller | None,
    new: NewLoan,
    placement: bool,
    deadline: float,
) -> str:
    """Lend all the cards or none, and return the loan's UUID. With no caller, it is on demand.

    It waits for its turn until that monotonic time.
    """
    loan, fresh = db.write(begin, by, new)
    if fresh:
        try:
            with turns.taken(db, loan, deadline):
                known = db.read(stock.for_need, loan.cluster, loan.need, placement)
                _Taking(db, creator, loan, known, placement).take_all()
            db.write(start, by, loan.uuid)
        except AccelyardError as error:
            db.write(give_up, by, loan.uuid, str(error))
            raise Unavailable(str(error)) if isinstance(error, Refused) else error from None
    elif not loan.started_at:
        raise Unavailable("The loan with that key is still being made; try again.")
    return loan.uuid


def give_up(conn: Connection, by: Caller | None, uuid: str, reason: str) -> None:
    """Mark a loan that is still being placed as failed, and take back any cards that it has."""
    loan = _lock(conn, uuid)
    if loan.started_at:
        return
    for claim in loans.claims_of(conn, uuid):
        _drop(conn, claim, reason)
    if loan.ended_at:
        return
    # A pod may wait for days. Of the refusals that it meets, the first and the last are kept.
    earlier = loans.refused(conn, loan)
    same = [] if loan.created_by else [each for each in earlier if each.reason == reason]
    kept = [each for each in earlier if each not in same[1:]][1 - REFUSALS_KEPT :]
    loans.forget_refused(conn, [each.uuid for each in earlier if each not in kept])
    loans.update(conn, uuid, ended_at=utcnow(), reason=reason, key_hash=None)
    if not same:
        events.record(conn, by, Action.LOAN_REFUSED, uuid, reason, loan.project_id)


class _Taking:
    """Takes one loan's bundles, and chooses again whenever one cannot be had."""

    def __init__(
        self, db: Database, creator: ClaimCreator, loan: Loan, known: Stock, placement: bool
    ) -> None:
        self._db = db
        self._creator = creator
        self._loan = loan
        self._stock = known
        self._placement = placement
        self._tenure = Tenure(project_id=loan.project_id, start=utcnow(), end=loan.expires_at)
        self._suitable = [bundle for bundle in known.bundles if bundle.meets(loan.need)]
        self._free = choice.best_first(
            loan.need, self._tenure, filter(self._is_free, self._suitable)
        )

    def take_all(self) -> None:
        wanted, failures = self._loan.need.count, list[Conflict]()
        while wanted:
            picked = choice.exactly(wanted, [(each, each.size) for each in self._within_slices()])
            if not picked or len(failures) == MAX_FAILED_TRIES:
                raise failures[-1] if failures else self._why_not()
            for bundle in picked:
                try:
                    taken = self._take(bundle)
                except (NoCapacity, OverQuota) as error:
                    failures.append(_for_loan(error, self._loan))
                    break
                wanted -= taken.size
                self._stock.lent[taken.host_id] += taken.size
                self._free = [other for other in self._free if other is not taken]
                if taken is not bundle:
                    break

    def _take(self, bundle: Bundle) -> Bundle:
        """Take the bundle, or one like it that the queue leaves. On failure, rule out its like."""
        claim = self._db.write(add_claim, self._loan, bundle, self._placement)
        alike = [other for other in self._free if other.size == bundle.size]
        alike = [other for other in alike if other.models == bundle.models]
        hopeless = [other for other in alike if other.host_id == bundle.host_id]
        try:
            if room := self._creator.turns.room_left(claim):
                bundle = _within(room[1], [bundle, *hopeless])
            hopeless = [bundle]
            self._creator.place_on(
                claim, bundle.host_id, dict.fromkeys(bundle.deployable_ids, 1), {}
            )
        except (NoCapacity, OverQuota) as error:
            out = set(map(id, alike if isinstance(error, OverQuota) else hopeless))
            self._free = [other for other in self._free if id(other) not in out]
            self._db.write(_drop, claim, str(error))
            raise
        except AccelyardError as error:
            self._db.write(_drop, claim, str(error))
            raise
        return bundle

    def _is_free(self, bundle: Bundle) -> bool:
        works = not self._stock.lenders[bundle.host_id].problem
        return works and bundle.is_free and not bundle.is_barred(self._tenure)

    def _within_slices(self) -> list[Bundle]:
        """Return the free bundles, but no more of a host's than its ResourceSlice can list."""
        listed, fitting = Counter(self._stock.lent), []
        for bundle in self._free:
            if listed[bundle.host_id] + bundle.size <= MAX_LENT_CARDS:
                listed[bundle.host_id] += bundle.size
                fitting.append(bundle)
        return fitting

    def _why_not(self) -> NoCapacity:
        need, cluster = self._loan.need, self._loan.cluster
        sizes = [bundle.size for bundle in self._suitable]
        never = f"{need.summary} can never be lent to {cluster}."
        if not sizes:
            cards = [card for bundle in self._stock.bundles for card in bundle.cards]
            cause = need_fit.why_never(replace(need, count=1), [cards])
            cause = cause or "Each such card must go together with another, which does not suit."
            return NeverFits(f"{never} Of the hosts that lend to it: {cause}")
        if sum(sizes) < need.count:
            return NeverFits(f"{never} The hosts that lend to it have {sum(sizes)} such cards.")
        if need.count not in choice.totals(sizes):
            return NeverFits(f"{never} {choice.why_not_exactly(need.count, sizes)}")
        free = [bundle.size for bundle in self._within_slices()]
        cards = [card.for_claims() for bundle in self._suitable for card in bundle.cards]
        causes = [
            f"There is no room to lend {need.summary} to {cluster}: {sum(free)} can be lent now.",
            f"Of its hosts' cards, {capacity.use_of(self._tenure.view_of(cards))}.",
        ]
        if sum(free) > need.count:
            causes.append(choice.why_not_exactly(need.count, free))
        elif any(not each.is_free and any(c.free for c in each.cards) for each in self._suitable):
            causes.append("Some free cards must go together with one that is not free.")
        broken = [lender for lender in self._stock.lenders.values() if lender.problem]
        causes += [
            f"{each.host_name} cannot lend: {each.problem}." for each in broken[:HOSTS_NAMED]
        ]
        return NoCapacity(" ".join(causes))


def _within(units: Mapping[int, int], bundles: list[Bundle]) -> Bundle:
    for bundle in bundles:
        if all(map(units.get, bundle.deployable_ids)):
            return bundle
    raise NoCapacity("Claims in the queue are waiting for the free cards.")


def _for_loan(error: Conflict, loan: Loan) -> Conflict:
    """Reword the refusal of one bundle's claim as that of the loan."""
    cause = str(error).removesuffix(" To take a turn in it, add --wait or --queue.")
    return type(error)(f"{loan.need.summary} cannot be lent to {loan.cluster}. {cause}")


def begin(conn: Connection, by: Caller | None, new: NewLoan) -> tuple[Loan, bool]:
    """Add the loan's row, unless one has its key. Return the loan, and whether it is new."""
    cluster, need, now = stock.cluster_named(conn, new.cluster), new.need(), utcnow()
    account = account_of(cluster)
    default = by.project_id if by and not by.is_admin else account
    project_id = (new.project_id or default).strip()
    if by and not by.sees(project_id):
        raise Forbidden("Only an admin may lend cards in the name of another project.")
    if by and project_id != account and not new.new_project:
        projects.check(conn, by, project_id)
    if earlier := loans.by_key(conn, new.key_hash) if new.key_hash else None:
        if (earlier.cluster, earlier.project_id, earlier.need) != (cluster, project_id, need):
            raise Conflict("That key belongs to another loan, which is not the same.")
        return earlier, False
    if new.duration and times.duration(new.duration, "A loan's duration") > MAX_DURATION:
        raise Invalid(f"A loan may run for at most {MAX_DURATION.days} days.")
    asked = NewClaim(duration=new.duration)
    duration = admission.within_longest(conn, project_id, account, asked).duration
    loans.add(
        conn,
        need,
        uuid=(uuid := new_uuid()),
        key_hash=new.key_hash,
        cluster=cluster,
        project_id=project_id,
        created_by=by and by.user_id,
        created_at=now,
        expires_at=now + times.duration(duration, "A loan's duration") if duration else None,
        evict_at_end=new.evict_at_end,
    )
    loan = loans.get(conn, uuid)
    assert loan
    return loan, True


def add_claim(conn: Connection, loan: Loan, bundle: Bundle, placement: bool) -> Claim:
    host, now = bundle.cards[0].offer.host_name, utcnow()
    if (current := loans.get(conn, loan.uuid)) and current.ended_at:
        raise Conflict(f"The loan has been given up: {current.reason}")
    turns.renew(conn, loan)
    # The queue must be asked about these very cards, and not about any that the loan would take.
    partition = bundle.cards[0].offer.part
    models = (partition.model,) if partition else tuple(sorted(bundle.models))
    need = replace(loan.need, count=bundle.size, models=models, host=host)
    return claims.add(
        conn,
        uuid=new_uuid(),
        loan_uuid=loan.uuid,
        state=ClaimState.PLACING,
        project_id=loan.project_id,
        user_id=account_of(loan.cluster),
        profile_name=f"loan to {loan.cluster}"[:255],
        need=need,
        asked_host=host,
        asked_selector=need.selector,
        created_at=now,
        duration_s=max(int((loan.expires_at - now).total_seconds()), 1)
        if loan.expires_at
        else None,
        expires_at=loan.expires_at,
        allocated=placement,
    )


def _drop(conn: Connection, begun: Claim, reason: str) -> None:
    if claim := claim_lifecycle.give_back(conn, begun):
        claims.end(conn, claim, ClaimState.FAILED, reason, utcnow())


def start(conn: Connection, by: Caller | None, uuid: str) -> None:
    """Make a loan that has all its cards known to their agents."""
    loan = _lock(conn, uuid)
    placed = [claim for claim in loans.claims_of(conn, uuid) if claim.state == ClaimState.PLACING]
    counts, host_ids = Counter[str](), set[int]()
    for claim in placed:
        if held := current_holds.of_consumer(conn, claim.uuid):
            unready = any(hold.waiting for hold in held)
            claims.update(conn, claim, state=ClaimState.WAITING if unready else ClaimState.ACTIVE)
            lent_cards.add_for(conn, uuid, claim.uuid)
            counts[claim.host_name or ""] += len({hold.deployable_id for hold in held})
            host_ids |= {hold.host_id for hold in held}
    if loan.ended_at or counts.total() != loan.need.count:
        raise NoCapacity(loan.reason or "A card failed its cleaning or its check meanwhile.")
    loans.update(conn, uuid, started_at=utcnow())
    lenders.wake(conn, *host_ids)
    where = ", ".join(f"{count} on {host}" for host, count in counts.items())
    detail = f"{loan.need.summary} to {loan.cluster}: {where}"
    events.record(conn, by, Action.LOAN_CREATE, uuid, detail, loan.project_id)


def _lock(conn: Connection, uuid: str) -> Loan:
    held = (current_holds.of_consumer(conn, claim.uuid) for claim in loans.claims_of(conn, uuid))
    hosts.lock(conn, *(hold.host_id for of_claim in held for hold in of_claim))
    loans.lock(conn, uuid)
    loan = loans.get(conn, uuid)
    assert loan
    return loan
