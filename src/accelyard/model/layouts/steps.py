"""Decide what must happen next for a card to get, or get back, the layout that is wanted."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from accelyard.model.hardware import HandleKind
from accelyard.model.hardware.layouts import Layout, Reshape
from accelyard.model.hardware.mig import DoesNotFit, MigInstance
from accelyard.model.inventory.handle_availability import HandleAvailability, work_of
from accelyard.model.inventory.records import DeployableStatus, Presence
from accelyard.model.layouts import planning
from accelyard.model.layouts.records import LayoutRecord
from accelyard.model.work import Work

_UNREADABLE = "its driver cannot read its layout now"
_RENUMBERED = "another card is being reshaped, which may shift the number that selects this one"


class Card(NamedTuple):
    """A card that can be reshaped, with the deployables of all its devices."""

    record: LayoutRecord
    offers: list[DeployableStatus]
    availability: Mapping[int, HandleAvailability]
    # Says which reservation was promised the card as it is.
    reserved: str | None = None
    # Says which holder of another card the change would disturb.
    relied_on: str | None = None
    # A claim would select it by a number, which the change of another card may be shifting now.
    is_being_renumbered: bool = False

    @property
    def main_offer(self) -> DeployableStatus | None:
        """A deployable of the device that stands for the card: one that is there, if any is."""
        own = self.record.address
        return min(
            self.offers,
            key=lambda offer: (not _is_there(offer), offer.address != own, offer.address),
            default=None,
        )

    @property
    def work(self) -> Work | None:
        """Its reshaping, if that has been ordered and has not ended."""
        active = work_of(self.availability.values())
        return next((work for work in active if work.uuid == self.record.work_uuid), None)

    @property
    def is_reported_whole(self) -> bool:
        """Whether all that is reported of it is its own PCI function, as before a driver loads."""
        there = [(offer.address, offer.handle_kind) for offer in self.offers if _is_there(offer)]
        return there == [(self.record.address, HandleKind.PCI)]

    @property
    def busy_instances(self) -> list[MigInstance]:
        """The MIG instances that somebody holds or uses."""
        busy = [
            offer
            for offer in self.offers
            for handle in self.availability[offer.deployable_id].handles
            if handle.held or handle.unmanaged_user
        ]
        present = self.record.card.current.mig or ()
        return [made for made in present if any(_is_instance(offer, made) for offer in busy)]

    def changed_by(self, layout: Layout) -> list[DeployableStatus]:
        """Return the deployables that the card would not have, as they are, in that layout."""
        current = self.record.card.current
        if layout == current:
            return [offer for offer in self.offers if not _is_there(offer)]
        if not layout.changes_only_instances(current):
            return self.offers
        kept = layout.mig or ()
        return [offer for offer in self.offers if not any(_is_instance(offer, k) for k in kept)]

    def why_never(self) -> str | None:
        """Say why the card is not ours to change."""
        reasons = (
            offer.left_to_nova or offer.in_cluster for offer in self.offers if _is_there(offer)
        )
        return self.record.card.blocked or next(filter(None, reasons), None)

    def why_busy(self, layout: Layout, *, again: bool = False) -> str | None:
        """Say who or what would lose something if the card took that layout.

        If the layout is applied `again`, those who hold its lost parts only gain.
        """
        return next(self._losers(layout, again=again), None)

    def why_not_yet(self, *, again: bool = False) -> str | None:
        """Say what, apart from holders, keeps the card's agent from starting now."""
        offer = self.main_offer
        if offer is None:
            return "none of its devices is reported"
        if offer.silent_since:
            return "its host has stopped reporting"
        if not self.record.is_readable:
            return _UNREADABLE
        if offer.presence == Presence.REPLACED:
            return offer.presence_reason
        for other in self.offers:
            # Work on a part that a reboot took away can go on only once the part is back.
            if again and not _is_there(other):
                continue
            state = self.availability[other.deployable_id]
            for work in state.work:
                return f"its {work.kind.activity} has not ended"
            if any(handle.check_uuid for handle in state.handles):
                return "its host has yet to say whether anything has it open"
        if again and (fault := offer.fault or (offer.healthy is False and offer.health_reason)):
            return f"it is not healthy: {fault}"
        return None

    def _losers(self, layout: Layout, *, again: bool) -> Iterator[str]:
        for offer in self.changed_by(layout):
            if again and not _is_there(offer):
                continue
            what = f"its {offer.part.model} instance" if offer.part else "it"
            for handle in self.availability[offer.deployable_id].handles:
                if handle.held and not (again and handle.missing):
                    yield f"{what} has a holder"
                elif handle.unmanaged_user and _is_there(offer):
                    yield handle.unmanaged_user
                elif handle.error:
                    yield f"its cleaning failed: {handle.error}"
            if offer.withheld and _is_there(offer):
                yield f"it is withheld: {offer.withheld}"
        if not again and layout != self.record.card.current:
            yield from filter(None, (self.reserved, self.relied_on))
            if not self.record.is_readable:  # That may last for ever, as under VFIO.
                yield _UNREADABLE


