"""Empty a host for maintenance, and put it back in service. Nobody's work is ended.

A drain withdraws cards by the same rule as a quarantine. It is stored apart, so that the end of a
rack's maintenance does not return a host that was out for a fault.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from accelyard.conductor.fleet.agent_devices import host_facts
from accelyard.conductor.inventory import quarantine
from accelyard.conductor.notify.outbox import tell
from accelyard.model.caller import Caller
from accelyard.model.device_view import HostFacts, HostTrouble
from accelyard.model.errors import Conflict, Invalid, quoted
from accelyard.model.events import Action
from accelyard.model.hardware import MAX_REASON
from accelyard.model.inventory.conditions import ConditionKind, reason_for
from accelyard.model.inventory.drains import DEFAULT_REASON, Occupant, OccupantKind, parse_deadline
from accelyard.model.inventory.records import DeployableStatus, HoldSummary, Host
from accelyard.model.names import check_prose
from accelyard.model.notices import Holders, NoticeKind
from accelyard.model.times import spoken, utc
from accelyard.store import deployables, events, holders, hosts, work
from accelyard.store import drains as stored_drains
from accelyard.store.database import Database, utcnow

_LIFTABLE = (HostTrouble.QUARANTINED, HostTrouble.DRAINING)
_SERVICE = Caller(user_id="", project_id="", roles=frozenset())


class Draining(NamedTuple):
    host: HostFacts
    left: list[Occupant]
    # False if it was draining as asked already. Then nobody is told again.
    changed: bool


def begin(
    conn: Connection, caller: Caller, name: str, reason: str | None, by: str | None
) -> Draining:
    """Drain a host. If it is draining already, a reason or a deadline that is None stays."""
    if reason is not None:
        check_prose(reason, "The reason", MAX_REASON)
    host, now = quarantine.locked_host(conn, name), utcnow()
    reason = reason.strip() if reason else host.drain_reason or DEFAULT_REASON
    deadline = host.drain_by if by is None else parse_deadline(by, now)
    if changed := (reason, deadline) != (host.drain_reason, host.drain_by):
        since = host.drain_since or now
        hosts.update(conn, host.id, drain_reason=reason, drain_since=since, drain_by=deadline)
        detail = f"by {spoken(deadline)}: {reason}" if deadline else reason
        events.record(conn, caller, Action.HOST_DRAIN, host.name, detail)
        _tell_holders(conn, host, NoticeKind.HELD_HOST_DRAINING, _appeal(host, reason, deadline))
    facts = host_facts(hosts.get(conn, host.id))
    return Draining(host=facts, left=left_on(conn, caller, host.name), changed=changed)


def restore_host(
    conn: Connection,
    caller: Caller,
    name: str,
    conditions: Collection[str] | None,
    shown: str | None,
) -> quarantine.Outcome:
    """Lift a host's quarantine, its drain or both. With no `conditions`, the only one it has.

    `shown` is the reason that the caller saw: what is there for another reason is not lifted.
    """
    host = quarantine.locked_host(conn, name)
    if conditions is None and host.quarantine and host.drain_reason:
        raise Conflict(
            f"Host {host.name} is quarantined ({host.quarantine}) and draining "
            f"({host.drain_reason}). Say which condition to lift."
        )
    chosen = [kind.strip().lower() for kind in conditions or _LIFTABLE]
    if unknown := [kind for kind in chosen if kind not in _LIFTABLE]:
        raise Invalid(f"A restore can lift {' or '.join(_LIFTABLE)}, not {quoted(unknown[0])}.")
    ended = HostTrouble.DRAINING in chosen and _end(conn, caller, host, shown)
    if HostTrouble.QUARANTINED in chosen and host.quarantine:
        return quarantine.of_host(conn, caller, name, None, shown=shown)
    return quarantine.host_outcome(conn, caller, host, changed=ended)


def left_on(conn: Connection, caller: Caller, name: str) -> list[Occupant]:
    """Return all that keeps a host from being empty. The host has the last word, not the books."""
    offers = deployables.on_host(conn, quarantine.find_agent_host(conn, name).id)
    by_id = {offer.deployable_id: offer for offer in offers}
    # Holds are read first: one that ends meanwhile has left its cleaning or its check by then.
    return [*_holders(conn, caller, by_id), *_others(conn, caller, offers)]


def announce_empty(db: Database) -> None:
    """Tell the admins of each draining host that has become empty, once in its drain."""
    for name in db.read(stored_drains.vacated):
        if not db.read(left_on, _SERVICE, name):
            db.write(_announce, name)


def _announce(conn: Connection, name: str) -> None:
    hosts.lock(conn, quarantine.find_agent_host(conn, name).id)
    if stored_drains.vacated(conn, name):
        events.record(conn, None, Action.HOST_DRAINED, name)
        text = f"Host {name} is drained: nothing holds or uses its cards."
        tell(conn, NoticeKind.HOST_DRAINED, text, host=name)


def _end(conn: Connection, caller: Caller, host: Host, shown: str | None) -> bool:
    if not host.drain_reason:
        return False
    if shown not in (None, host.drain_reason):
        raise Conflict(f"Host {host.name} is now draining for another reason: {host.drain_reason}")
    hosts.update(conn, host.id, drain_reason=None, drain_since=None, drain_by=None)
    events.record(conn, caller, Action.HOST_END_DRAIN, host.name)
    text = f"Host {host.name} is no longer being drained, so you need not leave it."
    _tell_holders(conn, host, NoticeKind.HELD_HOST_DRAIN_ENDED, text)
    if host.silent_since and not host.revoked_at:  # The drain has kept this from the admins.
        text = f"Host {host.name} is still silent after its drain, so its cards stay withdrawn."
        tell(conn, NoticeKind.HOST_SILENT, text, host=host.name)
    return True


def _appeal(host: Host, reason: str, deadline: datetime | None) -> str:
    # The reason comes last, since a long text is cut.
    when = f"by {spoken(deadline)}" if deadline else "when you can"
    return f"Host {host.name} is being drained. Please give its cards back {when}. Reason: {reason}"


def _tell_holders(conn: Connection, host: Host, kind: NoticeKind, text: str) -> None:
    tell(conn, kind, text, host=host.name, to=Holders(host_name=host.name))


def _holders(
    conn: Connection, caller: Caller, offers: Mapping[int, DeployableStatus]
) -> Iterator[Occupant]:
    by_holder: dict[str, list[HoldSummary]] = defaultdict(list)
    for hold in holders.on_deployables(conn, list(offers)):
        by_holder[hold.workload_uuid].append(hold)
    expiries = holders.expiries(conn, list(by_holder))
    for uuid, holds in by_holder.items():
        first = holds[0]
        kind = OccupantKind.VM if first.kind == "arq" else OccupantKind(first.kind)
        cards = sorted({offers[hold.deployable_id].address for hold in holds})
        if caller.sees(first.project_id):
            yield Occupant(
                kind=kind,
                uuid=uuid,
                project_id=first.project_id,
                owner=first.owner,
                since=utc(first.since),
                expires_at=utc(expiries.get(uuid)),
                cards=cards,
            )
        else:
            yield Occupant(kind=kind, cards=cards, note="it is another project's")


def _others(conn: Connection, caller: Caller, offers: list[DeployableStatus]) -> Iterator[Occupant]:
    """Yield what goes on on the cards apart from their holders."""
    availability = work.handle_availability(conn, offers)
    cards: dict[tuple[OccupantKind, str | None], set[str]] = defaultdict(set)
    for offer in offers:
        state = availability[offer.deployable_id]
        for attempt in state.work:
            cards[OccupantKind.WORK, f"{attempt.kind.activity} has not ended"].add(offer.address)
        for handle in state.handles:
            if handle.held or handle.missing:
                continue
            if user := reason_for(caller, ConditionKind.IN_USE, handle.unmanaged_user):
                cards[OccupantKind.UNMANAGED, user].add(offer.address)
            elif handle.check_uuid:
                note = "waiting for the host to say that nothing has it open"
                cards[OccupantKind.CHECK, note].add(offer.address)
    for (kind, why), addresses in cards.items():
        yield Occupant(kind=kind, cards=sorted(addresses), note=why)
