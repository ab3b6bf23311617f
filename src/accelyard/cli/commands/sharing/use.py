"""`accelyard idle` and `unclaimed`"""

import typer

from accelyard.cli.options import Format, OutputFormat, ServerState, connect
from accelyard.cli.output import Row, show

app = typer.Typer()

_IDLE = ("uuid", "owner", "project", "host", "cards", "idle_since", "ends_at")
_UNCLAIMED = ("user", "host", "address", "model", "pid", "program", "since", "held_by")


@app.command()
def idle(state_dir: ServerState = None, output: OutputFormat = Format.TABLE) -> None:
    """List the claims whose cards are idle. Anyone but an admin sees their own project's.

    Example: accelyard idle --format csv
    """
    claims = connect(state_dir).items("idle_claims")
    show(claims, _IDLE, output, view=_claim, empty="No claim is known to be idle.")


@app.command()
def unclaimed(state_dir: ServerState = None, output: OutputFormat = Format.TABLE) -> None:
    """List who uses a card that they do not hold. Anyone but an admin sees their own use.

    Example: accelyard unclaimed
    """
    uses = connect(state_dir).items("unclaimed_uses")
    empty = "Nobody is known to use a card that they do not hold."
    show(uses, _UNCLAIMED, output, view=_use, empty=empty)


def _claim(claim: Row) -> Row:
    return claim | {"owner": claim["user_id"], "project": claim["project_id"]}


def _use(use: Row) -> Row:
    return use | {"held_by": use["holder_user_id"]}
