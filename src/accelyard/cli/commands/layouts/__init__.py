"""`accelyard device layouts`, `reshape` and `on-demand`"""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accelyard.cli.batch import Batch, DryRun, Selectors, joined
from accelyard.cli.options import Format, OutputFormat, ServerState, connect, segment
from accelyard.cli.output import Row, detail, say, section, show
from accelyard.model.errors import AccelyardError, Unavailable

if TYPE_CHECKING:
    from accelyard.cli.client import Client

_COLUMNS = ("device", "model", "layout", "wanted", "state", "reason", "on_demand")
_DETAILS = (*_COLUMNS, "slots", "failure")
_CHOICES = ("option", "most", "memory_mib", "slots", "starts")
_Devices = Annotated[
    list[str] | None,
    typer.Argument(metavar="DEVICE...", help="As for `device show`.", show_default=False),
]
_Model = Annotated[str | None, typer.Option(help="Only the cards with this in their model's name.")]


def layouts(
    device: Annotated[
        str | None,
        typer.Argument(
            metavar="[DEVICE]", help="As for `device show`. Without it, list all cards."
        ),
    ] = None,
    host: str | None = None,
    model: _Model = None,
    selectors: Selectors = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Show how a card is divided, and what the card says that it can become.

    Example: accelyard device layouts node7:0000:3b:00.0
    """
    if device is not None and (host or model or selectors):
        raise typer.BadParameter("Give either a device, or --host, --model and --selector.")
    client = connect(state_dir)
    if device is None:
        listed = client.items("layouts", host=host, model=model, selector=joined(selectors))
        show(listed, _COLUMNS, output, view=_row, empty="No card that can be reshaped is listed.")
        return
    answer = client.get(f"/devices/{segment(device)}/layout")
    detail(answer, _DETAILS, output, view=_row)
    section("It can become", map(_choice, answer["choices"]), _CHOICES, output)
    if not answer["choices_confirmed"]:
        say("These MIG profiles are its model's. The card lists its own only in MIG mode.")


def reshape(
    devices: _Devices = None,
    mig: Annotated[
        str | None,
        typer.Option(metavar="PROFILE,...", help="MIG instances. 3g.40gb@4 also fixes the slot."),
    ] = None,
    vgpu: Annotated[str | None, typer.Option(metavar="TYPE", help="Such as T4-4Q.")] = None,
    vfs: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="SR-IOV virtual functions.")
    ] = None,
    compute_partition: Annotated[
        str | None, typer.Option(metavar="MODE", help="An MI300's mode, such as CPX.")
    ] = None,
    whole: Annotated[bool, typer.Option("--whole", help="Put it back together.")] = False,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Call off a reshape that has not begun.")
    ] = False,
    forget: Annotated[
        bool, typer.Option("--forget", help="Leave it as it is, and stop keeping its layout.")
    ] = False,
    when_idle: Annotated[
        bool, typer.Option("--when-idle", help="If it is held, withdraw it and wait for that.")
    ] = False,
    selectors: Selectors = None,
    model: _Model = None,
    dry_run: DryRun = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Only ask for it.")] = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Divide a card in another way, and wait. It gets that layout again after each reboot.

    Example: accelyard device reshape node7:0000:3b:00.0 --mig 3g.40gb,3g.40gb
    """
    given = {
        "mig": None if mig is None else mig.replace(",", " ").split(),
        "vgpu": vgpu,
        "vfs": vfs,
        "compute_partition": compute_partition,
        "whole": whole or None,
    }
    body = {name: value for name, value in given.items() if value is not None}
    if len(body) + cancel + forget != 1:
        raise typer.BadParameter(
            "Give one of --mig, --vgpu, --vfs, --compute-partition, --whole, --cancel and --forget."
        )
    if body.get("mig") == []:
        raise typer.BadParameter(
            "--mig needs a profile for each instance, such as 3g.40gb,3g.40gb."
        )
    if model and not selectors:
        raise typer.BadParameter("--model narrows --selector. Give that too.")
    client = connect(state_dir)
    kinds = set() if whole or not body else set(body)
    batch = Batch(devices, output, dry_run, selectors, partial(_cards, client, model, kinds))

    def change(name: str) -> Any:
        path = f"/devices/{segment(name)}/layout"
        if cancel:
            return client.call("POST", batch.path(f"{path}/cancel"))
        if forget:
            return client.call("DELETE", batch.path(path))
        return client.call("PUT", batch.path(path), {**body, "when_idle": when_idle})

    def show_one(answer: Any) -> None:
        detail(answer["layout"], _DETAILS, output, view=_row)

    batch.run(
        change, _summary, show_one, partial(await_layout, client) if body and not no_wait else None
    )


def on_demand(
    devices: _Devices = None,
    off: Annotated[bool, typer.Option("--off", help="Leave it as it is from now on.")] = False,
    selectors: Selectors = None,
    model: _Model = None,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Have a card cut into MIG instances, and put together again, as waiting claims need.

    Example: accelyard device on-demand node7:0000:3b:00.0
    """
    if model and not selectors:
        raise typer.BadParameter("--model narrows --selector. Give that too.")
    client = connect(state_dir)
    kinds = set() if off else {"mig"}
    batch = Batch(devices, output, dry_run, selectors, partial(_cards, client, model, kinds))

    def mark(name: str) -> Any:
        path = batch.path(f"/devices/{segment(name)}/layout/on_demand")
        return client.call("PUT", path, {"on_demand": not off})

    def show_one(answer: Any) -> None:
        detail(answer["layout"], _DETAILS, output, view=_row)

    batch.run(mark, lambda _: "not on demand" if off else "on demand", show_one)


def _cards(client: "Client", model: str | None, kinds: set[str], selector: str) -> list[str]:
    """List the cards of the chosen hosts that have layouts of these kinds."""
    return sorted(
        card["device"]
        for card in client.items("layouts", selector=selector, model=model)
        if kinds <= {choice["kind"] for choice in card["choices"]}
    )


def await_layout(client: "Client", answer: Row) -> Row:
    """Follow a card until it has the layout that was asked for. Raise if that is given up."""
    from accelyard.cli import device_work

    card = asked = answer["layout"]
    ask: Callable[[], Row] = partial(client.get, f"/devices/{segment(card['device'])}/layout")
    answered_at = time.monotonic()
    with device_work.progress() as update:
        while card["state"] in ("waiting", "reshaping") and card["wanted"] == asked["wanted"]:
            update(f"waiting: {card['reason']}" if card["reason"] else "reshaping", None)
            time.sleep(device_work.CHECK_S if card["state"] == "reshaping" else 1)
            try:
                card, answered_at = ask(), time.monotonic()
            except Unavailable as error:
                if time.monotonic() > answered_at + device_work.OUTAGE_S:
                    raise Unavailable(f"{error} The reshape may go on.") from None
    if card["state"] != "applied" or card["wanted"] != asked["wanted"]:
        reason = card["failure"] or "it was called off, or another layout was asked for"
        fenced = " It is fenced." if card["state"] == "fenced" else ""
        raise AccelyardError(f"Could not reshape {card['device']}: {reason}.{fenced}")
    return answer | {"layout": card}


def _summary(answer: Row) -> str:
    card = answer["layout"]
    if card["wanted"] in (None, card["current"]):
        return str(card["current_name"])
    waits = f", once this is over: {card['reason']}" if card["reason"] else ""
    return f"from {card['current_name']} to {card['wanted_name']}{waits}"


def _row(card: Row) -> Row:
    slots = [f"{made['profile']}@{made['start']}" for made in card["current"].get("mig", ())]
    return card | {"layout": card["current_name"], "wanted": card["wanted_name"], "slots": slots}


def _choice(choice: Row) -> Row:
    value = "N" if choice["kind"] == "vfs" else choice["name"] or ""
    return choice | {
        "option": f"--{choice['kind'].replace('_', '-')} {value}".strip(),
        "slots": choice["size"],
        "starts": list(map(str, choice["starts"])),
    }
