"""Turn what agents and exporters observe into error counts and faults."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.health import faults
from accelyard.model.health.faults import (
    LAST_XID,
    MAX_COUNTS,
    Ending,
    ErrorCount,
    HealthPolicy,
    Site,
    Taken,
)
from accelyard.model.health.observations import MAX_VALUE, Health, ObservationKind
from accelyard.model.health.rules import DRIVER_RULE
from accelyard.model.inventory.changes import StoredDevice
from accelyard.model.protocol import Report
from accelyard.store import error_counts, hosts
from accelyard.store import faults as stored_faults
from accelyard.store.database import utcnow


class Seen(NamedTuple):
    """An observation, with the card that it is of."""

    site: Site
    rule: str
    kind: ObservationKind
    value: int
    detail: str | None = None


def take_report(
    conn: Connection,
    policy: HealthPolicy,
    host_id: int,
    report: Report,
    before: Mapping[str, StoredDevice],
    *,
    changed: bool,
) -> None:
    """Apply the verdicts and observations of a whole report, once its inventory is stored.

    Each release of a card brings such a report. If nothing in it is new, this runs a query at most.
    """
    was_ill = {device.id: device.facts.healthy is False for device in before.values()}
    if not (changed or report.health or any(was_ill.values())):
        return
    taken = stored_faults.last_taken(conn, host_id)
    if changed or (taken.health_digest is None and any(was_ill.values())):
        _take_verdicts(conn, policy, host_id, was_ill)
    if report.health and (changed or report.health.digest() != taken.health_digest):
        _take_health(conn, policy, host_id, report.health, taken)


def take_from_agent(conn: Connection, policy: HealthPolicy, host_id: int, health: Health) -> None:
    """Apply what an agent has observed. Taking the same twice changes nothing."""
    hosts.lock(conn, host_id)
    _take_health(conn, policy, host_id, health, stored_faults.last_taken(conn, host_id))


def _take_health(
    conn: Connection, policy: HealthPolicy, host_id: int, health: Health, taken: Taken
) -> None:
    if not health.observations:
        return
    same_boot = taken.boot_id == health.boot_id
    last = taken.log_sequence if same_boot and taken.log_sequence is not None else -1
    # What is observed at a replaced card's address is of the newcomer, which has no record yet.
    on_host = stored_faults.sites_on(conn, host_id)
    sites = {site.address: site for site in on_host if not site.is_replaced}
    seen = [
        Seen(sites[each.address], each.rule, each.kind, each.value, each.detail)
        for each in health.observations
        if each.address in sites and not (each.kind is ObservationKind.EVENT and each.value <= last)
    ]
    newest = max((each.value for each in seen if each.kind is ObservationKind.EVENT), default=last)
    position = {"boot_id": health.boot_id, "log_sequence": newest}
    hosts.update(conn, host_id, health_digest=health.digest(), **position)
    if taken.boot_id is not None and not same_boot:
        hosts.update(conn, host_id, booted_at=utcnow())
    take(conn, policy, seen, boot_id=health.boot_id, is_first=taken.boot_id is None)


def take(
    conn: Connection,
    policy: HealthPolicy,
    seen: Iterable[Seen],
    *,
    boot_id: str | None = None,
    is_first: bool = False,
) -> None:
    """Apply observations of cards whose hosts are locked.

    `is_first` says that the counters have had an unknown time to grow, and so show no rate.
    """
    distinct = _once_for_each_card(seen)
    states = [each for each in distinct if each.kind is ObservationKind.STATE]
    errors = [each for each in distinct if each.kind is not ObservationKind.STATE]
    _take_errors(conn, policy, errors, boot_id, is_first=is_first)
    _take_states(conn, policy, states)


def take_last_xids(
    conn: Connection, policy: HealthPolicy, last_xids: Mapping[Site, int | None]
) -> None:
    """Take a change of the last Xid that an exporter shows for a new one.

    The first that it shows may be of any age. None is unknown, and a card may have had none yet.
    """
    stored = error_counts.of_cards(conn, {site.card_id for site in last_xids})
    known = {count.card_id: count for count in stored if count.rule == LAST_XID}
    changed, seen = {}, []
    for site, xid in last_xids.items():
        if (count := known.get(site.card_id)) is None:
            new = ErrorCount(card_id=site.card_id, rule=LAST_XID, by_cluster=True)
            changed[site.card_id] = replace(new, reading=xid or 0)
        elif xid is not None and xid != count.reading:
            changed[site.card_id] = replace(count, reading=xid)
            seen += [Seen(site, f"xid.{xid}", ObservationKind.EVENT, 0)] if xid else []
    error_counts.save(conn, changed.values())
    take(conn, policy, seen)


def _take_verdicts(
    conn: Connection, policy: HealthPolicy, host_id: int, was_ill: Mapping[int, bool]
) -> None:
    """Put the verdicts of a host's drivers before the rule and the breaker.

    `was_ill` has their earlier ones, by device. A card that arrives unhealthy takes nothing from
    the fleet, so the breaker neither counts it nor lets it in.
    """
    by_card: dict[int, list[Site]] = defaultdict(list)
    for site in stored_faults.sites_on(conn, host_id):
        by_card[site.card_id].append(site)
    open_faults = stored_faults.open_of(conn, by_card)
    for card_id, sites in by_card.items():
        if ill := next((site for site in sites if site.healthy is False), None):
            was_out = was_ill.get(ill.device_id or 0, True)
            reason = ill.health_reason
            faults.note(conn, policy, ill, DRIVER_RULE, reason, is_state=True, past_breaker=was_out)
        elif over := [
            fault
            for fault in open_faults[card_id]
            # A card that has moved is its new host's to judge.
            if fault.rule == DRIVER_RULE and (fault.host_id == host_id or sites[0].healthy)
        ]:
            faults.end(conn, sites[0], over, Ending.PASSED)


def _once_for_each_card(seen: Iterable[Seen]) -> Collection[Seen]:
    """Drop what a card's several functions repeat. Of their readings, the highest counts."""
    distinct: dict[tuple[object, ...], Seen] = {}
    for each in seen:
        line = each.value if each.kind is ObservationKind.EVENT else None
        key = (each.site.card_id, each.rule, each.kind is ObservationKind.STATE, line)
        if each.rule != DRIVER_RULE and (key not in distinct or distinct[key].value < each.value):
            distinct[key] = each
    return distinct.values()


