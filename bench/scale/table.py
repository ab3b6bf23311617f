"""Print the figures beside their targets."""

from statistics import mean

from rig.text import number, print_table, verdict
from rig.timing import Figures
from scale.costs import OPERATIONS

# The most that a cycle may grow from the smallest fleet to the largest.
GROWTH = 1.2
# With a larger standard error than this share of a cost, its growth is not judged.
NOISY = 0.1
IDLE_CORES = 0.25
IDLE_MB = 350
BACK_S = 60


def costs(by_hosts: dict[int, Figures]) -> None:
    runs = [by_hosts[size] for size in sorted(by_hosts)]
    lines = [["", *(f"{size:,} hosts" for size in sorted(by_hosts)), "growth"]]

    def add(label: str, values: list[float]) -> None:
        growth = f"{number(values[-1] / values[0])}x" if runs[1:] and values[0] > 0 else ""
        lines.append([label, *(number(round(value, 3)) for value in values), growth])

    for name in runs[0]["operations"]:
        by_size = [run["operations"][name] for run in runs]
        add(f"{OPERATIONS[name]}, CPU ms", own := [cost["cpu_ms"] for cost in by_size])
        if runs[1:] and name in ("cycle", "checked"):
            is_noisy = any(c["standard_error_ms"] > NOISY * c["cpu_ms"] for c in by_size)
            judged = " TOO NOISY TO TELL" if is_noisy else verdict(own[-1] <= GROWTH * own[0])
            lines[-1][-1] += f", at most {GROWTH}x{judged}"
        lines.append(["  standard error", *(number(c["standard_error_ms"]) for c in by_size), ""])
        add("  with the fleet's own CPU", [cost["cpu_ms_with_background"] for cost in by_size])
        add("  median elapsed ms", [cost["p50_ms"] for cost in by_size])
        add("  99th percentile", [cost["p99_ms"] for cost in by_size])
    cores = [[cost["background_cores"] for cost in run["operations"].values()] for run in runs]
    add("The fleet's own CPU, cores", [mean(sum(one.values()) for one in run) for run in cores])
    for server in cores[0][0]:
        add(f"  {server}", [mean(one[server] for one in run) for run in cores])
    add("Agents' failed calls", [run["agents"]["failures"] for run in runs])
    print_table(lines)


def stalls(by_list: Figures) -> None:
    keys = ("p50_ms", "p99_ms", "most_ms", "probes", "list_ms")
    lines = [["A small request", *keys]]
    for name, figures in by_list.items():
        lines.append([name, *(number(figures[key]) if key in figures else "" for key in keys)])
    print_table(lines)


def idle(figures: Figures) -> None:
    by_server = figures["server_cpu_s"]
    print_table([
        _against("Idle, cores of all servers", figures["cores"], IDLE_CORES),
        *([f"  {name}", number(cpu / figures["wall_s"]), ""] for name, cpu in by_server.items()),
        _against("Idle, MB of Accelyard", figures["mb"], IDLE_MB),
        *([f"  {key}", number(figures[key]), ""] for key in ("reports", "polls", "failures")),
    ])  # fmt: skip


def restart(figures: Figures) -> None:
    details = ("stopped_s", "ready_s", "cycles_after", "failed_cycles_after", "slowest_cycle_ms")
    print_table([
        _against("Restart, s until all poll again", figures["all_polling_s"], BACK_S),
        ["  s until all have reported", _figure(figures["all_reported_s"]), ""],
        *([f"  {key}", number(figures[key]), ""] for key in details),
    ])  # fmt: skip


def _against(label: str, value: float | None, most: float) -> list[str]:
    return [label, _figure(value), f"at most {most}{verdict(value is not None and value <= most)}"]


def _figure(value: float | None) -> str:
    return "not in time" if value is None else number(value)
