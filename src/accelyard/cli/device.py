"""`accelyard device`"""

from pathlib import Path
from typing import Annotated

import typer

from accelyard.cli.options import Format, OutputFormat

app = typer.Typer(no_args_is_help=True, help="Program and clean devices, through a running server.")

DeviceName = Annotated[str, typer.Argument(metavar="DEVICE", help="A UUID, or host:address.")]
ServerState = Annotated[
    Path | None,
    typer.Option(
        "--state-dir",
        metavar="DIR",
        help="Of a server on this machine. Default: ACCELYARD_URL and ACCELYARD_TOKEN, or else "
        "OS_CLOUD or an openrc's variables, or else the default state folder.",
    ),
]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Only start the work.")]


@app.command()
def program(
    device: DeviceName,
    image: Annotated[
        str,
        typer.Option(
            "--image", metavar="IMAGE", help="A file, a Glance id, or a URL[#sha256=CHECKSUM]."
        ),
    ],
    deployable: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which region, if it has several.")
    ] = None,
    no_wait: NoWait = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Write an image to an idle FPGA, and wait for the result.

    Example: accelyard device program node7:0000:5e:00.0 --image nlb_400.gbs
    """
    from accelyard.cli import device_work
    from accelyard.cli.client import Client

    client = Client(state_dir)
    body = {"image": device_work.image_name(client, image), "deployable": deployable}
    started = client.call("POST", device_work.path(device, "program"), body)
    device_work.follow(client, [started], output, wait=not no_wait)


@app.command()
def clean(
    device: DeviceName,
    assume_clean: Annotated[
        bool,
        typer.Option(
            "--assume-clean", help="Clean nothing: take your word that it is clean, or gone."
        ),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Clean a free device though it counts as clean.")
    ] = False,
    no_wait: NoWait = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Try again to clean a device whose cleaning failed, and wait for the result."""
    from accelyard.cli import device_work
    from accelyard.cli.client import Client

    client = Client(state_dir)
    answer = client.call(
        "POST", device_work.path(device, "clean"), {"assume_clean": assume_clean, "force": force}
    )
    if assume_clean and output == Format.TABLE:
        print(f"{device} counts as clean.")
    else:
        device_work.follow(client, answer["work"], output, wait=not no_wait)
