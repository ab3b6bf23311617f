"""Ask for a card's layout, call that off, or stop keeping one. Each is safe to repeat."""

from sqlalchemy import Connection

from accelyard.conductor.layouts import cards, progress
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict
from accelyard.model.events import Action
from accelyard.model.hardware.layouts import Layout
from accelyard.model.layouts import planning
from accelyard.model.layouts.planning import LayoutSpec
from accelyard.model.layouts.steps import Card
from accelyard.model.work import STARTED, WorkKind
from accelyard.store import events, hosts, layouts, work


def layout_for(card: Card, spec: LayoutSpec) -> Layout:
    """Return the exact layout that `spec` means for the card now. Raise DoesNotFit if none."""
    record = card.record
    return planning.plan(record.card, spec, wanted=record.wanted, busy=card.busy_instances)


def reshape(
    conn: Connection, caller: Caller | None, name: str, spec: LayoutSpec, *, when_idle: bool = False
) -> bool:
    """Ask for the named card to take a layout. Return False if that was asked for already."""
    card = cards.locked(conn, cards.record_named(conn, name))
    return ask_for(conn, caller, card, layout_for(card, spec), when_idle=when_idle)


def ask_for(
    conn: Connection, caller: Caller | None, card: Card, layout: Layout, *, when_idle: bool = False
) -> bool:
    """Withdraw what must change, and have the card reshaped. Return whether this is news.

    `card` comes from `cards.locked`. MIG instances that the layout keeps may stay held. Unless
    `when_idle`, this raises Conflict if anything else that must change is held or used.
    """
    record = card.record
    is_stuck = bool(record.fence or (record.lost and record.failures))
    if layout == record.wanted and not (is_stuck and not (record.requested or card.work)):
        if when_idle and not record.when_idle:
            layouts.update(conn, record.id, when_idle=True)
        return False
    planning.check(record.card, layout)
    if layout != record.card.current or record.fence:
        require_able(conn, card)
    _call_off_work(conn, card)
    card = cards.locked(conn, record)
    again = layout == record.applied and not record.fence
    if not when_idle and (reason := card.why_busy(layout, again=again)):
        raise Conflict(
            f"Device {record.name} cannot be reshaped now: {reason}. "
            "With --when-idle it is withdrawn now, and reshaped once it can be."
        )
    fresh: dict[str, object] = {"failure": None, "failed_at": None, "failures": 0}
    if record.fence:  # Whatever it seems to have, the agent must go through every step again.
        fresh["applied"] = None
    layouts.update(conn, record.id, wanted=layout, when_idle=when_idle, **fresh)
    _record(conn, caller, card, Action.DEVICE_RESHAPE, str(layout))
    progress.advance(conn, record.id)
    return True


def cancel(conn: Connection, caller: Caller | None, name: str) -> bool:
    """Call off a change that has not begun. Return whether there was one."""
    card = cards.locked(conn, cards.record_named(conn, name))
    if not (layout := card.record.requested):
        return False
    _call_off_work(conn, card)
    layouts.update(conn, card.record.id, wanted=card.record.applied)
    _record(conn, caller, card, Action.DEVICE_CANCEL_RESHAPE, str(layout))
    progress.advance(conn, card.record.id)
    return True


def forget(conn: Connection, caller: Caller | None, name: str) -> bool:
    """Leave the card as it is, and no longer apply a layout to it. Return whether one was kept."""
    card = cards.locked(conn, cards.record_named(conn, name))
    if not (layout := card.record.wanted):
        return False
    _call_off_work(conn, card)
    nothing = dict.fromkeys(("wanted", "applied", "failure", "failed_at"))
    layouts.update(conn, card.record.id, failures=0, **nothing)
    _record(conn, caller, card, Action.DEVICE_FORGET_LAYOUT, str(layout))
    progress.advance(conn, card.record.id)
    return True


def require_able(conn: Connection, card: Card) -> None:
    host = hosts.get(conn, card.record.host_id)
    if reason := card.why_never() or host.why_cannot_do(WorkKind.RESHAPE):
        raise Conflict(f"Device {card.record.name} cannot be reshaped: {reason}.")


def _call_off_work(conn: Connection, card: Card) -> None:
    if not (attempt := card.work):
        return
    if attempt.state in STARTED:
        raise Conflict(f"Device {card.record.name} is being reshaped now: wait for the result.")
    work.close(conn, attempt, "it was called off")
    hosts.mark_changed(conn, attempt.host_id)


def _record(
    conn: Connection, caller: Caller | None, card: Card, action: Action, detail: str
) -> None:
    subject = card.main_offer.device_uuid if card.main_offer else card.record.name
    events.record(conn, caller, action, subject, detail)
