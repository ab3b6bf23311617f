"""Work Accelyard under faults, on loopback, and check what it answered. Prints JSON."""

import argparse
import itertools
import json
import math
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from chaos import checker, galera, history, planted, run
from chaos.calls import SHORT_TIMEOUT_S
from chaos.stack import START_S
from chaos.summary import summarise
from chaos.tally import Result, Tally
from cybench.client import UnexpectedReply
from oslab import LabError

DATABASES = ("postgresql", "mariadb")
PLACEMENTS = ("stand-in", "real")
ROOT = Path(__file__).resolve().parents[2]
TALLY = ROOT / "build/chaos"


def _positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    live, judged = (argparse.ArgumentParser(add_help=False) for _ in range(2))
    live.add_argument("--port-base", type=_positive, default=24000)
    live.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    judged.add_argument(
        "--convergence",
        type=_positive,
        default=checker.CONVERGENCE_S,
        help="seconds after the last fault by which Placement must be right",
    )

    sub = commands.add_parser("run", parents=[live, judged], help="work under faults, and check")
    sub.add_argument("--database", choices=DATABASES, help="default: each in turn")
    sub.add_argument(
        "--placement",
        choices=(*PLACEMENTS, "mixed"),
        default="mixed",
        help="mixed: the real one in rounds 2, 7, 12 and so on",
    )
    sub.add_argument("--seed", type=int, default=1, help="of round 1; each round adds one")
    sub.add_argument("--operations", type=_positive, default=40_000, help="in each round")
    sub.add_argument("--faults", type=_positive, default=40, help="in each round")
    sub.add_argument("--seconds", type=_positive, default=300, help="to a round's last fault")
    sub.add_argument(
        "--call-timeout",
        type=_positive,
        default=SHORT_TIMEOUT_S,
        help="seconds after which a client gives up; raise it on a busy machine",
    )
    sub.add_argument("--rounds", type=_positive, help="at most; default: 2, with no --until")
    sub.add_argument("--until-operations", type=_positive, default=0, help="in all rounds")
    sub.add_argument("--until-faults", type=_positive, default=0, help="in all rounds")
    sub.add_argument("--minutes", type=_positive, help="begin no round after so long")
    sub.add_argument("--tally", type=Path, help=f"default, with an --until: {TALLY}")
    sub = commands.add_parser("tally", help="add up the finished rounds")
    sub.add_argument("folder", type=Path, nargs="?", default=TALLY)
    sub = commands.add_parser("plant", parents=[live], help="show that each check can fail")
    sub.add_argument("--database", choices=DATABASES, default="mariadb")
    sub.add_argument("--placement", choices=PLACEMENTS, default="real")
    commands.add_parser("galera", parents=[live], help="cybench's races on two Galera nodes")
    sub = commands.add_parser("check", parents=[judged], help="check a recorded history again")
    sub.add_argument("history", type=Path)
    return parser


def _run(args: argparse.Namespace) -> bool:
    """Run rounds until the tally has enough, and return whether none in it has a violation."""
    has_goal = args.until_operations or args.until_faults
    tally = Tally(args.tally or (TALLY if has_goal else None))
    deadline = time.monotonic() + 60 * (args.minutes or math.inf)
    most = args.rounds or (None if has_goal else 2)
    for _ in itertools.islice(itertools.count(), most):
        done = tally.totals()
        enough = done["operations"] >= args.until_operations
        if has_goal and enough and done["faults"] >= args.until_faults:
            break
        if time.monotonic() > deadline:
            break
        _in_new_folder(partial(_next_round, args, tally), keep=args.keep)
    return _report(tally.totals())


def _next_round(args: argparse.Namespace, tally: Tally, folder: Path) -> Result:
    with tally.next_round(folder) as number:
        tally.add(result := _round(args, number, folder))
    return result


def _round(args: argparse.Namespace, number: int, folder: Path) -> Result:
    began, own_cpu = time.monotonic(), time.process_time()
    kind = args.database or DATABASES[(number - 1) % len(DATABASES)]
    placement = PLACEMENTS[number % 5 == 2] if args.placement == "mixed" else args.placement
    plan = run.Plan(
        args.seed + number - 1, args.operations, args.faults, args.seconds, args.call_timeout
    )
    result = {"round": number, "seed": plan.seed, "database": kind, "placement": placement}
    result["commit"], timeout, real = _commit(), args.convergence + 60, placement == "real"
    with run.cloud_in(folder, kind, args.port_base, timeout, real_placement=real) as cloud:
        run.run(cloud, plan)
        cpu = {**cloud.stack.cpu_seconds(), "runner": round(time.process_time() - own_cpu, 1)}
    own_cpu = time.process_time()
    result |= summarise(history.load(folder / "history.jsonl"), args.convergence)
    result["cpu_s"] = {**cpu, "checker": round(time.process_time() - own_cpu, 1)}
    result["seconds"] = round(time.monotonic() - began)
    result["kept_in"] = str(folder) if args.keep or result["violations"] else None
    return result


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    described = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    return described.stdout.strip() or "unknown"


def _plant(args: argparse.Namespace, folder: Path) -> Result:
    real = args.placement == "real"
    with run.cloud_in(folder, args.database, args.port_base, START_S, real_placement=real) as cloud:
        return planted.plant_and_check(cloud)


def _in_new_folder(work: Callable[[Path], Result], *, keep: bool) -> bool:
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"history and logs: {folder}", file=sys.stderr)
    passed = _report(work(folder))
    if passed and not keep:
        shutil.rmtree(folder)
    return passed


def _report(result: Result) -> bool:
    print(json.dumps(result), flush=True)
    return not result["violations"]


def main() -> bool:
    args = _parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    match args.command:
        case "check":
            return _report(summarise(history.load(args.history), args.convergence))
        case "tally":
            return _report(Tally(args.folder).totals())
        case "plant":
            return _in_new_folder(partial(_plant, args), keep=args.keep)
        case "galera":
            races = partial(galera.run_races, port_base=args.port_base)
            return _in_new_folder(races, keep=args.keep)
        case _:
            return _run(args)


if __name__ == "__main__":
    try:
        sys.exit(not main())
    except (LabError, UnexpectedReply, OSError) as error:
        sys.exit(f"chaos: {error}")
    except KeyboardInterrupt:
        sys.exit("chaos: stopped. An unfinished round does not count.")
