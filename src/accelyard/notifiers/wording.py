"""Write a digest as a title and a text for people."""

from accelyard.model.names import printable
from accelyard.model.notices import Digest, Notice, NoticeKind

MAX_LINES = 100
_MAX_HOST = 64
_HOLDERS = {
    "vm": "VM",
    "claim": "Claim",
    "loan": "Loan",
    "pod": "Pod",
    "user": "User",
    "reservation": "Reservation",
}
# Each kind's headline for one notice, and for several.
_HEADLINES = {
    NoticeKind.BREAKER_TRIPPED: ("the circuit breaker has tripped", "the breaker tripped {} times"),
    NoticeKind.CARD_WITHDRAWN: ("a card is withdrawn", "{} cards are withdrawn"),
    NoticeKind.CARD_STAYS_OUT: ("a card stays out", "{} cards stay out"),
    NoticeKind.HOST_SILENT: ("a host is silent", "{} hosts are silent"),
    NoticeKind.CLUSTER_SILENT: ("a cluster is out of reach", "{} clusters are out of reach"),
    NoticeKind.CLUSTER_RETURNED: ("a cluster answers again", "{} clusters answer again"),
    NoticeKind.CARD_WARNING: ("a card has a warning", "{} warnings about cards"),
    NoticeKind.CARD_RETURNED: ("a card is back in service", "{} cards are back in service"),
    NoticeKind.HOST_RETURNED: ("a host reports again", "{} hosts report again"),
    NoticeKind.BREAKER_CLOSED: ("the circuit breaker has closed", "the breaker closed {} times"),
    NoticeKind.HOST_DRAINED: ("a host is drained", "{} hosts are drained"),
    NoticeKind.HELD_CARD_FAILED: ("a card in use has failed", "{} cards in use have failed"),
    NoticeKind.HELD_HOST_DRAINING: ("a host is being drained", "{} holders' hosts are draining"),
    NoticeKind.HELD_HOST_DRAIN_ENDED: ("a drain has ended", "drains have ended for {} holders"),
    NoticeKind.CLAIM_ENDING: ("a claim ends soon", "{} claims end soon"),
    NoticeKind.CLAIM_STARTED: ("a queued claim has started", "{} queued claims have started"),
    NoticeKind.CLAIM_IN_THE_WAY: ("a claim is on a reserved card", "{} claims overstay"),
    NoticeKind.RESERVATION_SHORT: ("a reservation lacks cards", "{} warnings about reservations"),
    NoticeKind.RESERVATION_WHOLE: ("a reservation is whole again", "reservations are whole again"),
    NoticeKind.RESERVATION_LAPSED: ("a reservation has lapsed", "{} reservations have lapsed"),
    NoticeKind.RESERVATION_DELETED: ("a reservation was deleted", "{} reservations were deleted"),
    NoticeKind.RESERVATION_UNUSED: ("a reservation is unused", "{} reservations are unused"),
    NoticeKind.RESERVATION_MOVED: ("a reserved card was replaced", "reserved cards were replaced"),
    NoticeKind.RESERVATION_STARTED: ("a reservation has begun", "{} reservations have begun"),
    NoticeKind.CLAIM_IDLE: ("a claim is idle", "{} claims are idle"),
    NoticeKind.IDLE_CLAIM_ENDED: ("an idle claim was ended", "{} idle claims were ended"),
    NoticeKind.UNCLAIMED_USE: ("you use a card that you do not hold", "{} unclaimed uses"),
    NoticeKind.CARD_USED_UNCLAIMED: ("a service uses an unclaimed card", "{} uses by services"),
    NoticeKind.LOAN_TROUBLE: ("a lent card is held up", "{} lent cards are held up"),
    NoticeKind.LOAN_WAITING: ("a recall waits for pods", "{} recalls wait for pods"),
    NoticeKind.LOAN_ENDED: ("a loan has ended", "{} loans have ended"),
    NoticeKind.HELD_CARD_RECALLED: ("a pod's card is recalled", "{} pods' cards are recalled"),
    NoticeKind.TEST: ("a test message", "{} test messages"),
}


def title(digest: Digest) -> str:
    """Return one line. It becomes a mail's header, so its only outside text is a host's name."""
    kinds = [kind for kind in NoticeKind if kind in digest.counts]
    parts = [
        _HEADLINES[kind][digest.counts[kind] > 1].format(digest.counts[kind]) for kind in kinds
    ]
    hosts = {notice.host for notice in digest.notices}
    host = hosts.pop() if len(hosts) == 1 and len(digest.notices) == digest.total else None
    where = f" ({printable(host, _MAX_HOST)})" if host else ""
    return f"Accelyard: {', '.join(parts[:3])}{', and more' if parts[3:] else ''}{where}"


def body(digest: Digest) -> str:
    lines = list(map(_line, digest.notices[:MAX_LINES]))
    if more := digest.total - len(lines):
        lines.append(f"There are {more:,} more, which this message does not list.")
    return "\n".join(lines)


def _line(notice: Notice) -> str:
    holder = f"{_HOLDERS[notice.holder.kind]} {notice.holder.id}: " if notice.holder else ""
    return f"{notice.at:%Y-%m-%d %H:%M:%S} UTC  {holder}{notice.text}"
