"""Start the reset or the check of an idle card: for its faults, as it is new, or when asked."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.fleet.devices import find_managed
from accelyard.conductor.health import faults
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict
from accelyard.model.events import Action
from accelyard.model.hardware.cyborg_names import CYBORG_DRIVER
from accelyard.model.health import recovery
from accelyard.model.health.faults import Fault, HealthPolicy, Site
from accelyard.model.health.recovery import Cause
from accelyard.model.health.rules import REPEATED_RULE, Recovery
from accelyard.model.inventory.handle_availability import HandleAvailability, HandleState, work_of
from accelyard.model.inventory.records import DeployableStatus, Presence
from accelyard.model.work import Work, WorkKind
from accelyard.store import breaker, deployables, events, hosts, layouts, recoveries, work
from accelyard.store import faults as stored_faults
from accelyard.store.database import Database, utcnow

CARDS_PER_STEP = 500
# A host resets and checks one card at a time, so the last of many may wait for hours.
BEGIN_WITHIN = timedelta(days=1)
_WORK_FOR = {Recovery.CHECK: WorkKind.DIAGNOSE, Recovery.RESET: WorkKind.RESET}


class Card(NamedTuple):
    """A physical card, seen as one of its devices, with all that decides whether it is idle."""

    site: Site
    offer: DeployableStatus
    # Of all the card's devices on that host.
    availability: list[HandleAvailability]
    faults: list[Fault]
    booted_at: datetime | None
    # Its MIG instances are made again whenever they are lost.
    keeps_layout: bool = False

    @property
    def handles(self) -> list[HandleState]:
        return [handle for state in self.availability for handle in state.handles]

    @property
    def work_needed(self) -> WorkKind | None:
        return _WORK_FOR.get(recovery.needed(self.faults, self.booted_at))

    def why_not_ours(self) -> str | None:
        """Say why the card may not be touched, whoever asks."""
        offer = self.offer
        if offer.presence != Presence.PRESENT:
            return offer.presence_reason or f"it is {offer.presence}"
        if any(handle.held for handle in self.handles):
            return "it has a holder, who must release it first"
        return offer.left_to_nova or offer.in_cluster

    def why_not_idle(self) -> str | None:
        """Say why no work on the card can start now."""
        if reason := self.why_not_ours():
            return reason
        if self.offer.silent_since:
            return "its host has stopped reporting"
        if self.offer.driver == CYBORG_DRIVER:
            return "no agent of Accelyard's has reported it"
        for attempt in work_of(self.availability):
            return f"its {attempt.kind.activity} has not ended"
        return next(filter(None, (handle.unmanaged_user for handle in self.handles)), None)

    @property
    def is_left_to_people(self) -> bool:
        """Whether someone may be working on it, or has set it up in a way that a reset undoes."""
        offer = self.offer
        taken_out = offer.disabled or offer.host_quarantine or offer.host_drain
        # A reset destroys MIG instances, and only a layout that is kept is made again.
        # Until then the card is unusable, and its instances wait for it to be healthy.
        has_instances = offer.part and offer.part.used_alone
        set_up_by_hand = (has_instances or offer.unusable) and not self.keeps_layout
        return bool(taken_out or offer.withheld or set_up_by_hand)


def start(conn: Connection, caller: Caller, name: str, kind: WorkKind) -> str:
    """Queue the reset or the check that an operator asks for, and return the work's UUID."""
    offer = find_managed(conn, caller, name).offer
    hosts.lock(conn, offer.host_id)
    card = card_of(conn, offer.device_id)
    if reason := card.why_not_idle() or hosts.get(conn, offer.host_id).why_cannot_do(kind):
        raise Conflict(f"Device {offer.device} cannot be {kind.past_tense} now: {reason}.")
    return _queue(conn, caller, card, kind, Cause.OPERATOR)


def check_new_cards(
    conn: Connection, host_id: int, addresses: Collection[str], since: datetime
) -> None:
    """Queue a check for each card at these addresses that a report has just brought.

    This is in the report's transaction, so the card is never on offer before it has passed.
    """
    new = recoveries.devices_of_new_cards(conn, host_id, since) if addresses else []
    for card in _cards(conn, stored_faults.sites_of_devices(conn, new)) if new else ():
        if card.site.address in addresses:
            _queue(conn, None, card, WorkKind.DIAGNOSE, Cause.NEW_CARD, "it is new")


def supervise(db: Database, policy: HealthPolicy) -> None:
    """Start the way back for each withdrawn card that has become idle."""
    card_ids = db.read(recoveries.recoverable_cards) if policy.recovery.attempts else []
    for first in range(0, len(card_ids), CARDS_PER_STEP):
        for card in db.read(_due, policy, card_ids[first : first + CARDS_PER_STEP]):
            db.write(_start_or_give_up, policy, card.site)


