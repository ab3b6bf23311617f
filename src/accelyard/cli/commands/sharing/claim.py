"""`accelyard claim`"""

import sys
import time
import uuid
from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accelyard.cli.batch import Batch, DryRun, Selectors, joined
from accelyard.cli.commands.sharing.need_options import (
    Count,
    Linked,
    MinMemory,
    MixedModels,
    Models,
    NearNic,
    Vendor,
    need_body,
)
from accelyard.cli.commands.sharing.queue import describe, wait_turn
from accelyard.cli.options import Format, OutputFormat, ServerState, connect, segment
from accelyard.cli.output import detail, say, section, show
from accelyard.model.errors import Conflict, Invalid, Unavailable

if TYPE_CHECKING:
    from accelyard.cli.client import Client

app = typer.Typer(no_args_is_help=True, help="Take cards without Nova, and give them back.")


class Form(StrEnum):
    ADDRESSES = "addresses"
    LIBVIRT = "libvirt"
    ENV = "env"


TRIES = 4
# The server gives up on a claim that has had no host for a minute, if it can write.
PLACING_S = 75
CHECK_S = 0.2
ClaimName = Annotated[str, typer.Argument(metavar="CLAIM", help="A UUID, or the start of one.")]
ClaimNames = Annotated[
    list[str] | None,
    typer.Argument(metavar="CLAIM...", help="UUIDs, or the start of each.", show_default=False),
]
Print = Annotated[
    Form | None,
    typer.Option("--print", case_sensitive=False, help="Print only the cards, in this form."),
]
_COLUMNS = ("uuid", "state", "profile", "host", "cards", "project_id", "expires_at", "owner")
_CARD = ("address", "model", "type", "numa_node", "card_uuid")


@app.command()
def create(
    profile: Annotated[
        str | None,
        typer.Argument(metavar="[PROFILE]", help="Without one, say which cards you need."),
    ] = None,
    count: Count = None,
    models: Models = None,
    min_memory: MinMemory = None,
    vendor: Vendor = None,
    mixed_models: MixedModels = False,
    linked: Linked = False,
    near_nic: NearNic = False,
    selectors: Selectors = None,
    host: Annotated[str | None, typer.Option(help="Default: where it packs best.")] = None,
    duration: Annotated[
        str | None, typer.Option("--for", help="Such as 4h. After that it is flagged overdue.")
    ] = None,
    release_on_expiry: Annotated[
        bool, typer.Option("--release-on-expiry", help="Free it then, rather than flag it.")
    ] = False,
    project: Annotated[
        str | None, typer.Option(metavar="ID", help="Its project. Default: yours.")
    ] = None,
    new_project: Annotated[
        bool, typer.Option("--new-project", help="The project is new, not a misspelt one.")
    ] = False,
    key: Annotated[
        str | None, typer.Option(help="Run again with the same key, it gives the same claim.")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="If there is no room, wait for a turn in the queue.")
    ] = False,
    queue: Annotated[
        bool, typer.Option("--queue", help="If there is no room, leave it in the queue and return.")
    ] = False,
    form: Print = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Take cards on one host, and wait until they are ready.

    Example: eval "$(accelyard claim create --count 2 --model h100 --for 4h --print env)"
    """
    if queue and (wait or form):
        other = "--wait" if wait else "--print"
        raise Invalid(f"--queue may return before there are cards, so it cannot go with {other}.")
    body = need_body(
        count=count,
        models=models,
        min_memory=min_memory,
        vendor=vendor,
        selectors=selectors,
        mixed_models=mixed_models,
        linked=linked,
        near_nic=near_nic,
    )
    body |= {
        "profile": profile,
        "host": host,
        "duration": duration,
        "project_id": project,
        "release_on_expiry": release_on_expiry,
        "key": key or str(uuid.uuid4()),
        **({"new_project": True} if new_project else {}),
        **({"queue": True, "attended": wait} if wait or queue else {}),
    }
    client = connect(state_dir)
    errors: list[Unavailable] = []
    claim = _retry(client, "POST", "/claims", body, errors)
    unstarted = claim["state"] in ("queued", "placing", "waiting")
    if wait and unstarted:
        claim = wait_turn(client, claim)
    elif claim["state"] == "queued" or (queue and unstarted):
        _show(claim, form, output)
        return
    announced = False
    give_up_at = time.monotonic() + PLACING_S
    while claim["state"] in ("placing", "waiting"):
        if claim["state"] == "placing" and time.monotonic() > give_up_at:
            cause = errors[0] if errors else "Run: accelyard doctor"
            raise Unavailable(f"Claim {claim['uuid']} has got no host in {PLACING_S} s. {cause}")
        if not announced:
            say(f"Claim {claim['uuid']} is waiting for its cards to be ready.")
            announced = True
        time.sleep(CHECK_S)
        claim = _retry(client, "GET", f"/claims/{claim['uuid']}")
    if claim["state"] != "active":
        cause = claim["reason"] or "use another --key"
        raise Conflict(f"Claim {claim['uuid']} is {claim['state']}: {cause}")
    try:
        _show(claim, form, output)
        sys.stdout.flush()
    except OSError:
        print(f"Claim {claim['uuid']} has been made, and holds its cards.", file=sys.stderr)
        raise


@app.command("list")
def list_claims(
    ended_too: Annotated[bool, typer.Option("--all", help="Those that have ended too.")] = False,
    selectors: Selectors = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """List the claims.

    Example: accelyard claim list --all
    """
    claims = connect(state_dir).items("claims", all=ended_too, selector=joined(selectors))
    show(claims, _COLUMNS, output, view=_row, empty="There is no claim.")


@app.command("show")
def show_claim(
    claim: ClaimName,
    form: Print = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Show a claim and its cards.

    Example: accelyard claim show 3f2a9c1e --print libvirt
    """
    _show(connect(state_dir).get(f"/claims/{segment(claim)}"), form, output)


