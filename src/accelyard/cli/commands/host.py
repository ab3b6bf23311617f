"""`accelyard host`"""

from functools import partial
from typing import Annotated, Any

import typer

from accelyard.cli import tables
from accelyard.cli.batch import Batch, DryRun, HostNames, Selectors, host_names, joined
from accelyard.cli.commands.drain import drain
from accelyard.cli.options import (
    Format,
    HostName,
    OutputFormat,
    Reason,
    ServerState,
    connect,
    segment,
)
from accelyard.cli.output import detail, section, show
from accelyard.model.errors import Invalid

app = typer.Typer(
    no_args_is_help=True, help="List, show, label, drain, quarantine and restore hosts."
)

_COLUMNS = (
    "name",
    "platform",
    "cluster",
    "last_report",
    "quarantine",
    "problems",
    "silent_since",
    "drain",
    "labels",
)
_LINKED_SET = ("trait", "kind", "cards", "resource_class")


@app.command("list")
def list_hosts(
    selectors: Selectors = None, state_dir: ServerState = None, output: OutputFormat = Format.TABLE
) -> None:
    """List the hosts of all platforms, and what is wrong with each.

    Example: accelyard host list --format csv
    """
    hosts = connect(state_dir).every("hosts", selector=joined(selectors))
    empty = "No host matches." if selectors else "No host has reported yet."
    show(hosts, _COLUMNS, output, view=_row, empty=empty)


@app.command("show")
def show_host(
    host: HostName,
    cluster: Annotated[str | None, typer.Option(help="If several have such a node.")] = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Show a host with its devices, its drivers' errors and its latest events.

    Example: accelyard host show node7
    """
    answer = connect(state_dir).get(f"/hosts/{segment(host)}", cluster=cluster)
    more = ("enrolment", "compute_node", "agent_version", "work_kinds")
    detail(answer, (*_COLUMNS, *more), output, view=_row)
    section("Left", answer["left"] or (), tables.OCCUPANT, output)
    if answer["left"] == [] and output == Format.TABLE:
        print("\nNobody is left.")
    section("Devices", map(tables.device, answer["devices"]), tables.DEVICE, output)
    topology = answer.get("topology") or {}
    section("Linked sets", topology.get("linked_sets", ()), _LINKED_SET, output)
    section("RDMA NICs", _nics(topology), ("name", "address", "active", "near"), output)
    section("Events", answer["events"], tables.EVENT, output)


@app.command()
def label(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="HOST... KEY=VALUE...", show_default=False)
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Take a label off. May repeat.")
    ] = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Set or remove labels of hosts, by which --selector can then choose them.

    Example: accelyard host label node7 node8 rack=a3 --remove burn-in
    """
    from accelyard.model.inventory import labels

    to_set = labels.parse(word for word in words or () if "=" in word)
    if not (to_set or remove):
        raise Invalid("Give a label as KEY=VALUE, or take one off with --remove KEY.")
    labels.check(to_set, remove or ())
    client, body = connect(state_dir), {"set": to_set, "remove": remove or []}
    hosts = [word for word in words or () if "=" not in word]
    batch = Batch(hosts, output, dry_run, selectors, host_names(client))
    batch.run(
        lambda name: client.call("POST", batch.path(f"/hosts/{segment(name)}/labels"), body),
        _labels,
        lambda host: detail(host, ("name", "labels"), output),
    )


app.command()(drain)


@app.command()
def quarantine(
    reason: Reason,
    hosts: HostNames = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Give out none of a host's devices. Holders keep theirs, and are listed.

    Example: accelyard host quarantine node7 --reason 'fan failure'
    """
    client, body = connect(state_dir), {"reason": reason}
    batch = Batch(hosts, output, dry_run, selectors, host_names(client))
    batch.run(
        lambda name: client.call("POST", batch.path(f"/hosts/{segment(name)}/quarantine"), body),
        tables.states,
        partial(tables.show_affected, output=output),
    )


@app.command()
def restore(
    hosts: HostNames = None,
    condition: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="Lift only this: draining or quarantined. May repeat."),
    ] = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """End a host's drain, or lift its quarantine. Its devices' own quarantines stay.

    Example: accelyard host restore node7
    """
    client, body = connect(state_dir), {"conditions": condition or None}
    batch = Batch(hosts, output, dry_run, selectors, host_names(client))
    batch.run(
        lambda name: client.call("POST", batch.path(f"/hosts/{segment(name)}/restore"), body),
        tables.states,
        partial(tables.show_restored, output=output),
    )


def _labels(host: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in host["labels"].items()) or "no labels"


def _nics(topology: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        nic | {"near": [c["address"] for c in topology["cards"] if nic["name"] in c["near_nics"]]}
        for nic in topology.get("nics", ())
    ]


def _row(host: dict[str, Any]) -> dict[str, Any]:
    if not (drain := host["drain"]):
        return host
    return host | {"drain": drain["reason"] + (f", by {drain['by']}" if drain["by"] else "")}
