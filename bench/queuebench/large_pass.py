"""Time the server's own pass over a long queue on a large, nearly full fleet."""

import gc
import random
import statistics
import time
from contextlib import closing
from datetime import UTC, timedelta
from functools import partial

import sqlalchemy as sa
import time_machine
from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.claims import lifecycle, steps, waiting
from accelyard.conductor.inventory import enrolment, reports
from accelyard.config.files import Config
from accelyard.config.settings import ServerSettings
from accelyard.model.allocation.claims import Claim, ClaimState
from accelyard.model.allocation.needs import Need
from accelyard.model.caller import Caller
from accelyard.model.credentials import hash_secret
from accelyard.model.names import new_uuid
from accelyard.model.protocol import DriverResult, Enrolment, Inventory
from accelyard.model.quotas.limits import Quota
from accelyard.server.app import Service
from accelyard.store import claims, deployables, quotas, tables
from accelyard.store.admin.schema import open_database
from accelyard.store.database import utcnow
from accelyard.store.queue import waiters
from oslab.layout import Lab
from rig import databases, folders, hardware
from rig.text import number, print_table, verdict
from rig.timing import Figures

TARGET_S = 1
PROJECTS, USERS_EACH = 100, 20
MODELS = {"NVIDIA H100": 81559, "NVIDIA A100": 40536, "NVIDIA L40S": 46068, "Tesla T4": 15360}
_BATCH = 50
_ADMIN = Caller(user_id="admin", project_id="admin", roles=frozenset({"admin"}))
_RULES = BindRules(tell_nova=False, verify_owner=False, timeout=timedelta(minutes=5))


def measure(
    hosts: int, queued: int, database: str, rounds: int, port_base: int, *, fresh: bool
) -> Figures:
    """Before each timed pass a host is freed, so that the pass has waiters to start and to move."""
    name, fill = f"queue-{database}-{hosts}-{queued}", partial(_fill, hosts, queued, database)
    data = folders.cached(name, port_base, None, fill, fresh=fresh)
    with folders.scratch_lab(port_base, None, data) as lab:
        (file := lab.etc / "accelyard.conf").write_text(
            f"[database]\nconnection = {databases.start(lab, database)}\n"
        )
        config = Config([file])
        with closing(Service(config, ServerSettings.read(config), lab.data)) as service:
            # The claims' ends must lie where they did when the fleet was filled.
            filled = service.db.read(waiters.oldest) or utcnow()
            with time_machine.travel(filled.replace(tzinfo=UTC) + timedelta(minutes=10)):
                return {"hosts": hosts, "database": database, **_passes(service, rounds, queued)}


def print_figures(figures: Figures) -> None:
    print(f"A pass over {figures['waiters']:,} waiters on {figures['hosts']:,} hosts, in seconds")
    wall, cpu = figures["wall_s"], figures["cpu_s"]
    met = verdict(max(wall) < TARGET_S)
    print_table(
        [
            ("", "median", "longest", f"target: under {TARGET_S}"),
            ("elapsed", number(statistics.median(wall)), number(max(wall)), met.strip()),
            ("server's CPU", number(statistics.median(cpu)), number(max(cpu)), ""),
        ]
    )
    print(f"They started {figures['started']} waiters.")
    print(f"The first pass after a start, which fills caches, took {number(figures['first_s'])}.")


def _passes(service: Service, rounds: int, queued: int) -> Figures:
    conductor, db, rng = service.conductor, service.db, random.Random(1)
    gc.freeze()  # As a running server does.
    gc.set_threshold(20_000)
    conductor.fleet_cache.hosts()
    began = time.perf_counter()
    more = conductor.queue.run_pass()
    first = time.perf_counter() - began
    while more:
        more = conductor.queue.run_pass()
    holders = db.read(claims.page, None, 0, 1000, ended_too=False)
    wall, cpu, started = [], [], 0
    # Smaller claims' cards are mostly kept for large waiters, so their release would start nobody.
    whole_hosts = [each for each in holders if each.need and each.need.count == hardware.CARDS]
    for holder in rng.sample([each for each in whole_hosts if each.host_name], rounds):
        db.write(_add_waiters, rng, queued - db.read(waiters.count), [holder.host_name])
        conductor.release_claim(_ADMIN, holder.uuid)
        began, used = time.perf_counter(), time.process_time()
        conductor.queue.run_pass()
        wall.append(time.perf_counter() - began)
        cpu.append(time.process_time() - used)
        started += queued - db.read(waiters.count)
    return {"waiters": queued, "wall_s": wall, "cpu_s": cpu, "first_s": first, "started": started}