@app.command()
def extend(
    duration: Annotated[str, typer.Option("--for", help="From now, such as 4h.")],
    claims: ClaimNames = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Let a claim run longer.

    Example: accelyard claim extend 3f2a9c1e --for 2d
    """
    client, body = connect(state_dir), {"duration": duration}
    batch = Batch(claims, output, dry_run, selectors, _uuids(client))
    batch.run(
        lambda name: client.call("POST", batch.path(f"/claims/{segment(name)}/extend"), body),
        _until,
        lambda claim: _show(claim, None, output),
    )


@app.command()
def release(
    claims: ClaimNames = None,
    selectors: Selectors = None,
    dry_run: DryRun = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Give a claim's cards back.

    Example: accelyard claim release 3f2a9c1e
    """
    client = connect(state_dir)

    def show_ended(ended: dict[str, Any]) -> None:
        if output == Format.TABLE:
            print(f"Claim {ended['uuid']} is {ended['state']}.")
        else:
            _show(ended, None, output)

    batch = Batch(claims, output, dry_run, selectors, _uuids(client))
    batch.run(
        lambda name: _retry(client, "DELETE", batch.path(f"/claims/{segment(name)}")),
        lambda claim: f"{claim['state']}: {claim['asked_for']} of {claim['project_id']}",
        show_ended,
    )


def _uuids(client: "Client") -> Callable[[str], list[str]]:
    """Return a function that lists the claims on the hosts that a selector chooses."""
    return lambda selector: [claim["uuid"] for claim in client.items("claims", selector=selector)]


def _until(claim: dict[str, Any]) -> str:
    capped = claim["drain"] and claim["drain"]["by"] == claim["expires_at"]
    return f"until {claim['expires_at']}{', the deadline of its host' if capped else ''}"


def _retry(
    client: "Client",
    method: str,
    path: str,
    body: object = None,
    errors: list[Unavailable] | None = None,
) -> Any:
    """Call the server, and try again if it is unavailable. Add each failure to `errors`.

    Every call about a claim is safe to repeat, so a lost answer loses nothing.
    """
    for pause in range(TRIES - 1):
        try:
            return client.call(method, path, body)
        except Unavailable as error:
            if errors is not None:
                errors.append(error)
            time.sleep(pause + 0.5)
    return client.call(method, path, body)


def _show(claim: dict[str, Any], form: Form | None, output: Format) -> None:
    if claim["queue"] and output == Format.TABLE:
        say(describe(claim))
    if drain := claim["drain"]:
        limit = f" Leave by {drain['by']}: no extension goes past that." if drain["by"] else ""
        say(f"warning: host {claim['host']} is draining ({drain['reason']}).{limit}")
    if claim["leave_by"]:
        say(f"Its cards are reserved for another project from {claim['leave_by']}. Leave by then.")
    for card in claim["cards"]:
        if card["failure"]:
            say(f"warning: card {card['address']} has failed: {card['failure']}.")
    if form:
        print(_render(claim, form))
        return
    columns = _COLUMNS if output == Format.CSV else [name for name in _COLUMNS if name != "cards"]
    process = ["pid"] if claim["pid"] and output == Format.TABLE else []
    detail(claim, (*columns, *process, "reason"), output, view=_row)
    cards = [card | {"handle": _custom_id(card)} for card in claim["cards"]]
    custom: tuple[str, ...] = (
        ("handle", "runtime_ids") if any(card["handle"] for card in cards) else ()
    )
    custom += tuple(name for name in ("linked_set", "nics") if any(c.get(name) for c in cards))
    if any(card["partition"] for card in cards):
        cards = [card | {"partition": (card["partition"] or {}).get("model")} for card in cards]
        custom = ("partition", "runtime_ids")
    section("Cards", cards, (*_CARD, *custom), output)


def _custom_id(card: dict[str, Any]) -> str | None:
    """Return the id of a handle whose type a driver declared. Its address does not tell it."""
    is_custom = (card["type"] or "").startswith("CUSTOM_")
    return card["handle_info"]["id"] if is_custom else None


def _render(answer: dict[str, Any], form: Form) -> str:
    import msgspec  # These imports would slow --help down.

    from accelyard.model.allocation import claim_forms
    from accelyard.model.allocation.claims import ClaimState, ClaimView

    claim = msgspec.convert(answer, ClaimView)
    if claim.state != ClaimState.ACTIVE:
        raise Conflict(f"Claim {claim.uuid} is {claim.state}, so it has no card to use.")
    for note in claim_forms.notes(claim, about_variables=form == Form.ENV):
        say(note)
    match form:
        case Form.ADDRESSES:
            return claim_forms.addresses(claim)
        case Form.LIBVIRT:
            return claim_forms.libvirt(claim)
        case Form.ENV:
            return claim_forms.shell(claim)


def _row(claim: dict[str, Any]) -> dict[str, Any]:
    state = "overdue" if claim["overdue"] else claim["state"]
    state = "card_failed" if claim["card_failed"] else state
    cards = [card["address"] for card in claim["cards"]]
    return claim | {
        "state": state,
        "profile": claim["asked_for"],
        "cards": cards,
        "owner": claim["user_id"],
    }
