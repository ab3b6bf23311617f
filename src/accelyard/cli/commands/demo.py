"""`accelyard demo`"""

from typing import Annotated

import typer

from accelyard.cli.options import Format, OutputFormat, ServerState, connect
from accelyard.cli.output import say, show
from accelyard.model.health.demo_defaults import DEFAULT_RULE, MAX_HOSTS

app = typer.Typer(no_args_is_help=True, help="Make things happen to the simulated fleet.")

_COLUMNS = ("device", "model", "state", "holders", "effect", "reason")


@app.command()
def fault(
    device: Annotated[
        str | None, typer.Argument(metavar="[DEVICE]", help="Default: a free GPU.")
    ] = None,
    rule: Annotated[
        str,
        typer.Option(help="What the card shows, such as xid.79, link.width or throttle.thermal."),
    ] = DEFAULT_RULE,
    hosts: Annotated[
        int,
        typer.Option(
            min=1,
            max=MAX_HOSTS,
            metavar="N",
            help="Break a card on each of N hosts. A few trip the circuit breaker.",
        ),
    ] = 1,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Break a simulated card of `serve --demo`, and show what the server made of it.

    Example: accelyard demo fault demo-train-3:0000:1a:00.0 --rule xid.79
    """
    body = {"device": device, "rule": rule, "hosts": hosts}
    cards = connect(state_dir).call("POST", "/demo/faults", body)["cards"]
    show(cards, _COLUMNS, output)
    if others := cards[0]["other_hosts"]:
        say(f"The other {others} hosts share its made-up hardware, so they will show it too.")
    elif len(cards) < hosts:
        say(f"Only {len(cards)} hosts have a sound card that can show {rule}.")
    if not cards[0]["effect"]:
        say(
            "That made no fault: the rules ignore it, or it is below their threshold. "
            f"See: accelyard fault counts {cards[0]['device']}"
        )