def _fill(hosts: int, queued: int, database: str, lab: Lab) -> None:
    rng = random.Random(0)
    with closing(open_database(databases.start(lab, database))) as db:
        for first in range(0, hosts, _BATCH):
            db.write(_add_hosts, rng, range(first, min(first + _BATCH, hosts)))
        db.write(_add_past)
        # Some projects and users are at these limits, and most are not.
        cards = hosts * hardware.CARDS / PROJECTS
        limits = Quota(project_id=None, cards=cards * 1.75, cards_per_user=cards / USERS_EACH * 3)
        db.write(quotas.save, limits)
        names = list(map(hardware.host_name, range(hosts)))
        for first in range(0, queued, 10 * _BATCH):
            db.write(_add_waiters, rng, min(10 * _BATCH, queued - first), names)


def _add_hosts(conn: Connection, rng: random.Random, numbers: range) -> None:
    """Add hosts that claims fill, except that one host in a hundred keeps a free card."""
    for name in map(hardware.host_name, numbers):
        model = _model_of(name)
        facts = {"model_name": model, "memory_mib": MODELS[model]}
        cards = tuple(replace(card, **facts) for card in hardware.cards(name))
        inventory = Inventory((DriverResult("bench", cards),))
        host = enrolment.enrol(conn, None, Enrolment(name, hash_secret(name)))
        reports.apply(conn, host.id, inventory, inventory.digest())
        free = deployables.on_host(conn, host.id)[rng.random() < 0.01 :]
        while free:
            need = Need(count=min(_size(rng), len(free)))
            claim = _add_claim(conn, rng, need)
            steps.hold_cards(conn, claim, need, free[: need.count], _RULES, {})
            claims.update(conn, claim, state=ClaimState.ACTIVE)
            free = free[need.count :]


def _add_past(conn: Connection) -> None:
    """Add as many ended holds as there are running."""
    now, holds = utcnow(), tables.holds
    rows = [dict(row) for row in conn.execute(sa.select(holds)).mappings()]
    for row in rows:
        end = now - timedelta(hours=1 + row.pop("id") // 8 % 600)
        row.update(handle_id=None, started_at=end - timedelta(hours=6), ended_at=end)
        row["holder_uuid"] = row["instance_uuid"] = new_uuid()
    conn.execute(holds.insert(), rows)


def _add_waiters(conn: Connection, rng: random.Random, count: int, hosts: list[str]) -> None:
    """Half are tied to a host, as those of `run` are. The others ask by model or by memory."""
    for _ in range(count):
        if rng.random() < 0.5:
            need = Need(count=_size(rng), host=rng.choice(hosts))
        elif rng.random() < 0.7:
            models = rng.sample([model.split()[1].lower() for model in MODELS], rng.randint(1, 2))
            need = Need(count=_size(rng), models=tuple(models))
        else:
            need = Need(count=_size(rng), min_memory_mib=rng.choice((None, 40 << 10, 80 << 10)))
        waiting.join(conn, _ADMIN, _add_claim(conn, rng, need), {}, attended=False)


def _add_claim(conn: Connection, rng: random.Random, need: Need) -> Claim:
    """Of ten claims, six are released on expiry, three only state an end, and one has none."""
    now, project, kind = utcnow(), rng.randrange(PROJECTS), rng.random()
    length = timedelta(minutes=rng.randint(30, 2880)) if kind < 0.9 else None
    claims.add(
        conn,
        uuid=(uuid := new_uuid()),
        state=ClaimState.PLACING,
        project_id=f"project{project}",
        user_id=f"user{project}-{rng.randrange(USERS_EACH)}",
        profile_name=need.summary,
        need=need,
        asked_host=need.host,
        created_at=now,
        duration_s=length and int(length.total_seconds()),
        expires_at=length and now + length,
        release_on_expiry=kind < 0.6,
    )
    return lifecycle.find(conn, _ADMIN, uuid)


def _size(rng: random.Random) -> int:
    return rng.choice((1, 1, 1, 1, 2, 2, 4, 8))


def _model_of(host: str) -> str:
    return list(MODELS)[int(host.removeprefix("host")) % len(MODELS)]
