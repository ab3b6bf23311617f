"""Time `accelyard run` and `srun` in turn, each on one made-up GPU of this machine."""

import os
import pwd
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

from accelyard.simulation import cards
from accelyard.simulation.machine import T4, Machine
from accelyard.simulation.tools import Toolbox
from oslab import LabError, processes
from queuebench import slurm
from queuebench.programs import Launcher, daemon
from rig.timing import wait_until

# Both schedulers have taken the card back by then.
REST_S = 1.0
# The first program outlasts the start of all the others, so that each of those waits in the queue.
TIMED = "date +%s.%N; sleep {}; date +%s.%N"

Figures = dict[str, dict[str, dict[str, float]]]


def measure(runs: int = 15, port_base: int = 27300) -> Figures:
    """Return the median, least and most seconds, for each measure and each scheduler."""
    for port in range(port_base, port_base + 4):
        processes.require_free_port(port)
    folder = Path(tempfile.mkdtemp(prefix="bench-"))
    folder.chmod(0o755)  # Slurm may run as another user.
    print(f"The logs are in {folder} until the comparison has succeeded.", file=sys.stderr)
    for name in ("accelyard", "slurm"):
        (folder / name).mkdir()
    with (
        _accelyard(folder / "accelyard", port_base) as ours,
        slurm.running(folder / "slurm", port_base + 2) as theirs,
    ):
        starts: dict[str, list[float]] = {ours.name: [], theirs.name: []}
        for _ in range(runs):
            for launcher in (ours, theirs):
                time.sleep(REST_S)
                began = time.perf_counter()
                _output(launcher.start("true"))
                starts[launcher.name].append(time.perf_counter() - began)
        gaps = {launcher.name: _gaps(launcher, runs) for launcher in (ours, theirs)}
    shutil.rmtree(folder)
    return {
        title: {name: _summary(seconds) for name, seconds in samples.items()}
        for title, samples in (
            ("`true` on a free card, from the command's start to its exit", starts),
            ("From one program's exit to the next waiter's start", gaps),
        )
    }


def table(figures: Figures) -> str:
    names = list(next(iter(figures.values())))
    cell = "{median:.3f} ({least:.3f} to {most:.3f})".format_map
    rows = [["Seconds: median (range)", *names], ["---"] * (len(names) + 1)]
    rows += [[title, *map(cell, row.values())] for title, row in figures.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


@contextmanager
def _accelyard(folder: Path, port: int) -> Iterator[Launcher]:
    """Start a server and an agent, and yield `run` as a student has it: on the agent's socket."""
    machine, program = Machine(folder / "root"), Path(sys.executable).with_name("accelyard")
    cards.nvidia(machine, "0000:3b:00.0", T4)
    Toolbox(machine.root).install()
    env = {"PATH": os.defpath, "HOME": str(folder), "ACCELYARD_SOCKET": str(folder / "agent.sock")}
    run = Launcher("Accelyard", (program, "run", "--"), env, folder)
    state = folder / "server"
    (config := folder / "server.conf").write_text(f"[dashboard]\nport = {port + 1}\n")

    def admin(*words: str) -> None:
        argv = (program, *words, "--state-dir", state)
        _output(run.spawn(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE))

    with ExitStack() as stack:
        serve = (program, "serve", f"--port={port}", "--state-dir", state, "--config-file", config)
        stack.enter_context(daemon(run, serve, log := folder / "server.log"))
        wait_until(lambda: "is ready" in log.read_text(), "the server", 120)
        joining = (f"--server=http://127.0.0.1:{port}", f"--join-token-file={state}/join-token")
        agent = (program, "agent", *joining, "--root", machine.root)
        stack.enter_context(daemon(run, agent, log := folder / "agent.log"))
        wait_until(lambda: "Reported." in log.read_text(), "the agent", 120)
        admin("user", "add", pwd.getpwuid(os.geteuid()).pw_name, "--project", "lab")
        admin("quota", "set", "lab", "--cards", "8")
        _output(run.start("true"))
        yield run


def _gaps(launcher: Launcher, count: int) -> list[float]:
    time.sleep(REST_S)
    first = launcher.start("sh", "-c", TIMED.format(3 + count / 5))
    time.sleep(REST_S)
    # Their lengths differ, so that no exit keeps step with a scheduler's timer.
    others = [launcher.start("sh", "-c", TIMED.format(0.5 + n / count)) for n in range(count)]
    spans = sorted([*map(float, _output(each).split())] for each in (first, *others))
    gaps = [later[0] - earlier[1] for earlier, later in pairwise(spans)]
    if min(gaps) < 0:
        raise LabError(f"{launcher.name} ran two programs on its one card")
    return gaps


def _output(process: "subprocess.Popen[str]") -> str:
    output, errors = process.communicate(timeout=600)
    if process.returncode:
        raise LabError(f"{process.args!r} exited with {process.returncode}\n{errors}")
    return output


def _summary(seconds: list[float]) -> dict[str, float]:
    return {"median": statistics.median(seconds), "least": min(seconds), "most": max(seconds)}
