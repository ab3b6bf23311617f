"""`accelyard login`, `logout`, `whoami`, `dashboard` and `free`"""

import os
import sys
from contextlib import suppress
from getpass import getpass
from pathlib import Path
from typing import Annotated

import typer

from accelyard.cli import tables
from accelyard.cli.options import Format, OutputFormat, ServerState, connect
from accelyard.cli.output import detail, say, show
from accelyard.model.errors import Invalid, Unauthenticated

app = typer.Typer()

_IDENTITY = ("name", "project_id", "roles", "host")
_MAX_TOKEN = 4096


@app.command()
def login(
    url: Annotated[
        str | None, typer.Argument(help="The server's. Default: that of your last login.")
    ] = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Save a token for the commands that follow. It is asked for, or read from standard input.

    An admin makes one with `accelyard user token NAME`. On a managed host you need none.

    Example: accelyard login https://gpus.example.org:6666
    """
    from accelyard.client import finding, saved_login
    from accelyard.client.transport import Transport

    if not (url := url or os.environ.get("ACCELYARD_URL") or (saved_login.read() or [""])[0]):
        raise Invalid("Name the server: accelyard login https://HOST:6666")
    url = url.strip().rstrip("/")
    if not finding.is_url(url):
        raise Invalid("The URL must begin with https:// or http://, and name a host.")
    typed = getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline(_MAX_TOKEN)
    if not (token := typed.strip().removeprefix("\ufeff")):
        raise Invalid("No token was given. An admin makes one with: accelyard user token NAME")
    try:
        identity = Transport(finding.find(url, token)).get("/whoami")
    except Unauthenticated:
        raise Unauthenticated(
            f"{url} does not take that token: it is mistyped, expired or revoked."
        ) from None
    saved_login.write(url, token)
    detail(identity, _IDENTITY, output)
    say(f"The token is saved in {saved_login.file_name()}.")
    for name in ("ACCELYARD_TOKEN", "OS_CLOUD", "OS_AUTH_URL"):
        if os.environ.get(name):
            say(f"warning: {name} is set, and commands use it in place of this login.")


@app.command()
def logout(
    revoke: Annotated[
        bool, typer.Option("--revoke", help="Also end the token, wherever else it is saved.")
    ] = False,
) -> None:
    """Forget the token that `login` saved.

    Example: accelyard logout --revoke
    """
    from accelyard.client import finding, saved_login
    from accelyard.client.transport import Transport

    if not (file := Path(saved_login.file_name())).exists():
        say("You were not logged in.")
        return
    if revoke and (saved := saved_login.read()):
        with suppress(Unauthenticated):  # It has ended already.
            Transport(finding.find(*saved)).call("DELETE", "/whoami/token")
    file.unlink()
    print("Logged out, and the token is revoked." if revoke else "Logged out.")


@app.command()
def whoami(state_dir: ServerState = None, output: OutputFormat = Format.TABLE) -> None:
    """Say who the server takes you for. With a host, you may claim only that host's cards.

    Example: accelyard whoami
    """
    detail(connect(state_dir).get("/whoami"), _IDENTITY, output)


@app.command()
def dashboard(state_dir: ServerState = None, output: OutputFormat = Format.TABLE) -> None:
    """Print a link that signs one browser in to the dashboard, as you. It needs no token.

    Example: accelyard dashboard
    """
    link = connect(state_dir).call("POST", "/whoami/link")
    if output == Format.TABLE:
        print(link["url"])
        say("It works once, within an hour. Give it to nobody else.")
    else:
        detail(link, ("url",), output)


@app.command()
def free(state_dir: ServerState = None, output: OutputFormat = Format.TABLE) -> None:
    """Say how many cards of each model are free on each host. It names no holder.

    Example: accelyard free
    """
    columns = ("host", "model", "free", "held", "reserved", "out_of_service", "free_slots")
    rows = list(connect(state_dir).items("free_cards"))
    show(rows, columns, output, empty="There is no card yet.")
    tables.show_free_partitions(rows, ("host", "model"), output)
