"""Install this checkout as the manual says, on the disk that the machine has at /opt/accelyard.

pip runs on this machine, in the root's own Python, because under emulation it would take minutes.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from machinelab.cache import CACHE, cached, call, make_disk
from machinelab.root import Root

REPOSITORY = Path(__file__).parents[2]
CONSTRAINTS = REPOSITORY / "constraints.txt"
PREFIX = "opt/accelyard"
PIP = (sys.executable, "-m", "pip")


def build(root: Root, disk: Path) -> Path:
    """Make the disk. Only the first call installs the dependencies."""
    with _scratch_copy(root) as tree:
        shutil.rmtree(tree / PREFIX)
        call("cp", "-al", _dependencies(root) / "venv", tree / PREFIX)
        call(*PIP, "wheel", "--no-deps", "-w", tree / "wheels", REPOSITORY)
        _install_wheels(tree)
        return make_disk(tree / PREFIX, disk, "1G")


def metadata() -> dict[str, Any]:
    return tomllib.loads((REPOSITORY / "pyproject.toml").read_text())


def _dependencies(root: Root) -> Path:
    project = metadata()["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["dra"]]

    def fill(folder: Path) -> None:
        with _scratch_copy(root) as tree:
            call(*PIP, "wheel", "-c", CONSTRAINTS, "-w", tree / "wheels", *wanted)
            call("chroot", tree, "python3", "-m", "venv", f"/{PREFIX}")
            _install_wheels(tree)
            (tree / PREFIX).rename(folder / "venv")

    python = (root.tree / "usr/bin/python3").readlink()
    return cached("python", (python, wanted, CONSTRAINTS.read_text()), fill)


def _install_wheels(tree: Path) -> None:
    wheels = [f"/wheels/{wheel.name}" for wheel in (tree / "wheels").iterdir()]
    pip = (f"/{PREFIX}/bin/pip", "--isolated", "install", "--no-index", "--no-deps")
    call("chroot", tree, *pip, "--no-cache-dir", *wheels)


@contextmanager
def _scratch_copy(root: Root) -> Iterator[Path]:
    """The root, as hard links. Files may be added to it, but not changed."""
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="scratch-") as folder:
        call("cp", "-al", root.tree, f"{folder}/tree")
        yield Path(folder, "tree")
