"""`accelyard host drain`"""

import math
import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accelyard.cli import tables
from accelyard.cli.batch import Batch, DryRun, HostNames, Selectors, host_names
from accelyard.cli.options import Format, OutputFormat, ServerState, connect, segment
from accelyard.cli.output import detail, say, section
from accelyard.model.errors import Conflict, Unavailable
from accelyard.model.names import listed

if TYPE_CHECKING:
    from accelyard.cli.client import Client

CHECK_S = 1
# How long to wait for a server that is down. The drain goes on while it restarts.
OUTAGE_S = 600
MAX_NAMED = 5

Host = dict[str, Any]


def drain(
    hosts: HostNames = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="When holders should have left, such as 4h, 'tomorrow 9:00' (UTC) or never. "
            "No claim is extended past it.",
        ),
    ] = None,
    reason: Annotated[
        str | None, typer.Option(help="Holders are told of it. Default: maintenance.")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait until it is empty. At the deadline, exit with 5.")
    ] = False,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Wait for this long, whatever the deadline."),
    ] = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Keep new holders off hosts, and ask the present ones to leave. Nobody's work is ended.

    `host restore` ends the drain.

    Example: accelyard host drain node7 --by 4h --reason 'new driver' --wait
    """
    from accelyard.model import times  # This import would slow --help down.

    give_up_at = None
    if timeout is not None:
        give_up_at = time.time() + times.duration(timeout, "--timeout").total_seconds()
    client = connect(state_dir)
    batch = Batch(hosts, output, dry_run, selectors, host_names(client))

    def begin(name: str) -> Any:
        path = batch.path(f"/hosts/{segment(name)}/drain")
        return client.call("POST", path, {"reason": reason, "by": by})

    def show(host: Host) -> None:
        detail(host, ("name", "reason", "since", "by", "left"), output, view=_row)
        section("Left", host["left"], tables.OCCUPANT, output)

    waits = wait or give_up_at is not None
    batch.run(
        begin, _summary, show, (lambda host: _await(client, host, give_up_at)) if waits else None
    )


def _await(client: "Client", host: Host, give_up_at: float | None) -> Host:
    """Return the host once it is empty. Raise Conflict if that is not in time."""
    name, said, answered_at = host["name"], None, time.monotonic()
    while True:
        try:
            latest = client.get(f"/hosts/{segment(name)}")
        except Unavailable as error:
            if time.monotonic() > answered_at + OUTAGE_S or time.time() > (give_up_at or math.inf):
                raise Unavailable(f"{error} Host {name} goes on draining.") from None
        else:
            host, answered_at = {key: latest.get(key, host[key]) for key in host}, time.monotonic()
            if not host["drain"]:
                raise Conflict(f"Somebody has ended the drain of {name}.")
            if not host["left"]:
                return host
            if time.time() > (give_up_at or _deadline(host)):
                raise Conflict(f"Host {name} is still draining, and is not empty: {_left(host)}.")
            if said != (said := _left(host)):
                say(f"{name} waits for {said}.")
        time.sleep(CHECK_S)


def _deadline(host: Host) -> float:
    by = host["drain"]["by"]
    return datetime.fromisoformat(by).timestamp() if by else math.inf


def _left(host: Host) -> str:
    return listed(list(map(_name, host["left"])), most=MAX_NAMED)


def _name(occupant: dict[str, Any]) -> str:
    if not occupant["uuid"]:
        return f"{' '.join(occupant['cards'])} ({occupant['note']})"
    kind = "VM" if occupant["kind"] == "vm" else occupant["kind"]
    return f"{kind} {occupant['uuid'][:8]} ({occupant['project_id']})"


def _summary(host: Host) -> str:
    return f"left: {_left(host)}" if host["left"] else "empty"


def _row(host: Host) -> Host:
    return {"name": host["name"], **host["drain"], "left": len(host["left"]) or "nobody"}
