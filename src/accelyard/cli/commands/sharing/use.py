"""`accelyard idle` and `unclaimed`"""

import typer

from accelyard.cli.options import Format, OutputFormat, ServerState, connect
from accelyard.cli.output import show

app = typer.Typer()

_IDLE = ("uuid", "user_id", "project_id", "host", "cards", "idle_since", "ends_at")
_UNCLAIMED = ("user", "host", "address", "model", "pid", "program", "since", "holder_user_id")


@app.command()
def idle(state_dir: ServerState = None, output: OutputFormat = Format.TABLE) -> None:
    """List the claims whose cards are idle. Anyone but an admin sees their own project's.

    Example: accelyard idle --format csv
    """
    claims = connect(state_dir).items("idle_claims")
    show(claims, _IDLE, output, empty="No claim is known to be idle.")


@app.command()
def unclaimed(state_dir: ServerState = None, output: OutputFormat = Format.TABLE) -> None:
    """List who uses a card that they do not hold. Anyone but an admin sees their own use.

    Example: accelyard unclaimed
    """
    uses = connect(state_dir).items("unclaimed_uses")
    show(uses, _UNCLAIMED, output, empty="Nobody is known to use a card that they do not hold.")
