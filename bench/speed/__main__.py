"""Compare Accelyard, on each database, with upstream Cyborg 17, at 100 hosts of 8 GPUs."""

import argparse
import json
import time
from collections.abc import Generator
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import agentbench
import commandbench
from oslab import install
from oslab.layout import Lab, default_cache
from rig import command, folders
from rig.timing import Figures, Timer
from speed import systems, table
from speed.cloud import Cloud
from speed.rows import ACCELYARDS_OWN, CACHED_HOSTS, ROWS, Rows


def _fill(name: str, lab: Lab) -> None:
    cloud = Cloud(lab)
    with systems.running(name, cloud) as system:
        for host in CACHED_HOSTS:
            cloud.add_compute_node(host)
            system.report(host)
        cloud.await_hosts(len(CACHED_HOSTS))


def _measure(
    name: str, venv: Path, args: argparse.Namespace
) -> Generator[tuple[str, Figures], None, None]:
    ports = args.port_base
    # Keystone's catalog is in the data, and has the ports in it.
    key = f"speed-{name}-{ports}-{venv.parent.name}"
    data = folders.cached(key, ports, venv, partial(_fill, name), fresh=args.fresh)
    with folders.scratch_lab(ports, venv, data) as lab:
        began, cloud = time.monotonic(), Cloud(lab)
        with systems.running(name, cloud) as system:
            # Each agent's first call opens a connection. Upstream's reports all share one.
            for host in CACHED_HOSTS[: 1 if name == systems.UPSTREAM else None]:
                system.report(host)
            cloud.await_hosts(len(CACHED_HOSTS))
            rows = Rows(cloud, system, Timer(folders.pid_folder(lab), args.rounds, args.seconds))
            for row, measure in ROWS.items():
                if (row == "first" or row in args.rows) and (
                    system.url or row not in ACCELYARDS_OWN
                ):
                    folders.say(f"{time.monotonic() - began:4.0f} s  {name}: {row}")
                    yield row, measure(rows)


def main() -> None:
    parser = command.parser("speed", __doc__, port_base=25000)
    add, usual = parser.add_argument, [*(row for row in ROWS if row != "idle"), *table.ONCE]
    add("--systems", nargs="*", choices=systems.NAMES, default=systems.NAMES)
    add(
        "--rows",
        nargs="+",
        choices=[*ROWS, *table.ONCE],
        default=usual,
        help="default: all but idle",
    )
    add("--against", type=Path, metavar="JSON", help="take the other systems from a saved run")
    args = parser.parse_args()
    results = json.loads(args.against.read_text()) if args.against else {}
    if table.AGENT in args.rows:
        folders.say("the idle agent, for two minutes")
        results[table.AGENT] = {**command.conditions(args), **agentbench.idle_with_cards()}
        command.save(args.save, results)
    if table.COMMANDS in args.rows:
        results[table.COMMANDS] = {**command.conditions(args), **commandbench.measure()}
        command.save(args.save, results)
    if args.systems:
        install.debian_packages(with_tests="postgresql" in args.systems)
        venv = install.virtual_environment(default_cache())
    for name in args.systems:
        rows: Figures = {}
        with closing(_measure(name, venv, args)) as measured:
            for row, figures in measured:  # Saved at once, so an interrupted run is not lost.
                rows[row] = figures
                results[name] = {**command.conditions(args), "rows": rows}
                if name == "mariadb":
                    results[name]["driver"] = "mysqlclient" if find_spec("MySQLdb") else "PyMySQL"
                command.save(args.save, results)
    table.show(results)
    for name in [name for name in results if name not in (*args.systems, *args.rows)]:
        print(f"Not measured in this run: {name}, saved at {results[name]['time']}.")


command.run(main)
