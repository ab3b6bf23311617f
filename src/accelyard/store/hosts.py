"""Hosts: their enrolment, their liveness, and the counters that order work on them."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.inventory.records import AgentHost, Host
from accelyard.model.inventory.selector import Selector
from accelyard.model.names import SHARED_HOST
from accelyard.store.batches.prepared import Lookup, Prepared
from accelyard.store.database import utcnow
from accelyard.store.rows import MANY, in_chunks, select_record
from accelyard.store.tables import Time, claims, deployables, devices, hosts, lenders, uptime

# The other rows are Kubernetes nodes, which neither enrol, report nor reach Placement.
HAS_AGENT = hosts.c.cluster_id.is_(None)
# A host's digest is of its hardware for this many characters, and then of its whole inventory.
DIGEST_HALF = 32

_ALL = select_record(Host, hosts, cyborg_name=hosts.c.stock_name).where(HAS_AGENT)
_BY_ID = Prepared(_ALL.where(hosts.c.id == bindparam("host")))
_WITH_IDS = _ALL.where(hosts.c.id.in_(MANY))
_BY_NAME = _ALL.where(hosts.c.name_key == bindparam("key"))
_BY_CREDENTIAL = Prepared(
    select_record(
        AgentHost,
        hosts,
        cyborg_name=hosts.c.stock_name,
        watches_programs=sa.exists().where(claims.c.watcher_id == hosts.c.id),
        lends=lenders.c.host_id.is_not(None),
        lender_wake_uuid=lenders.c.wake_uuid,
    )
    .select_from(hosts.outerjoin(lenders))
    .where(HAS_AGENT, hosts.c.credential_hash == bindparam("hash"))
)
_UPDATE = hosts.update().where(hosts.c.id == bindparam("host"))
_RAISE_GENERATION = hosts.update().values(generation=hosts.c.generation + 1)
_SET = _RAISE_GENERATION.where(hosts.c.id == bindparam("host"))
_LOCK = Prepared(_SET)
_HOST_OF_DEPLOYABLE = sa.select(devices.c.host_id).join_from(deployables, devices)
_HOSTS_OF_PROVIDERS = Lookup(_HOST_OF_DEPLOYABLE, deployables.c.provider_uuid)
_HOST_OF_PROVIDER = _HOST_OF_DEPLOYABLE.where(deployables.c.provider_uuid == bindparam("provider"))
_LOCK_BY_PROVIDER = Prepared(
    _RAISE_GENERATION.where(hosts.c.id == _HOST_OF_PROVIDER.scalar_subquery())
)
_SINCE = sa.func.coalesce(hosts.c.unpublished_since, bindparam("now", type_=Time))
_CHANGED = _UPDATE.values(revision=hosts.c.revision + 1, unpublished=True, unpublished_since=_SINCE)
_PUBLISHED = _UPDATE.values(
    unpublished=hosts.c.revision != bindparam("published"),
    unpublished_since=None,
    publish_problem=None,
)
_UNPUBLISHED = (
    sa.select(hosts.c.id, hosts.c.revision)
    .where(hosts.c.unpublished == sa.true())
    .order_by(hosts.c.id)
)
_LABELS = sa.select(*hosts.c["id", "name", "labels"]).where(HAS_AGENT).order_by(hosts.c.id)
_LABEL_TEXTS = sa.select(hosts.c.id, sa.cast(hosts.c.labels, sa.Text)).where(
    HAS_AGENT, hosts.c.labels.is_not(None)
)
_UPTIME = sa.select(uptime.c.seconds)
_ADVANCE_UPTIME = uptime.update().values(seconds=uptime.c.seconds + bindparam("more"))
_REPORTED = _SET.values(last_seen_uptime=_UPTIME.scalar_subquery())
_SEEN = (
    hosts.update().where(hosts.c.id.in_(MANY)).values(last_seen_uptime=_UPTIME.scalar_subquery())
)
_ASK = _SET.values(digest=sa.func.substr(hosts.c.digest, 1, DIGEST_HALF))
_SAME_MACHINE = _ALL.where(hosts.c.machine == bindparam("machine"), hosts.c.id != bindparam("host"))
_OVERDUE = _ALL.where(
    hosts.c.last_seen_uptime < _UPTIME.scalar_subquery() - bindparam("grace"),
    hosts.c.stock_name.is_(None) | hosts.c.last_seen_at.is_not(None),
    hosts.c.name_key != SHARED_HOST,
    hosts.c.silent_since.is_(None),
).order_by(hosts.c.id)


def get(conn: Connection, host_id: int) -> Host:
    (row,) = _BY_ID.rows(conn, {"host": host_id})
    return Host(*row)


def with_ids(conn: Connection, host_ids: Collection[int]) -> list[Host]:
    return [Host(*row) for row in in_chunks(conn, _WITH_IDS, set(host_ids))]


def by_name(conn: Connection, name: str) -> Host | None:
    row = conn.execute(_BY_NAME, {"key": name.lower()}).first()
    return Host(*row) if row else None


def node_ids(conn: Connection, name: str) -> list[int]:
    """Return the ids of the Kubernetes nodes that have this name, in any letter case."""
    named = sa.func.lower(hosts.c.name) == name.lower()
    return list(conn.scalars(sa.select(hosts.c.id).where(named, ~HAS_AGENT)))


def by_credential(conn: Connection, credential_hash: str) -> AgentHost | None:
    rows = _BY_CREDENTIAL.rows(conn, {"hash": credential_hash})
    return next((AgentHost(*row) for row in rows), None)


def by_root(conn: Connection, root_uuid: str) -> Host | None:
    row = conn.execute(_ALL.where(hosts.c.root_uuid == root_uuid)).first()
    return Host(*row) if row else None


def page(conn: Connection, after: int = 0, limit: int | None = None) -> list[Host]:
    rows = conn.execute(_ALL.where(hosts.c.id > after).order_by(hosts.c.id).limit(limit))
    return [Host(*row) for row in rows]


def selected(conn: Connection, selector: Selector) -> dict[int, str]:
    """Return the name of each host with an agent whose labels match, by id."""
    rows = conn.execute(_LABELS).all()
    return {host_id: name for host_id, name, labels in rows if selector.matches(labels or {})}


def labels_as_json(conn: Connection) -> dict[int, str]:
    """Return the labels of the hosts that have any, by id. Many are alike, so none is decoded."""
    return dict(conn.execute(_LABEL_TEXTS).all())


def sharing_short_name(conn: Connection, name: str) -> list[Host]:
    short = name.lower().partition(".")[0]
    key = hosts.c.name_key
    rows = conn.execute(_ALL.where((key == short) | key.startswith(f"{short}.", autoescape=True)))
    return [Host(*row) for row in rows]


def by_cyborg_name(conn: Connection, name: str) -> Host | None:
    """Find the host that a Cyborg agent would report under this name, its compute node's."""
    aliases = (sa.func.lower(hosts.c[column]) for column in ("root_name", "provider_name", "fqdn"))
    for rule in (
        hosts.c.stock_name == name,
        hosts.c.name_key == name.lower(),
        *(alias == name.lower() for alias in aliases),
    ):
        if row := conn.execute(_ALL.where(rule).order_by(hosts.c.id.desc())).first():
            return Host(*row)
    return None


