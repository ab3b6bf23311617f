"""`accelyard device`"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accelyard.cli import card_report, tables
from accelyard.cli.batch import Batch, DryRun, Selectors, joined
from accelyard.cli.commands import layouts
from accelyard.cli.options import Format, OutputFormat, Reason, ServerState, connect, segment
from accelyard.cli.output import detail, say, section

if TYPE_CHECKING:
    from accelyard.cli.client import Client

app = typer.Typer(
    no_args_is_help=True,
    help="List, show, report on, quarantine, program, clean, reset and reshape devices.",
)

DeviceName = Annotated[
    str, typer.Argument(metavar="DEVICE", help="A UUID, host:address, or a card's serial or UUID.")
]
DeviceNames = Annotated[
    list[str] | None,
    typer.Argument(metavar="DEVICE...", help="As for `device show`.", show_default=False),
]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Only start the work.")]
_PARTITION = ("model", "start", "memory_mib", "share", "state", "holder", "reason")
_DETAILS = (
    "device",
    "uuid",
    "platform",
    "cluster",
    "vendor",
    "model",
    "state",
    "reason",
    "held",
    "holders",
    "healthy",
    "memory_mib",
    "numa_node",
    "iommu_group",
    "endpoint",
    "reached_from",
    "kernel_driver",
    "serial",
    "pcie_serial",
    "card_uuid",
    "part_number",
    "driver_version",
    "firmware_version",
    "agent_version",
    "traits",
    "telemetry",
    "warnings",
    "last_report",
    "host_problems",
)


@app.command("list")
def list_devices(
    host: str | None = None,
    vendor: Annotated[str | None, typer.Option(help="A name or a PCI id.")] = None,
    model: Annotated[str | None, typer.Option(help="Any part of it.")] = None,
    states: Annotated[
        list[str] | None, typer.Option("--state", help="Such as quarantined or stale. May repeat.")
    ] = None,
    project: Annotated[
        str | None, typer.Option(help="A holder's. For pods: cluster/namespace.")
    ] = None,
    platform: Annotated[str | None, typer.Option(help="agent, kubernetes or nova.")] = None,
    free: Annotated[bool, typer.Option("--free", help="Only those that have room.")] = False,
    selectors: Selectors = None,
    versions: Annotated[
        bool, typer.Option("--versions", help="Show serials and versions in place of holders.")
    ] = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """List the devices of all platforms, and who has each.

    Example: accelyard device list --model h100 --free
    """
    client = connect(state_dir)
    texts = {"host": host, "vendor": vendor, "model": model, "project": project}
    wanted = {
        **texts,
        "platform": platform and platform.lower(),
        "free": free,
        "selector": joined(selectors),
    }
    # "quarantined" includes two other states, so a device may be listed twice.
    devices = {
        device["uuid"]: device
        for state in states or [""]
        for device in client.items("devices", state=state or None, **wanted)
    }
    tables.show_devices(list(devices.values()), output, summarise=True, versions=versions)
    if client.note and not selectors and (platform or "nova").lower() == "nova":
        say(client.note)


@app.command("show")
def show_device(
    device: DeviceName, state_dir: ServerState = None, output: OutputFormat = Format.TABLE
) -> None:
    """Show a device with its holders, its history and its host's problems.

    Example: accelyard device show node7:0000:3b:00.0
    """
    answer = connect(state_dir).get(f"/devices/{segment(device)}")
    detail(answer, _DETAILS, output, view=tables.device)
    if answer["conditions"]:
        section("Conditions", answer["conditions"], ("kind", "since", "reason"), output)
    section(
        "Partitions", (part for part in answer["partitions"] if part["model"]), _PARTITION, output
    )
    if answer["places"][1:]:
        section("Where this card has been", answer["places"], tables.PLACE, output)
    section("Holds", map(tables.hold, answer["holds"]), tables.HOLD, output)
    section("Events", answer["events"], tables.EVENT, output)


@app.command()
def report(
    device: DeviceName, state_dir: ServerState = None, output: OutputFormat = Format.TABLE
) -> None:
    """Write what a vendor asks for in a return. By its serial, the card may have left the fleet.

    Example: accelyard device report 1650522003820
    """
    card_report.show(connect(state_dir).get(f"/devices/{segment(device)}/report"), output)


@app.command()
def quarantine(
    reason: Reason,
    devices: DeviceNames = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Give a device to no new holder. Those who have it keep it, and are listed.

    Example: accelyard device quarantine node7:0000:3b:00.0 --reason 'ECC errors'
    """
    client = connect(state_dir)
    batch = Batch(devices, output, dry_run, selectors, device_names(client))
    change = poster(client, batch, "quarantine", {"reason": reason})
    batch.run(change, tables.states, partial(tables.show_affected, output=output))


