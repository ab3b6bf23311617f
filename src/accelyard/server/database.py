"""Open a server's database, and check that it is the one that its state folder has served."""

import logging
import math
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from accelyard.conductor.cyborg import db_import
from accelyard.conductor.inventory import cards
from accelyard.conductor.periodic import Job, JobName
from accelyard.conductor.service import Conductor
from accelyard.config.cyborg import cyborg_source
from accelyard.config.files import Config
from accelyard.config.secret_files import URL_FILE, read_secret, write_secret
from accelyard.config.settings import database_url
from accelyard.model.errors import BadConfiguration
from accelyard.store.admin import continuity, revisions
from accelyard.store.admin.continuity import Mark
from accelyard.store.admin.schema import open_database
from accelyard.store.database import Damaged, Database

LOG = logging.getLogger(__name__)
MARK_FILE = "last-served"
MARK_EVERY_S = 10


def check(config: Config, folder: Path, *, demo: bool = False) -> None:
    """Refuse a database that is the wrong one for this server. Change nothing."""
    url, was_used = database_url(config, folder), _was_used(folder)
    if not (was_used or demo):
        return
    blank, is_demos, has_fleet = True, False, False
    file = revisions.sqlite_file(url)
    # To open an empty file would delete its journal, which may be all that is left of it.
    if not (file and file.is_file() and file.stat().st_size == 0):
        with revisions.looking_at(url) as conn:
            if conn:
                blank = continuity.is_blank(conn)
                is_demos, has_fleet = continuity.is_demos(conn), continuity.has_fleet(conn)
    name = revisions.name_of(url)
    if was_used and blank:
        raise BadConfiguration(
            f"The database {name} is empty or missing, yet a server has used {folder} before. "
            "Starting would forget who holds each card, so nothing was changed. Correct [database] "
            "connection, or restore a backup: accelyard db restore FILE. To begin again with "
            f"nothing, move {folder} away, or give another --state-dir."
        )
    served_for_real = was_used and not (folder / "simulation").exists()
    if demo and not is_demos and (has_fleet or served_for_real):
        raise BadConfiguration(
            f"The database {name} is a real server's, and claims would get the demo's made-up "
            "cards. Nothing was changed. Leave out --demo, or run it with a new --state-dir and "
            "no [database] connection."
        )


def open_for_serving(config: Config, folder: Path) -> Database:
    """Open and upgrade the database, and make it safe if it has been restored."""
    source = cyborg_source(config)
    check(config, folder)
    db = open_database(database_url(config, folder))
    try:
        with suppress(Damaged):  # /healthz and the doctor report the damage.
            db.check_integrity()
        db_import.begin_serving(db, source)
        _recover_if_restored(db, folder)
        with suppress(Damaged):
            cards.link_all(db)
    except BaseException:
        db.close()
        raise
    return db


def watch_for_restores(conductor: Conductor, config: Config, folder: Path) -> None:
    """Add the job that records how far the database has come, and so notices a restore.

    Also tell the doctor where Cyborg's database is, so that it notices if Cyborg runs again.
    """
    db = conductor.db
    conductor.doctor.cyborg = cyborg_source(config)

    def step(_force: bool) -> None:
        _recover_if_restored(db, folder)
        _write_mark(folder, db.read(continuity.mark))

    def close() -> None:
        _recover_if_restored(db, folder)
        _write_mark(folder, db.write(continuity.last_mark))

    conductor.periodic_jobs.add(
        Job(
            name=JobName.CONTINUITY,
            step=step,
            interval=MARK_EVERY_S,
            every_replica=True,
            close=close,
        )
    )


def forget_mark(folder: Path) -> None:
    """Reset the state folder's mark, after a restore that has been made safe already."""
    if (folder / MARK_FILE).exists():
        _write_mark(folder, Mark())


def _was_used(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (MARK_FILE, URL_FILE, "admin-token"))


def _recover_if_restored(db: Database, folder: Path) -> None:
    known = _read_mark(folder)
    if not db.read(continuity.mark).is_before(known):
        return
    with db.time_limit(math.inf):  # It may write to every device, in one transaction.
        notes = db.write(continuity.recover, known)
    if notes is not None:
        LOG.warning("The database has gone back in time, as by a restore. Run: accelyard doctor")
        for note in notes:
            LOG.warning("%s", note)


def _read_mark(folder: Path) -> Mark:
    with suppress(BadConfiguration, msgspec.MsgspecError):
        return msgspec.json.decode(read_secret(folder / MARK_FILE), type=Mark)
    return Mark()


def _write_mark(folder: Path, mark: Mark) -> None:
    write_secret(folder / MARK_FILE, msgspec.json.encode(mark).decode())
