"""The CPU time of `accelyard --help`, and of a client's command. Prints one JSON object.

Usage: python bench/commandbench.py
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import agentbench

RUNS = 15


def cpu_seconds(words: list[str], bytecode: Path) -> float:
    """Return the median of user and system time, with the bytecode that an installation has."""
    argv = [str(Path(sys.executable).with_name("accelyard")), *words]
    environment = {"HOME": str(bytecode), "PYTHONPYCACHEPREFIX": str(bytecode), "PATH": os.defpath}

    def so_far() -> float:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime

    def once() -> float:
        before = so_far()
        subprocess.run(argv, env=environment, capture_output=True, check=True)
        return so_far() - before

    once()
    return round(statistics.median(once() for _ in range(RUNS)), 3)


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch, agentbench.running_server(Path(scratch)):
        bytecode = Path(scratch, "bytecode")
        return {
            "help_cpu_s": cpu_seconds(["--help"], bytecode),
            "client_cpu_s": cpu_seconds(["device", "list", "--state-dir", scratch], bytecode),
        }


if __name__ == "__main__":
    print(json.dumps(measure()))
