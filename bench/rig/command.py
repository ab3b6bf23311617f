"""The options, the ending and the saved results that both benchmarks have."""

import argparse
import json
import os
import platform
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cybench.client import UnexpectedReply
from oslab import LabError


def parser(name: str, description: str | None, port_base: int) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog=name, description=description)
    add = made.add_argument
    add("--rounds", type=int, default=3, help="for each median (default: %(default)s)")
    add("--seconds", type=float, default=2, help="of each round (default: %(default)s)")
    add("--save", type=Path, default=Path(f"build/{name}.json"), help="default: %(default)s")
    add("--fresh", action="store_true", help="fill the fleets again, in place of the cached ones")
    add("--port-base", type=int, default=port_base, help="first of 11 (default: %(default)s)")
    return made


def conditions(args: argparse.Namespace) -> dict[str, Any]:
    return {
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "python": platform.python_version(),
        "cores": len(os.sched_getaffinity(0)),
        "load_average": round(os.getloadavg()[0], 1),
        "rounds": args.rounds,
        "seconds": args.seconds,
    }


def save(path: Path, results: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")


def run(main: Callable[[], None]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Leave no server running.
    try:
        main()
    except (LabError, UnexpectedReply) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
