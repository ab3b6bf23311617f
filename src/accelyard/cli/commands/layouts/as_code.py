"""`accelyard export` and `apply`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelyard.cli.batch import DryRun, Selectors, joined
from accelyard.cli.commands.layouts import await_layout
from accelyard.cli.options import Format, OutputFormat, ServerState, connect
from accelyard.cli.output import Row, say, show
from accelyard.model.errors import AccelyardError, Invalid, Unavailable

if TYPE_CHECKING:
    from accelyard.cli.client import Client

app = typer.Typer()

_COLUMNS = ("action", "kind", "name", "before", "after", "state")
# A file for a large fleet is thousands of transactions.
_TIMEOUT_S = 1800


@app.command()
def export(
    all_cards: Annotated[
        bool,
        typer.Option("--all-cards", help="Also write the layouts that nobody has asked to keep."),
    ] = False,
    state_dir: ServerState = None,
) -> None:
    """Write profiles, quotas, hosts' labels and cards' layouts as YAML.

    Example: accelyard export > fleet.yaml
    """
    text = connect(state_dir).get("/export", all_cards=all_cards)["text"]
    sys.stdout.buffer.write(text.encode())  # `apply` reads UTF-8, whatever the locale.


@app.command()
def apply(
    file: Annotated[
        Path,
        typer.Option(
            "--file",
            "-f",
            metavar="FILE",
            help="As `export` writes it, or a file of NVIDIA's mig-parted. - is standard input.",
        ),
    ],
    dry_run: DryRun = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Also delete what the file's sections leave out.")
    ] = False,
    when_idle: Annotated[
        bool, typer.Option("--when-idle", help="If a card is held, withdraw it and wait for that.")
    ] = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Do not wait for the cards.")] = False,
    config: Annotated[
        str | None, typer.Option("--config", "-c", metavar="NAME", help="One of mig-parted's.")
    ] = None,
    hosts: Annotated[
        list[str] | None,
        typer.Option("--host", metavar="HOST", help="For a file of mig-parted's. May be repeated."),
    ] = None,
    selectors: Selectors = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Show how a file differs from the fleet, and make the fleet as the file says.

    Example: accelyard apply -f fleet.yaml --dry-run
    """
    body = {
        "text": _read(file),
        "prune": prune,
        "when_idle": when_idle,
        "config": config,
        "hosts": hosts or [],
        "selector": joined(selectors),
    }
    client = connect(state_dir, _TIMEOUT_S)
    try:
        answer = client.call("POST", f"/apply?dry_run={str(dry_run).lower()}", body)
    except Unavailable as error:
        rest = "" if dry_run else " Some changes may have been made: --dry-run shows what is left."
        raise Unavailable(f"{error}{rest}") from None
    changes = answer["changes"]
    show(changes, _COLUMNS, output, empty="Nothing to change.", whole=answer)
    of_changes = (f"{c['kind']} {c['name']}: {text}" for c in changes for text in c["warnings"])
    for warning in (*answer["warnings"], *of_changes):
        say(f"warning: {warning}")
    if answer["failure"]:
        raise AccelyardError(answer["failure"])
    if dry_run and changes:
        say("This was a dry run: nothing was changed.")
    if not no_wait:
        _await_cards(client, [change for change in changes if change["layout"]])


def _read(file: Path) -> str:
    from accelyard.model.as_code import document

    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            return document.decode(stream.read(document.MAX_BYTES + 1))
    except OSError as error:
        raise Invalid(f"Cannot read {file}: {error.strerror}.") from None


def _await_cards(client: "Client", asked: list[Row]) -> None:
    failed = 0
    for change in asked:
        try:
            card = await_layout(client, change)["layout"]
            say(f"{card['device']} is now {card['current_name']}.")
        except Unavailable:
            raise
        except AccelyardError as error:
            say(f"error: {error}")
            failed += 1
    if failed:
        raise AccelyardError(
            f"{failed} of {len(asked)} cards did not take their layouts. All else is done."
        )
