"""Fail a database over under load, on loopback, and check what Accelyard answered. Prints JSON."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from signal import SIGKILL, SIGSTOP

import msgspec

from failover import checker
from failover.clusters import Galera, PrimaryAndStandby
from failover.record import Record
from failover.run import GRACE_S, Scenario, run
from rig import command

_BEHIND_HAPROXY = partial(PrimaryAndStandby, haproxy=True)
SCENARIOS = {
    "galera-kill": Scenario(Galera, SIGKILL),
    "galera-freeze": Scenario(Galera, SIGSTOP),
    "galera-freeze-open-sessions": Scenario(partial(Galera, closes_sessions=False), SIGSTOP),
    "postgresql-kill": Scenario(PrimaryAndStandby, SIGKILL, promote_after_s=3),
    "postgresql-freeze": Scenario(PrimaryAndStandby, SIGSTOP, promote_after_s=3),
    "postgresql-freeze-long": Scenario(PrimaryAndStandby, SIGSTOP, promote_after_s=GRACE_S + 10),
    "postgresql-haproxy-kill": Scenario(_BEHIND_HAPROXY, SIGKILL, promote_after_s=5),
    "postgresql-haproxy-freeze": Scenario(_BEHIND_HAPROXY, SIGSTOP, promote_after_s=5),
    "postgresql-asynchronous": Scenario(
        partial(PrimaryAndStandby, synchronous=False), SIGKILL, promote_after_s=3, behind_s=20
    ),
}


def _summary(record: Record) -> dict[str, object]:
    return {
        "calls": len(record.calls),
        "calls_with_unknown_outcome": sum(call.unknown for call in record.calls),
        "holds": sum(any(holder.reads) for holder in record.holders),
        "longest_call_s": round(max(call.end - call.start for call in record.calls), 1),
        "database_down_s": round(record.database_back_at - record.fault_at, 1),
        "service_back_s": round(checker.service_back_s(record), 1),
        "jobs_back_s": round(checker.jobs_back_s(record), 1),
        "load_average": round(os.getloadavg()[0], 1),
    }


def _passes(name: str, port_base: int, *, keep: bool) -> bool:
    folder = Path(tempfile.mkdtemp(prefix="failover-"))
    print(f"{name}: record and logs in {folder}", file=sys.stderr)
    record = run(SCENARIOS[name], folder, port_base)
    (folder / "record.json").write_bytes(msgspec.json.encode(record))
    found = checker.violations(record)
    passed = "nothing_lost" in found if SCENARIOS[name].behind_s else not found
    violations = {check: {"count": len(said), "first": said[0]} for check, said in found.items()}
    result = {"scenario": name, "passed": passed, **_summary(record), "violations": violations}
    print(json.dumps(result), flush=True)
    if passed and not keep:
        shutil.rmtree(folder)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(prog="failover", description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--port-base", type=int, default=30000, help="first of 16")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    args = parser.parse_args()
    results = [_passes(name, args.port_base, keep=args.keep) for name in args.scenarios]
    sys.exit(not all(results))


if __name__ == "__main__":
    command.run(main)
