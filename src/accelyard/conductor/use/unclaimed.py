"""Find the people who use a card that they do not hold, and tell each of them once."""

from datetime import datetime

from sqlalchemy import Connection

from accelyard.conductor.notify.outbox import tell
from accelyard.model.caller import Caller
from accelyard.model.events import Action
from accelyard.model.notices import Holder, NoticeKind
from accelyard.model.times import utc
from accelyard.model.use.unclaimed import GRACE, CardHolder, UnclaimedUse, is_unclaimed
from accelyard.store import events
from accelyard.store.database import Database, utcnow
from accelyard.store.use import card_users
from accelyard.store.use.card_users import Use


def page(
    conn: Connection, caller: Caller, after: int = 0, limit: int | None = None
) -> list[tuple[int, UnclaimedUse]]:
    """Return all unclaimed use for an admin. Anyone else gets their own, without the holders."""
    user_name = None if caller.is_admin else caller.user_id
    marked = card_users.current(conn, only_marked=True, after=after, user_name=user_name)
    return [
        (use.id, _view(use, utc(use.unclaimed_since), holders if caller.is_admin else []))
        for use, holders in marked
        if use.unclaimed_since
        and is_unclaimed(use.user_name, holders, is_system=use.is_system)
        and caller.host in (None, use.host_name)
    ][:limit]


def review(db: Database) -> None:
    now = utcnow()
    for use, holders in db.read(card_users.current):
        if not is_unclaimed(use.user_name, holders, is_system=use.is_system):
            if use.unclaimed_since:
                db.write(card_users.mark, use, since=None, told=False)
        elif use.unclaimed_since is None:
            db.write(card_users.mark, use, since=now, told=False)
        elif not use.told and now - use.unclaimed_since >= GRACE:
            db.write(_tell, use, is_held=bool(holders))


def _tell(conn: Connection, use: Use, *, is_held: bool) -> None:
    if not card_users.mark(conn, use, since=use.unclaimed_since, told=True):
        return
    process = f"process {use.pid} ({use.program})"
    whose = "somebody else holds" if is_held else "nobody has claimed"
    detail = f"{use.address}: {process} of user {use.user_name} uses it, and {whose} it"
    events.record(
        conn, None, Action.DEVICE_UNCLAIMED_USE, use.host_name, detail, local_ids=[use.address]
    )
    card = f"the {use.model} at {use.host_name}:{use.address}, which {whose}"
    if use.is_system:  # No person reads a service's mail.
        kind, person = NoticeKind.CARD_USED_UNCLAIMED, None
        text = f"The {process} of {use.user_name} is using {card}."
    else:
        kind = NoticeKind.UNCLAIMED_USE
        person = Holder(kind="user", id=use.user_name, project_id=None, user_id=use.user_name)
        text = (
            f"Your {process} is using {card}. "
            "Please end it, and start it again with: accelyard run -- COMMAND"
        )
    tell(conn, kind, text, host=use.host_name, device_uuid=use.device_uuid, to=person)


def _view(use: Use, since: datetime, holders: list[CardHolder]) -> UnclaimedUse:
    return UnclaimedUse(
        user=use.user_name,
        pid=use.pid,
        program=use.program,
        host=use.host_name,
        address=use.address,
        device_uuid=use.device_uuid,
        model=use.model,
        since=since,
        holder_uuid=holders[0].uuid if holders else None,
        holder_user_id=holders[0].user_id if holders else None,
    )
