"""Move each card toward its wanted layout, as reports and results come in and holders leave.

Everything is decided again from what is stored, so no step is lost in a crash. Except in
`supervise`, the caller has locked the card's host.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec
from sqlalchemy import Connection

from accelyard.conductor.layouts import cards
from accelyard.conductor.notify.outbox import tell
from accelyard.model.events import Action
from accelyard.model.hardware.layouts import WHOLE
from accelyard.model.inventory.changes import Change, SetPresence, StoredDevice
from accelyard.model.inventory.records import GONE
from accelyard.model.layouts.records import LayoutRecord
from accelyard.model.layouts.steps import Card, Step, next_step
from accelyard.model.notices import NoticeKind
from accelyard.model.protocol import Inventory
from accelyard.model.work import Result, Work, WorkKind, WorkState
from accelyard.store import deployables, events, hosts, layouts, work
from accelyard.store.database import Database, utcnow


def supervise(db: Database) -> None:
    """Order the reshaping of each card that has become idle, or may be tried again."""
    by_host = defaultdict(list)
    for record in db.read(layouts.pending):
        by_host[record.host_id].append(record)
    for host_id, records in by_host.items():
        if not all(map(_is_up_to_date, db.read(cards.of_host, records))):
            db.write(_lock_and_advance, host_id)


def take_report(conn: Connection, host_id: int, seen: Inventory) -> None:
    """Store the layouts of a report whose devices have just been stored.

    A card that has lost its layout is withdrawn here, so it is never on offer in the wrong one.
    """
    reported = {
        card.address: (driver.name, card)
        for driver in reversed(seen.drivers)
        for card in driver.layouts
    }
    stored = layouts.on_host(conn, host_id)
    present = layouts.device_ids(conn, host_id) if stored else {}
    for record in stored:
        if record.address in reported:
            driver, card = reported.pop(record.address)
            if (record.driver, record.card, record.is_readable) != (driver, card, True):
                layouts.update(conn, record.id, driver=driver, card=card, is_readable=True)
        elif record.address not in present and not _has_decision(record):
            layouts.delete(conn, record.id)
        else:
            _note_unreadable(conn, record)
    for driver, card in reported.values():
        layouts.add(conn, host_id, driver, card)
    if stored or reported:
        _advance_host(conn, host_id)


def advance_pending(conn: Connection, host_id: int) -> None:
    """Go on after a report that has nothing new of the hardware, but may have freed a card."""
    if layouts.any_pending_on(conn, host_id):
        _advance_host(conn, host_id)


def unexpected(
    conn: Connection, host_id: int, before: Mapping[str, StoredDevice], changes: Iterable[Change]
) -> list[Change]:
    """Leave out the comings and goings of devices that a reshape has caused."""
    moves = [change for change in changes if isinstance(change, SetPresence)]
    records = layouts.on_host(conn, host_id) if moves else []
    working = {record.address: record for record in records if record.work_uuid}

    def is_expected(move: SetPresence) -> bool:
        record = working.get(before[move.address].facts.parent_address or move.address)
        # People were told of what a reboot took away, so they are told of its return.
        return record is not None and bool(record.requested or move.presence in GONE)

    return [move for move in moves if not is_expected(move)]


def settle(conn: Connection, attempt: Work, result: Result) -> None:
    """Record what came of a reshape that has just ended, and offer the card as it was read."""
    assert attempt.reshape
    layout, record = (
        attempt.reshape.layout,
        layouts.at(conn, attempt.host_id, attempt.reshape.address),
    )
    if record is None or record.work_uuid != attempt.uuid:
        return
    layouts.update(conn, record.id, work_uuid=None)
    card = cards.of_record(conn, record)
    if result.failure is None:
        layouts.update(conn, record.id, applied=layout, failure=None, failed_at=None, failures=0)
        _lift_fence(conn, card)
    else:
        is_fenced = result.region == "unknown"
        _note_failure(conn, record, result.failure, was_asked=record.requested == layout)
        if is_fenced:
            _lift_fence(conn, card)
            layouts.update(conn, record.id, fence=f"its layout is in doubt: {result.failure}")
        kind = NoticeKind.CARD_WITHDRAWN if is_fenced else NoticeKind.CARD_WARNING
        outcome = "is fenced, as it" if is_fenced else "is as it was, but"
        text = f"Card {record.name} {outcome} could not be reshaped to {layout}: {result.failure}."
        tell(conn, kind, text, host=record.host_name, device_uuid=attempt.device_uuid)
    advance(conn, record.id)
    if result.failure is None:
        layouts.hasten_purge(conn, {offer.device_id for offer in card.offers})


def lift_fence(conn: Connection, device_id: int) -> None:
    """Take an operator's word that the card of this device may be offered as it is read."""
    if (record := layouts.of_device(conn, device_id)) and record.fence:
        _lift_fence(conn, cards.of_record(conn, record))
        layouts.update(conn, record.id, failure=None, failed_at=None, failures=0)
        advance(conn, record.id)


