"""Measure Accelyard at several fleet sizes. All parts but `costs` use only the largest."""

import argparse
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from oslab import LabError
from rig import command, databases, folders, hardware
from rig.timing import Figures, Timer, wait_until
from scale import connected, costs, fleet, hosts, plot, table, waiters
from scale.agents import AgentGroup

PARTS = ("costs", "stalls", "idle", "restart")
FEATURES = ("placement", "tls", "health", "queue")
# A full page of devices needs them.
FEWEST_HOSTS = costs.PAGE // hardware.CARDS


@contextmanager
def _running(size: int, args: argparse.Namespace) -> Iterator[tuple[fleet.Deployment, AgentGroup]]:
    with fleet.served(
        size,
        args.database,
        args.port_base,
        fresh=args.fresh,
        with_placement="placement" not in args.without,
        with_tls="tls" not in args.without,
    ) as deployment:
        folders.say(f"{size} hosts: the agents connect")
        agents = AgentGroup(deployment, with_health="health" not in args.without)
        with agents.running():
            wait_until(lambda: agents.all_reported(0) and agents.all_polling(0), "the agents", 1800)
            folders.say(f"{size} hosts: connected; failed calls: {agents.causes.most_common(5)}")
            if agents.with_health:
                _require_faults(deployment)
            if "queue" not in args.without:
                waiters.fill(deployment)
            yield deployment, agents
            if "queue" not in args.without:
                waiters.require_waiting(deployment)


def _require_faults(deployment: fleet.Deployment) -> None:
    faults = deployment.admin("/api/v1").get("/faults?limit=1000")["faults"]
    if len(faults) != (failed := sum(map(hosts.has_failed_card, range(deployment.hosts)))):
        raise LabError(f"the agents report {failed} faults, and the server has {len(faults)}")


def _at_full_size(
    deployment: fleet.Deployment, agents: AgentGroup, args: argparse.Namespace
) -> Iterator[tuple[str, Figures]]:
    # Long lists leave the server larger, and a restart makes it compare the fleet with Placement.
    for part, measure in (
        ("idle", partial(connected.idle, deployment, agents)),
        ("stalls", partial(costs.stalls, deployment)),
        ("restart", partial(connected.restart, deployment, agents)),
    ):
        if part in args.parts:
            folders.say(f"{deployment.hosts} hosts: {part}")
            yield part, measure()


def _allow_files(count: int) -> None:
    """The server inherits the limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < count:
        raise LabError(f"the agents need {count} open files, and the hard limit is {most}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _draw(path: Path, args: argparse.Namespace, by_hosts: dict[int, Figures]) -> None:
    series = {
        costs.OPERATIONS[name]: {
            size: figures["operations"][name]["cpu_ms"] for size, figures in by_hosts.items()
        }
        for name in args.operations
    }
    title = f"Servers' CPU for one operation, in ms ({args.database}; without the fleet's own)"
    path.write_text(plot.svg(title, series, table.GROWTH))


def main() -> None:
    parser = command.parser("scale", __doc__, port_base=25020)
    # The rounds of one operation then span a minute, in which each agent reports once.
    parser.set_defaults(rounds=15)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--operations", nargs="+", choices=costs.OPERATIONS, default=list(costs.OPERATIONS))
    add("--hosts", nargs="+", type=int, default=[100, 1000, 5000], help="default: %(default)s")
    add("--database", choices=databases.KINDS, default="postgresql")
    add("--without", nargs="+", choices=FEATURES, default=[])
    add("--plot", type=Path, metavar="SVG", help="where to draw the costs")
    args = parser.parse_args()
    sizes = sorted(args.hosts)
    if sizes[0] < FEWEST_HOSTS or args.rounds < 2:
        parser.error(f"it needs {FEWEST_HOSTS} hosts or more, and 2 rounds or more")
    if args.database == "mariadb" and "placement" not in args.without:
        parser.error("Placement needs MariaDB's port and folder: add --without placement")
    _allow_files(2 * sizes[-1] + 1000)
    results: Figures = {"database": args.database, "hosts": sizes[-1], "without": args.without}
    for size in sizes if "costs" in args.parts else sizes[-1:]:
        with _running(size, args) as (deployment, agents):
            if "costs" in args.parts:
                folders.say(f"{size} hosts: costs")
                timer = Timer(folders.pid_folder(deployment.lab), args.rounds, args.seconds)
                results.setdefault("costs", {})[size] = {
                    "operations": costs.measure(deployment, timer, args.operations),
                    "agents": dict(agents.counts),
                    "agents_failures": dict(agents.causes.most_common(5)),
                }
                command.save(args.save, results)  # At once, so an interrupted run is not lost.
            for part, figures in (
                _at_full_size(deployment, agents, args) if size == sizes[-1] else ()
            ):
                command.save(args.save, results := {**results, part: figures})
    command.save(args.save, {**command.conditions(args), **results})
    for part in PARTS:
        if part in results:
            print()
            getattr(table, part)(results[part])
    if args.plot and "costs" in results:
        _draw(args.plot, args, results["costs"])


command.run(main)
