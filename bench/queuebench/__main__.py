"""Measure the queue: beside Slurm, one pass at a large size, and a lab's month."""

from pathlib import Path

from queuebench import beside_slurm, large_pass, month, plot
from rig import command, databases
from rig.timing import Figures

PARTS = ("slurm", "pass", "month")


def main() -> None:
    parser = command.parser("queuebench", __doc__, 27000)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    add("--hosts", type=int, default=5000, help="of the pass (default: %(default)s)")
    add("--waiters", type=int, default=10_000, help="of the pass (default: %(default)s)")
    add("--database", choices=databases.KINDS, default="sqlite", help="of the pass")
    add("--months", type=int, default=5, help="each has its own seed (default: %(default)s)")
    add("--plot", type=Path, metavar="SVG", help="where to draw the month")
    parser.set_defaults(rounds=10)
    args = parser.parse_args()
    results: Figures = {"conditions": command.conditions(args)}
    if "slurm" in args.parts:
        results["slurm"] = beside_slurm.measure(port_base=args.port_base)
        print(beside_slurm.table(results["slurm"]))
    if "pass" in args.parts:
        results["pass"] = large_pass.measure(
            args.hosts, args.waiters, args.database, args.rounds, args.port_base, fresh=args.fresh
        )
        large_pass.print_figures(results["pass"])
    if "month" in args.parts:
        results["month"] = month.measure(args.months)
        month.print_figures(results["month"])
        if args.plot:
            title = "A simulated month of a lab: 6 hosts, 40 cards, and 35 people in 4 groups"
            args.plot.write_text(plot.svg(title, results["month"]))
    command.save(args.save, results)


if __name__ == "__main__":
    command.run(main)