def card_of(conn: Connection, device_id: int) -> Card:
    for card in _cards(conn, stored_faults.sites_of_devices(conn, [device_id])):
        return card
    raise Conflict("The device's card is not known yet. Try again after its host's next report.")


def why_called_off(conn: Connection, attempt: Work, card: Card, cause: Cause) -> str | None:
    """Say why work that has not begun must not, after all."""
    if reason := card.why_not_ours():
        return reason
    if cause is not Cause.FAULT:
        return None
    if card.work_needed is not attempt.kind:
        return "its faults no longer call for it"
    if card.is_left_to_people:
        return "it has been taken out of service"
    return "the circuit breaker has tripped" if breaker.get(conn).tripped_at else None


def _due(conn: Connection, policy: HealthPolicy, card_ids: Collection[int]) -> list[Card]:
    """Return those of these cards that are to have another attempt now, or no more."""
    # While a bad driver makes cards fail everywhere, resets would only use up their attempts.
    if breaker.get(conn).tripped_at:
        return []
    first_sites: dict[int, Site] = {}
    for site in stored_faults.sites_of_cards(conn, card_ids):
        first_sites.setdefault(site.card_id, site)
    idle = [
        card
        for card in _cards(conn, [site for site in first_sites.values() if not site.in_cluster])
        if card.work_needed and not (card.why_not_idle() or card.is_left_to_people)
        if not any(handle.check_uuid for handle in card.handles)
    ]
    able = hosts.with_ids(conn, {card.site.host_id for card in idle})
    kinds = {host.id: host.supported_work for host in able}
    attempts, now = recoveries.of_cards(conn, [card.site.card_id for card in idle]), utcnow()
    return [
        card
        for card in idle
        if card.work_needed in kinds[card.site.host_id]
        if not recovery.must_wait(attempts[card.site.card_id], card.booted_at, now)
    ]


def _start_or_give_up(conn: Connection, policy: HealthPolicy, seen: Site) -> None:
    hosts.lock(conn, seen.host_id)
    for card in _due(conn, policy, [seen.card_id]):
        if card.site.host_id != seen.host_id or not (kind := card.work_needed):
            continue
        limits = policy.recovery
        since = utcnow() - limits.window
        # An operator who has restored the card has given it a fresh start.
        if forgiven := stored_faults.last_ended(conn, seen.card_id, REPEATED_RULE):
            since = max(since, forgiven.ended_at or since)
        used = recovery.counted(recoveries.of_cards(conn, [seen.card_id])[seen.card_id], since)
        if used < limits.attempts:
            detail = f"for its fault, attempt {used + 1} of {limits.attempts}"
            _queue(conn, None, card, kind, Cause.FAULT, detail)
        else:
            tries = "1 attempt" if used == 1 else f"{used} attempts"
            days = "a day" if limits.window.days == 1 else f"{limits.window.days} days"
            detail = f"{tries} to bring it back within {days}"
            faults.keep_out(conn, policy, card.site, REPEATED_RULE, detail)


def _queue(
    conn: Connection,
    caller: Caller | None,
    card: Card,
    kind: WorkKind,
    cause: Cause,
    detail: str | None = None,
) -> str:
    hosts.mark_changed(conn, card.site.host_id)
    deadline = None if cause is Cause.NEW_CARD else utcnow() + BEGIN_WITHIN
    uuid = work.add(conn, kind, card.offer, None, deployable_id=None, deadline=deadline)
    recoveries.add(conn, card.site.card_id, uuid, cause)
    action = Action.DEVICE_RESET if kind is WorkKind.RESET else Action.DEVICE_CHECK
    events.record(conn, caller, action, card.site.device_uuid, detail)
    return uuid


def _cards(conn: Connection, sites: Sequence[Site]) -> Iterator[Card]:
    """Yield the card of each of these devices, in a few queries however many there are."""
    card_ids = {site.card_id for site in sites}
    siblings = {site.device_id: site for site in stored_faults.sites_of_cards(conn, card_ids)}
    offers = deployables.of_devices(conn, [key for key in siblings if key is not None])
    availability = work.handle_availability(conn, offers)
    by_place = defaultdict(list)
    for offer in offers:
        by_place[siblings[offer.device_id].card_id, offer.host_id].append(offer)
    open_faults = stored_faults.open_of(conn, card_ids)
    booted_at = recoveries.boot_times(conn, {site.host_id for site in sites})
    for site in sites:
        here = by_place[site.card_id, site.host_id]
        if own := [offer for offer in here if offer.device_id == site.device_id]:
            offer = min(own, key=lambda offer: offer.missing_since is not None)
            may_have_mig = offer.part or offer.unusable
            layout = layouts.at(conn, offer.host_id, offer.address) if may_have_mig else None
            yield Card(
                site=site,
                offer=offer,
                keeps_layout=bool(layout and layout.applied and layout.applied.mig),
                availability=[availability[offer.deployable_id] for offer in here],
                faults=open_faults[site.card_id],
                booted_at=booted_at[site.host_id],
            )