def advance(conn: Connection, record_id: int) -> None:
    """Take every step that can be taken now for one card, and for those that it may renumber."""
    record = _take_steps(conn, record_id)
    if record and record.card.compute_partitions:
        for card in cards.of_host(conn, layouts.on_host(conn, record.host_id)):
            if not _is_up_to_date(card):
                _take_steps(conn, card.record.id)


def _take_steps(conn: Connection, record_id: int) -> LayoutRecord | None:
    while (record := layouts.get(conn, record_id)) and _take_step(
        conn, cards.of_record(conn, record)
    ):
        pass
    return record


def _note_unreadable(conn: Connection, record: LayoutRecord) -> None:
    """Keep what is known of a card, as while a guest has it, unless its devices belie that."""
    if record.is_readable:
        layouts.update(conn, record.id, is_readable=False)
    if record.card.current != WHOLE and cards.of_record(conn, record).is_reported_whole:
        layouts.update(conn, record.id, card=msgspec.structs.replace(record.card, current=WHOLE))


def _lock_and_advance(conn: Connection, host_id: int) -> None:
    hosts.lock(conn, host_id)
    _advance_host(conn, host_id)


def _advance_host(conn: Connection, host_id: int) -> None:
    for card in cards.of_host(conn, layouts.on_host(conn, host_id)):
        if not _is_up_to_date(card):
            advance(conn, card.record.id)


def _has_decision(record: LayoutRecord) -> bool:
    return bool(record.wanted or record.fence or record.on_demand or record.is_pending)


def _is_up_to_date(card: Card) -> bool:
    step = next_step(card, utcnow())
    acts = step.order or step.is_reached or step.failure
    return not (acts or _record_changes(card, step) or _offer_changes(card, step))


def _take_step(conn: Connection, card: Card) -> bool:
    """Take the card's next step, and return whether another may follow."""
    record, step = card.record, next_step(card, utcnow())
    if changes := _record_changes(card, step):
        layouts.update(conn, record.id, **changes)
    if offer_changes := _offer_changes(card, step):
        hosts.mark_changed(conn, record.host_id)
    for deployable_id, values in offer_changes.items():
        deployables.update(conn, deployable_id, **values)
    subject = card.main_offer.device_uuid if card.main_offer else record.name
    if step.is_reached:
        layouts.update(conn, record.id, applied=record.wanted)
    elif step.failure:
        _note_failure(conn, record, step.failure, was_asked=True)
        events.record(conn, None, Action.RESHAPE_FAILED, subject, step.failure)
    elif step.order and card.main_offer:
        if step.order.layout != record.requested:
            detail = f"{step.order.layout} again, since it was found as {record.card.current}"
            events.record(conn, None, Action.DEVICE_RESHAPE, subject, detail)
        # No other work is in its way, except work that waits for the parts that it brings back.
        ordered = {"reshape": msgspec.to_builtins(step.order), "state": WorkState.QUEUED}
        uuid = work.add(
            conn, WorkKind.RESHAPE, card.main_offer, None, deployable_id=None, **ordered
        )
        layouts.update(conn, record.id, work_uuid=uuid)
        hosts.mark_changed(conn, record.host_id)
    return bool(step.is_reached or step.failure)


def _record_changes(card: Card, step: Step) -> dict[str, object]:
    record = card.record
    is_lost = bool(record.lost and not record.fence)
    values: dict[str, object] = {
        "note": step.note,
        "is_pending": bool(record.requested or is_lost or card.work or step.withdrawn),
        # A restored backup or an operator may have ended the work without a result.
        "work_uuid": record.work_uuid if card.work else None,
        "device_uuid": card.main_offer.device_uuid if card.main_offer else None,
    }
    if record.failures and record.is_readable and not (record.lost or record.fence or card.work):
        values |= {"failure": None, "failed_at": None, "failures": 0}
    return {name: value for name, value in values.items() if getattr(record, name) != value}


def _offer_changes(card: Card, step: Step) -> dict[int, dict[str, object]]:
    changes: dict[int, dict[str, object]] = defaultdict(dict)
    for offer in card.offers:
        if offer.reshaping != (reason := step.withdrawn.get(offer.deployable_id)):
            changes[offer.deployable_id]["reshaping"] = reason
        if card.record.fence and not offer.fence:
            changes[offer.deployable_id] |= {"fence": card.record.fence, "fenced_at": utcnow()}
    return changes


def _note_failure(conn: Connection, record: LayoutRecord, reason: str, *, was_asked: bool) -> None:
    """Give up what was asked for, or count a failure to apply the lost layout again."""
    outcome = {"wanted": record.applied} if was_asked else {"failures": record.failures_so_far + 1}
    layouts.update(conn, record.id, failure=reason, failed_at=utcnow(), **outcome)


def _lift_fence(conn: Connection, card: Card) -> None:
    if fence := card.record.fence:
        layouts.update(conn, card.record.id, fence=None)
        for offer in card.offers:
            if offer.fence == fence:
                deployables.update(conn, offer.deployable_id, fence=None, fenced_at=None)
