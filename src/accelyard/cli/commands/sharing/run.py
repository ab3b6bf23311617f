"""`accelyard run`. A plain command line does not come here: see `cli/running/options.py`."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from accelyard.cli import arguments
from accelyard.cli.batch import Selectors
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
from accelyard.cli.options import Format, ServerState
from accelyard.model.errors import Invalid

app = typer.Typer()


class _Command(TyperCommand):
    """Leaves the program its own options, also where no -- stands before it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = args[: args.index("--")] if "--" in args else None
        ctx.meta["after_dashes"] = None if own is None else args[len(own) + 1 :]
        ctx.allow_interspersed_args = own is not None
        given = list(args if own is None else own)
        rest = super().parse_args(ctx, list(given))
        if own is None:
            del given[len(given) - len(ctx.params["words"] or ()) :]
        arguments.refuse_repeats(self, given)
        return rest


@app.command(cls=_Command)
def run(
    context: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[PROFILE] -- COMMAND...", show_default=False)
    ] = None,
    count: Count = None,
    models: Models = None,
    min_memory: MinMemory = None,
    vendor: Vendor = None,
    mixed_models: MixedModels = False,
    linked: Linked = False,
    near_nic: NearNic = False,
    selectors: Selectors = None,
    host: Annotated[
        str | None, typer.Option(help="It must be this one. On the demo, any will do.")
    ] = None,
    duration: Annotated[
        str | None,
        typer.Option("--for", help="Such as 4h. It may start sooner if its end is known."),
    ] = None,
    release_on_expiry: Annotated[
        bool, typer.Option("--release-on-expiry", help="End the program then, rather than warn.")
    ] = False,
    grace: Annotated[
        int,
        typer.Option(
            min=0, max=3600, metavar="SECONDS", help="From SIGTERM to SIGKILL, if the claim ends."
        ),
    ] = 30,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="If there is no room now, exit with 5.")
    ] = False,
    _wait: Annotated[bool, typer.Option("--wait", hidden=True)] = False,
    project: Annotated[
        str | None, typer.Option(metavar="ID", help="Its project. Default: yours.")
    ] = None,
    new_project: Annotated[
        bool, typer.Option("--new-project", help="The project is new, not a misspelt one.")
    ] = False,
    key: Annotated[
        str | None, typer.Option(help="A second run with the same key is refused.")
    ] = None,
    state_dir: ServerState = None,
    output: Annotated[
        Format,
        typer.Option(
            "--format", case_sensitive=False, help="With json, write the claim to standard error."
        ),
    ] = Format.TABLE,
) -> None:
    """Claim cards on this host, wait your turn, run a command on them, and give them back.

    It exits as the command did.

    Example: accelyard run --count 2 --min-memory 40G -- python train.py
    """
    from accelyard.cli.running import session  # This import would slow --help down.

    after = context.meta["after_dashes"]
    profiles, command = ([], words) if after is None else (words or [], after)
    if not command or len(profiles) > 1:
        raise Invalid("Give the options, then --, and then the command: accelyard run -- COMMAND")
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
        "profile": next(iter(profiles), None),
        "host": host,
        "duration": duration,
        "release_on_expiry": release_on_expiry,
        "project_id": project,
        "new_project": new_project,
        "key": key,
    }
    folder, as_json = str(state_dir) if state_dir else None, output == Format.JSON
    session.run(command, body, state_dir=folder, no_wait=no_wait, grace=grace, as_json=as_json)