class Step(NamedTuple):
    # The deployables to keep from new holders, by id, each with a reason that anyone may read.
    withdrawn: dict[int, str]
    # What the change waits for.
    note: str | None = None
    # The work to order now.
    order: Reshape | None = None
    # The card already has the layout that was asked for.
    is_reached: bool = False
    # Why the layout that was asked for must be given up.
    failure: str | None = None


def next_step(card: Card, now: datetime) -> Step:
    step = _own_step(card, now)
    if not card.is_being_renumbered:
        return step
    everything = dict.fromkeys((offer.deployable_id for offer in card.offers), _RENUMBERED)
    return step._replace(withdrawn=everything | step.withdrawn)


def _own_step(card: Card, now: datetime) -> Step:
    record = card.record
    if (work := card.work) and work.reshape:
        return Step(withdrawn=_all_of(card, work.reshape.layout))
    step = _toward_request(card, record.requested) if record.requested else Step(withdrawn={})
    if step.order or step.is_reached or step.failure:
        return step
    # A request may wait long for holders, who need what a reboot has taken from them.
    if (lost := record.lost) and not record.fence and record.may_apply_again(now):
        again = _toward_lost(card, lost)
        withdrawn = step.withdrawn | again.withdrawn
        return again._replace(withdrawn=withdrawn, note=step.note or again.note)
    return step


def _toward_request(card: Card, layout: Layout) -> Step:
    record, busy = card.record, card.why_busy(layout)
    if layout == record.card.current and not (busy or record.fence):
        return Step(withdrawn={}, is_reached=True)
    if failure := _misfit(card, layout) or card.why_never() or (not record.when_idle and busy):
        return Step(withdrawn={}, failure=failure)
    if card.reserved:  # To withdraw the card now would take it from the reservation.
        return Step(withdrawn={}, note=card.reserved)
    if note := busy or card.why_not_yet():
        return _waiting(card, layout, note)
    order = Reshape(address=record.address, layout=layout, when_idle=record.when_idle)
    return Step(withdrawn=_all_of(card, layout), order=order)


def _toward_lost(card: Card, layout: Layout) -> Step:
    # Just after a boot, a card may not yet list all that it can become.
    refusal = _misfit(card, layout) or card.why_never()
    if note := refusal or card.why_busy(layout, again=True) or card.why_not_yet(again=True):
        return _waiting(card, layout, note)
    order = Reshape(address=card.record.address, layout=layout, when_idle=True)
    return Step(withdrawn=_all_of(card, layout), order=order)


def _waiting(card: Card, layout: Layout, note: str) -> Step:
    reason = f"it waits to be reshaped to {layout}"
    changed = (offer.deployable_id for offer in card.changed_by(layout))
    return Step(withdrawn=dict.fromkeys(changed, reason), note=note)


def _all_of(card: Card, layout: Layout) -> dict[int, str]:
    """Withdraw even what has just appeared, since a rollback may take it away again."""
    ids = (offer.deployable_id for offer in card.offers)
    return dict.fromkeys(ids, f"it is being reshaped to {layout}")


def _misfit(card: Card, layout: Layout) -> str | None:
    try:
        planning.check(card.record.card, layout)
    except DoesNotFit as error:
        sentence = str(error).rstrip(".")
        return sentence[0].lower() + sentence[1:]
    return None


def _is_there(offer: DeployableStatus) -> bool:
    return offer.presence == Presence.PRESENT and not offer.missing_since


def _is_instance(offer: DeployableStatus, instance: MigInstance) -> bool:
    part = offer.part
    return part is not None and (part.model, part.start) == (instance.profile, instance.start)
