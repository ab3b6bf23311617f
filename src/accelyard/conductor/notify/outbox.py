"""Queue a notice, in the transaction that it tells of."""

from sqlalchemy import Connection

from accelyard.model.names import printable
from accelyard.model.notices import Audience, Holder, Holders, Notice, NoticeKind
from accelyard.model.times import utc
from accelyard.store.database import utcnow
from accelyard.store.notify import notices, receivers

MAX_TEXT = 500


def tell(
    conn: Connection,
    kind: NoticeKind,
    text: str,
    *,
    host: str | None = None,
    device_uuid: str | None = None,
    to: Holders | Holder | None = None,
) -> None:
    """Tell the admins, or with `to` each VM, claim and pod that has one of those holds.

    `to` may also be one holder, such as a reservation, which has no holds.

    `text` is a whole sentence that names the host and the card. A text for holders must say
    nothing of other projects. It need not name the holder, which the message does.
    With no receiver configured, this writes nothing.
    """
    audience = Audience.ADMINS if to is None else Audience.HOLDERS
    if not (listening := receivers.listening_to(conn, audience)):
        return
    now = utcnow()
    text = printable(" ".join(text.split()), MAX_TEXT)
    new = [
        Notice(kind=kind, at=utc(now), text=text, host=host, device_uuid=device_uuid, holder=holder)
        for holder in (notices.holders(conn, to) if isinstance(to, Holders) else [to])
    ]
    notices.add(conn, listening, new, now)
