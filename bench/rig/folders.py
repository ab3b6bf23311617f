"""A throw-away lab folder for each run, and a cache of filled data to start it from."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from oslab import install, processes
from oslab.layout import PORTS, Lab, default_cache

CACHE = default_cache().with_name("bench")
_DATABASES = ("mariadb", "postgresql")


@contextmanager
def scratch_lab(port_base: int, venv: Path | None, data: Path | None = None) -> Iterator[Lab]:
    """Stops whatever was started in it. After a failure the folder stays, for its logs."""
    for port in range(port_base, port_base + len(PORTS) + 1):
        processes.require_free_port(port)
    lab = Lab(Path(tempfile.mkdtemp(prefix="bench-")), venv or Path(sys.prefix), port_base)
    lab.root.chmod(0o755)  # PostgreSQL may run as another user.
    if data:
        shutil.copytree(data, lab.data)
    for folder in (lab.etc, lab.data, lab.logs, lab.run):
        folder.mkdir(exist_ok=True)
    failed = False
    try:
        yield lab
    except Exception:
        failed = True
        say(f"The logs are in {lab.logs}")
        raise
    finally:
        stop_all(lab)
        if not failed:
            shutil.rmtree(lab.root)


def stop_all(lab: Lab) -> None:
    running = processes.names(lab)
    processes.stop(lab, [name for name in running if name not in _DATABASES], grace=2)
    processes.stop(lab, [name for name in running if name in _DATABASES], grace=60)


def cached(
    name: str, port_base: int, venv: Path | None, fill: Callable[[Lab], None], *, fresh: bool
) -> Path:
    """The data folder as `fill` left it. A server upgrades its copy of an older schema."""
    kept = CACHE / name / "data"
    with install.locked(kept.parent):
        if fresh or not kept.exists():
            say(f"Filling {kept}, once")
            with scratch_lab(port_base, venv) as lab:
                fill(lab)
                stop_all(lab)
                unfinished = kept.with_suffix(".new")
                for old in (kept, unfinished):
                    shutil.rmtree(old, ignore_errors=True)
                shutil.copytree(lab.data, unfinished)
                unfinished.rename(kept)
    return kept


def pid_folder(lab: Lab) -> Path:
    """Every running server of the lab, in the form that `Meter` takes."""
    folder = lab.root / "pids"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name in processes.names(lab):
        if pid := processes.pid(lab, name):
            (folder / f"{name}.pid").write_text(str(pid))
    return folder


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