def ids(conn: Connection) -> list[int]:
    return list(conn.scalars(sa.select(hosts.c.id).where(HAS_AGENT).order_by(hosts.c.id)))


def add(conn: Connection, name: str, **more: Any) -> None:
    values = {"name": name, "name_key": name.lower(), **more}
    conn.execute(
        hosts.insert(), {**values, "last_seen_uptime": conn.scalar(_UPTIME), "created_at": utcnow()}
    )


def update(conn: Connection, host_id: int, **values: Any) -> None:
    """Set a host's columns. This also locks the host."""
    conn.execute(_SET, {"host": host_id, **values})


def save_report(conn: Connection, host_id: int, **values: Any) -> None:
    """Set the columns that a host's report gives, and mark the host as seen."""
    conn.execute(_REPORTED, {"host": host_id, "last_seen_at": utcnow(), **values})


def ask_for_inventory(conn: Connection, host_id: int) -> None:
    """Have the agent send its inventory, for who has the cards open. This also locks the host.

    Its devices are compared with the stored ones only if it has something new to say of them.
    """
    conn.execute(_ASK, {"host": host_id})


def lock(conn: Connection, *host_ids: int) -> None:
    """Keep other transactions from these hosts' devices until this one ends.

    It is a write, not SELECT FOR UPDATE, because Galera ignores locks taken on another node but
    does fail one of two transactions that wrote the same row.
    """
    for host_id in sorted(set(host_ids)):
        _LOCK.run(conn, {"host": host_id})