@app.command()
def restore(
    devices: DeviceNames = None,
    forget_health: Annotated[
        bool, typer.Option("--forget-health", help="Also set aside a report that it is unhealthy.")
    ] = False,
    condition: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="Lift only this condition, as `device show` lists it."),
    ] = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Lift a device's quarantine, and show whether anything else still withholds it.

    Example: accelyard device restore node7:0000:3b:00.0
    """
    body = {"forget_health": forget_health, "conditions": condition or None}
    client = connect(state_dir)
    batch = Batch(devices, output, dry_run, selectors, device_names(client))
    change = poster(client, batch, "restore", body)
    batch.run(change, tables.states, partial(tables.show_restored, output=output))


@app.command()
def program(
    image: Annotated[
        str,
        typer.Option(
            "--image", metavar="IMAGE", help="A file, a Glance id, or a URL[#sha256=CHECKSUM]."
        ),
    ],
    devices: DeviceNames = None,
    deployable: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which region, if it has several.")
    ] = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    no_wait: NoWait = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Write an image to an idle FPGA, and wait for the result.

    Example: accelyard device program node7:0000:5e:00.0 --image nlb_400.gbs
    """
    from accelyard.cli import device_work

    client = connect(state_dir)
    batch = Batch(devices, output, dry_run, selectors, device_names(client, "FPGA"))
    body = {
        "image": device_work.image_name(client, image, upload=not dry_run),
        "deployable": deployable,
    }
    _start_work(client, batch, "program", body, output, wait=not no_wait)


@app.command()
def clean(
    devices: DeviceNames = None,
    assume_clean: Annotated[
        bool,
        typer.Option(
            "--assume-clean", help="Clean nothing: take your word that it is clean, or gone."
        ),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Clean a free device though it counts as clean.")
    ] = False,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    no_wait: NoWait = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Erase a withheld drive, or try a failed cleaning again, and wait for the result.

    Example: accelyard device clean node7:0000:3e:00.0
    """
    from accelyard.cli import device_work

    client = connect(state_dir)
    batch = Batch(devices, output, dry_run, selectors, device_names(client))
    start = poster(client, batch, "clean", {"assume_clean": assume_clean, "force": force})
    if assume_clean and output == Format.TABLE:
        done = "counts as clean"
        batch.run(start, lambda _: done, lambda _: print(f"{batch.names[0]} {done}."))
    else:
        device_work.run(client, batch, start, output, wait=not no_wait)


@app.command()
def reset(
    devices: DeviceNames = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    no_wait: NoWait = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Reset an idle device, check it, and wait for the result.

    Example: accelyard device reset node7:0000:3b:00.0
    """
    client = connect(state_dir)
    batch = Batch(devices, output, dry_run, selectors, device_names(client))
    _start_work(client, batch, "reset", None, output, wait=not no_wait)


@app.command()
def check(
    devices: DeviceNames = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    no_wait: NoWait = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Run its host's check on an idle device, and wait. One that fails is withdrawn.

    Example: accelyard device check node7:0000:3b:00.0
    """
    client = connect(state_dir)
    batch = Batch(devices, output, dry_run, selectors, device_names(client))
    _start_work(client, batch, "check", None, output, wait=not no_wait)


app.command()(layouts.layouts)
app.command()(layouts.reshape)
app.command()(layouts.on_demand)


def _start_work(
    client: "Client", batch: Batch, action: str, body: object, output: Format, *, wait: bool
) -> None:
    """Ask for an action that starts one piece of work on each device, and follow that."""
    from accelyard.cli import device_work

    start = poster(client, batch, action, body)
    device_work.run(client, batch, lambda name: {"work": [start(name)]}, output, wait=wait)


def device_names(client: "Client", of_type: str | None = None) -> Callable[[str], list[str]]:
    """Return a function that lists the devices of the hosts that a selector chooses."""
    return lambda selector: sorted(
        f"{item['host']}:{item['local_id']}"
        for item in client.items("devices", selector=selector)
        if of_type in (None, item["type"])
    )


def poster(client: "Client", batch: Batch, action: str, body: object) -> Callable[[str], Any]:
    """Return a function that asks the server for an action on the device that it is given."""
    return lambda name: client.call("POST", batch.path(f"/devices/{segment(name)}/{action}"), body)