def _take_errors(
    conn: Connection,
    policy: HealthPolicy,
    seen: Sequence[Seen],
    boot_id: str | None,
    *,
    is_first: bool,
) -> None:
    now = utcnow()
    stored = error_counts.of_cards(conn, {each.site.card_id for each in seen})
    counts = {(count.card_id, count.rule, count.by_cluster): count for count in stored}
    names_of_card = Counter(count.card_id for count in stored)
    changed, risen = {}, {}
    new_errors = Counter[tuple[int, str, bool]]()
    for each in seen:
        card_id, by_cluster = each.site.card_id, each.site.in_cluster
        key = (card_id, each.rule, by_cluster)
        if key not in counts and each.kind is ObservationKind.COUNTER and not each.value:
            continue
        old = counts.get(key) or ErrorCount(card_id=card_id, rule=each.rule, by_cluster=by_cluster)
        new, rise = old, old.rise(each.kind, each.value, boot_id)
        shows_no_rate = is_first and policy.rules.covering(each.rule).threshold > 1
        is_baseline = each.kind is ObservationKind.LIFETIME and old.reading is None
        is_baseline &= not old.is_of_port
        if is_baseline or (shows_no_rate and each.kind is ObservationKind.COUNTER):
            new = replace(old, total=min(old.total + (rise or each.value), MAX_VALUE))
        elif rise:
            new, risen[key] = old.plus(rise, now), each
            new_errors[key] += rise
        if each.kind is not ObservationKind.EVENT:
            new = replace(new, reading=each.value, boot_id=boot_id)
        if key not in counts:
            names_of_card[card_id] += 1
        counts[key] = new
        if new != old and (new.id or names_of_card[card_id] <= MAX_COUNTS):
            changed[key] = new
    error_counts.save(conn, changed.values())
    for key, each in risen.items():
        if counts[key].recent >= policy.rules.covering(each.rule).threshold:
            errors = min(new_errors[key], MAX_VALUE)
            faults.note(conn, policy, each.site, each.rule, each.detail, errors=errors)


def _take_states(conn: Connection, policy: HealthPolicy, seen: Sequence[Seen]) -> None:
    open_faults = stored_faults.open_of(conn, {each.site.card_id for each in seen})
    # What begins goes first, so that a card does not seem to return in between.
    for each in sorted(seen, key=lambda each: -each.value):
        same = [fault for fault in open_faults[each.site.card_id] if fault.rule == each.rule]
        if each.value:
            faults.note(conn, policy, each.site, each.rule, each.detail, is_state=True)
        elif over := [fault for fault in same if fault.is_state]:
            faults.end(conn, each.site, over, Ending.PASSED)
