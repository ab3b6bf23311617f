"""Other releases, each in a folder with an `accelyard` command of its own."""

import shutil
import subprocess
import sys
from importlib.metadata import version

from accelyard.store.admin import revisions
from tests.support.paths import REPOSITORY

# The last release before rolling upgrades.
LAST_COMMIT, LAST_VERSION = "3b7bc30", "0.1.0"
NEXT, AFTER_NEXT = (f"{int(revisions.newest()) + step:04}" for step in (1, 2))

# Every bind reads `hosts.digest`, and writes `arqs` and `holds`.
EXPANSION = f"""
import sqlalchemy as sa
from accelyard.store.admin.steps import AddColumn, AddIndex, AddTable, Fill, Id, Retire

revision, down_revision = "{NEXT}", "{revisions.newest()}"
HOST = sa.ForeignKey("accelyard_hosts.id", ondelete="CASCADE")
STEPS = (
    AddColumn("hosts", sa.Column("inventory_digest", sa.String(64))),
    AddColumn("arqs", sa.Column("tries", sa.Integer, nullable=False, server_default="0")),
    AddColumn("holds", sa.Column("rack", sa.String(255))),
    Fill("holds", "rack", "host_name"),
    AddIndex("holds", ["rack"]),
    AddTable("racks", sa.Column("host_id", Id, HOST, index=True)),
    Retire("hosts", "digest"),
)
"""
CONTRACTION = f"""
from accelyard.store.admin.steps import Drop

revision, down_revision = "{AFTER_NEXT}", "{NEXT}"
STEPS = (Drop("hosts", "digest"),)
"""


class Release:
    def __init__(self, folder, number):
        self.version, self.program = number, folder / "accelyard"
        self.source = folder / "src/accelyard"
        (info := folder / f"src/accelyard-{number}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: accelyard\nVersion: {number}\n")
        run = f'PYTHONPATH="{folder}/src" exec "{sys.executable}" -m accelyard "$@"'
        self.program.write_text(f"#!/bin/sh\n{run}\n")
        self.program.chmod(0o755)

    def run(self, *args):
        argv = [self.program, *map(str, args)]
        return subprocess.run(argv, capture_output=True, text=True, timeout=600)


def last(folder):
    release = Release(folder, LAST_VERSION)
    archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", LAST_COMMIT, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return release


def this(folder, suffix="+this"):
    release = Release(folder, version("accelyard") + suffix)
    shutil.copytree(REPOSITORY / "src/accelyard", release.source)
    return release


def expanding(folder, suffix="+next"):
    """It keeps the digest in a new column, and no longer names the old one."""
    release = this(folder, suffix)
    (release.source / f"store/migrations/versions/v{NEXT}_expand.py").write_text(EXPANSION)
    file = release.source / "store/tables/hardware.py"
    old, new = 'Column("digest", Hash)', 'Column("inventory_digest", Hash, key="digest")'
    assert file.read_text().count(old) == 1
    file.write_text(file.read_text().replace(old, new))
    return release


def contracting(folder):
    release = expanding(folder, "+after.next")
    (release.source / f"store/migrations/versions/v{AFTER_NEXT}_drop.py").write_text(CONTRACTION)
    return release