def of_providers(conn: Connection, provider_uuids: Collection[str]) -> list[int]:
    """Return the host id of each deployable that has one of these providers."""
    return [host_id for (host_id,) in _HOSTS_OF_PROVIDERS.rows(conn, provider_uuids)]


def lock_by_provider(conn: Connection, provider_uuids: Collection[str]) -> None:
    """Lock the hosts of these providers' deployables, before anything more is read or written."""
    match list(provider_uuids):
        case [only]:
            _LOCK_BY_PROVIDER.defer(conn, {"provider": only})
        case [_, *_] as several:  # They are locked in the order of their ids, to avoid deadlocks.
            lock(conn, *of_providers(conn, several))


def mark_changed(conn: Connection, *host_ids: int) -> None:
    """Note that Placement must be told of a change on these hosts."""
    for host_id in sorted(set(host_ids)):
        conn.execute(_CHANGED, {"host": host_id, "now": utcnow()})


def mark_published(conn: Connection, host_id: int, revision: int, problem: str | None) -> None:
    """Record the outcome of publishing that revision of a host to Placement.

    If the host has changed meanwhile, it stays unpublished: what was written may be out of date,
    even if another replica has published it since.
    """
    if problem:
        conn.execute(_UPDATE, {"host": host_id, "unpublished": True, "publish_problem": problem})
    else:
        conn.execute(_PUBLISHED, {"host": host_id, "published": revision})


def oldest_unpublished(conn: Connection) -> datetime | None:
    oldest: datetime | None = conn.scalar(sa.select(sa.func.min(hosts.c.unpublished_since)))
    return oldest


def other_names(conn: Connection, host_id: int, machine: str) -> list[Host]:
    """Return the other hosts whose agents report the same machine."""
    rows = conn.execute(_SAME_MACHINE, {"machine": machine, "host": host_id})
    return [Host(*row) for row in rows]


def unpublished(conn: Connection) -> dict[int, int]:
    """Return the revision of each host that has changes to publish, by host id."""
    return {row.id: row.revision for row in conn.execute(_UNPUBLISHED)}


def uptime_s(conn: Connection) -> float:
    """Return for how many seconds some server has been up."""
    return float(conn.execute(_UPTIME).scalar_one())


def advance_uptime(conn: Connection, seconds: float) -> None:
    conn.execute(_ADVANCE_UPTIME, {"more": seconds})


def mark_seen(conn: Connection, host_ids: Collection[int]) -> None:
    conn.execute(_SEEN, {"many": sorted(host_ids), "last_seen_at": utcnow()})


def newly_silent(conn: Connection, grace: float) -> list[Host]:
    """Return the hosts that have not reported for `grace` seconds, and are not yet marked silent.

    An imported host that has never reported does not count as silent.
    """
    return [Host(*row) for row in conn.execute(_OVERDUE, {"grace": grace})]
