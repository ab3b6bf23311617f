"""Print the medians, their ratios to upstream's, and the targets."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rig.text import number, print_table, verdict
from speed.systems import NAMES, UPSTREAM

Results = Mapping[str, Mapping[str, Any]]


class Line(NamedTuple):
    label: str
    row: str
    figure: str
    # How many times better than upstream, or else the most that the figure may be.
    times: float | None = None
    most: float | None = None
    # Where SQLite's target is higher.
    sqlite_times: float | None = None
    # Which floor it is compared with.
    floor: str | None = None
    # Upstream's row, if it has only another. It reads every row for every list.
    upstreams: str | None = None


LINES = (
    Line("Nova's cycle, CPU ms", "cycle", "cpu_ms", times=20, sqlite_times=30, floor="cycle"),
    Line("  wall ms", "cycle", "p50_ms"),
    Line("  as admin, CPU ms", "cycle-admin", "cpu_ms"),
    Line("Cycles a second, 16 clients", "rate", "per_s", times=30, sqlite_times=40),
    Line("  with a worker for each core", "workers", "per_s"),
    Line("Cycle among 400 ARQs, CPU ms", "crowded", "cpu_ms", times=600, floor="cycle"),
    Line("  wall ms", "crowded", "p50_ms"),
    Line("  as admin, CPU ms", "crowded-admin", "cpu_ms"),
    Line("Unchanged report, CPU ms", "unchanged", "cpu_ms", times=250),
    Line("  queries", "unchanged", "queries"),
    Line("First report, Placement calls", "first", "placement_calls", most=28),
    Line("  CPU ms", "first", "cpu_ms"),
    Line("List 808 deployables, CPU ms", "list", "cpu_ms", times=100, floor="list"),
    Line("  wall ms", "list", "p50_ms"),
    Line("  after a host's change, CPU ms", "list-changed", "cpu_ms", times=100, upstreams="list"),
    Line("  read afresh, CPU ms", "list-afresh", "cpu_ms", upstreams="list"),
    Line("Server memory, idle, MB", "memory", "mb", most=127),
    Line("Idle minute, CPU ms", "idle", "cpu_ms"),
)
# What is asked of a figure that misses its target.
MOST_TIMES_THE_FLOOR = 1.5
AGENT, COMMANDS = "agent", "commands"
AGENT_LINES = (
    ("Idle agent with 8 cards, MB", "mb", 60),
    ("  percent of a core", "percent_of_core", 0.5),
    ("From a fault to its card's withdrawal, s", "withdrawal_median_s", 5),
    ("  at most", "withdrawal_most_s", 5),
)
COMMAND_LINES = (
    ("accelyard --help, CPU s", "help_cpu_s", 0.25),
    ("accelyard device list, CPU s", "client_cpu_s", 0.25),
)
# These rows are measured once, since they are the same whichever database the server has.
ONCE = {AGENT: AGENT_LINES, COMMANDS: COMMAND_LINES}


def show(results: Results) -> None:
    for name in [name for name in ONCE if name in results]:
        row = results[name]
        print_table(
            [
                [label, number(row[figure]) + verdict(row[figure] < most), f"under {most}"]
                for label, figure, most in ONCE[name]
            ]
        )
    if systems := [name for name in NAMES if name in results]:
        _show_systems(systems, results)


def _show_systems(systems: list[str], results: Results) -> None:
    heads = [name if name == UPSTREAM else f"accelyard, {name}" for name in systems]
    lines = [["", *heads, "target"]]
    for line in LINES:
        if any(cells := [_cell(line, name, results) for name in systems]):
            lines.append([line.label, *cells, _target(line)])
        if any(cells := [_floor_cell(line, name, results) for name in systems]):
            lines.append(["  its floor (ours is)", *cells, f"or at most {MOST_TIMES_THE_FLOOR}x"])
    print_table(lines)
    print("\nWhere it goes (CPU ms, or MB), with each round and the cores that other work took:")
    print_table([line for name in systems for line in _shares(name, results[name]["rows"])])
    _show_profiles(
        {name: rows for name in systems if (rows := results[name]["rows"].get("profile"))}
    )
    print("\nBoth products check real Keystone tokens, a user's and Nova's, on every call.")
    if driver := results.get("mariadb", {}).get("driver"):
        print(f"Accelyard reached MariaDB through {driver}.")


def _show_profiles(by_system: Results) -> None:
    profiles = {
        f"{name}, {system}": parts
        for system, by_name in by_system.items()
        for name, parts in by_name.items()
    }
    if not profiles:
        return
    print("\nAccelyard's profile by part, and the other services (CPU ms):")
    heads = sorted(profiles)
    parts = dict.fromkeys(part for each in profiles.values() for part in each)
    lines = [[part, *(f"{profiles[head].get(part, 0):.2f}" for head in heads)] for part in parts]
    print_table([["", *heads], *lines])


def _floor_cell(line: Line, system: str, results: Results) -> str:
    floor = results[system]["rows"].get("floor", {}).get(line.floor, {}).get("cpu_ms")
    if not (floor and (value := _value(line, system, results))):
        return ""
    return f"{number(floor)} ({value / floor:.2f}x)" + verdict(
        value <= MOST_TIMES_THE_FLOOR * floor
    )


def _value(line: Line, system: str, results: Results) -> float | None:
    value: float | None = results.get(system, {}).get("rows", {}).get(line.row, {}).get(line.figure)
    return value


def _cell(line: Line, system: str, results: Results) -> str:
    value = _value(line, system, results)
    upstream = _value(line._replace(row=line.upstreams or line.row), UPSTREAM, results)
    if value is None:
        return ""
    text = number(value)
    if system != UPSTREAM and upstream and value:
        ratio = value / upstream if line.figure == "per_s" else upstream / value
        text += f" ({number(ratio)}x)"
        if line.times:
            text += verdict(ratio >= ((system == "sqlite" and line.sqlite_times) or line.times))
    return text + (verdict(value <= line.most) if line.most and system != UPSTREAM else "")


def _target(line: Line) -> str:
    if line.times:
        return f"{line.times}x" + (f", SQLite {line.sqlite_times}x" if line.sqlite_times else "")
    return f"at most {line.most}" if line.most else ""


def _shares(system: str, rows: Results) -> Iterator[list[str]]:
    floors = {f"{name}'s floor": figures for name, figures in rows.get("floor", {}).items()}
    measured = {row: figures for row, figures in rows.items() if row not in ("profile", "floor")}
    for row, figures in (measured | floors).items():
        shares = figures.get("cpu_ms_by_server") or figures["mb_by_server"]
        largest = sorted(filter(shares.get, shares), key=shares.get, reverse=True)
        yield [
            system,
            row,
            " ".join(map(number, figures.get("cpu_ms_by_round", ()))),
            str(figures.get("cores_used_by_others", "")),
            ", ".join(f"{name} {number(shares[name])}" for name in largest),
        ]
