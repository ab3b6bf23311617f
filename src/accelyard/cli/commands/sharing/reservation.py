"""`accelyard reservation`"""

from datetime import UTC, datetime, tzinfo
from typing import Annotated, Any

import typer

from accelyard.cli.batch import Selectors
from accelyard.cli.commands.sharing.need_options import (
    MinMemory,
    MixedModels,
    Models,
    Vendor,
    need_body,
)
from accelyard.cli.options import Format, OutputFormat, ServerState, connect, segment
from accelyard.cli.output import detail, say, section, show

app = typer.Typer(no_args_is_help=True, help="Have cards promised for a time to come.")

Name = Annotated[str, typer.Argument(metavar="RESERVATION", help="A UUID, or the start of one.")]
_COLUMNS = ("uuid", "state", "asked_for", "project_id", "starts_at", "ends_at", "hosts", "note")
_TIMES = ("starts_at", "ends_at", "lapses_at")


@app.command()
def create(
    count: Annotated[int, typer.Option("--count", "-n", metavar="N", help="How many cards.")],
    start: Annotated[
        str,
        typer.Option(metavar="TIME", help="Such as monday, 'tomorrow 9:00', '4 Jan' or now."),
    ],
    duration: Annotated[str, typer.Option("--for", help="Such as 3d or 'three days'.")],
    models: Models = None,
    min_memory: MinMemory = None,
    vendor: Vendor = None,
    mixed_models: MixedModels = False,
    selectors: Selectors = None,
    host: Annotated[str | None, typer.Option(help="Default: as few hosts as can be.")] = None,
    project: Annotated[
        str | None, typer.Option(metavar="ID", help="Its project. Default: yours.")
    ] = None,
    new_project: Annotated[
        bool, typer.Option("--new-project", help="The project is new, not a misspelt one.")
    ] = False,
    note: Annotated[str | None, typer.Option(help="What it is for.")] = None,
    time_zone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Such as Europe/Paris. Default: this machine's, or TZ."),
    ] = None,
    key: Annotated[
        str | None, typer.Option(help="Run again with the same key, it gives the same reservation.")
    ] = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Reserve cards, on one host or several. The project's claims then draw on them.

    Example: accelyard reservation create --count 8 --model h100 --start monday --for 3d
    """
    from accelyard.model.reservations import calendar  # This import would slow --help down.

    zone, now = _zone(time_zone), datetime.now(UTC).replace(tzinfo=None)
    # Only this machine knows its zone's rules. "Now" is left to the server's own clock.
    starts_at = calendar.start(start, now, zone)
    offset = f"{calendar.local(starts_at, zone):%z}"
    body = need_body(
        count=count,
        models=models,
        min_memory=min_memory,
        vendor=vendor,
        selectors=selectors,
        mixed_models=mixed_models,
    )
    body |= {
        "start": "now" if starts_at <= now else f"{starts_at.isoformat()}Z",
        "duration": duration,
        "time_zone": time_zone or f"{offset[:3]}:{offset[3:5]}",
        "host": host,
        "project_id": project,
        "new_project": new_project,
        "note": note,
        "key": key,
    }
    _show(connect(state_dir).call("POST", "/reservations", body), output, zone)


@app.command("list")
def list_reservations(
    ended_too: Annotated[bool, typer.Option("--all", help="Those that are over too.")] = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """List the reservations.

    Example: accelyard reservation list --all
    """
    rows, zone = connect(state_dir).items("reservations", all=ended_too), _zone()
    empty = "There is no reservation."
    show(rows, _COLUMNS, output, view=lambda row: _row(row, output, zone), empty=empty)


@app.command("show")
def show_reservation(
    reservation: Name, state_dir: ServerState = None, output: OutputFormat = Format.TABLE
) -> None:
    """Show a reservation and its cards.

    Example: accelyard reservation show 3f2a9c1e
    """
    _show(connect(state_dir).get(f"/reservations/{segment(reservation)}"), output, _zone())


@app.command()
def delete(
    reservation: Name, state_dir: ServerState = None, output: OutputFormat = Format.TABLE
) -> None:
    """Give a reservation up. Claims on its cards go on.

    Example: accelyard reservation delete 3f2a9c1e
    """
    ended = connect(state_dir).call("DELETE", f"/reservations/{segment(reservation)}")
    if output == Format.TABLE:
        print(f"Reservation {ended['uuid']} is {ended['state']}.")
    else:
        _show(ended, output, UTC)


def _zone(name: str | None = None) -> tzinfo:
    from dateutil import tz

    from accelyard.model.reservations import calendar

    return calendar.zone(name) if name else tz.tzlocal()


def _show(reservation: dict[str, Any], output: Format, zone: tzinfo) -> None:
    if missing := reservation["missing"]:
        say(f"warning: it is short of {missing} of its cards: {reservation['problem']}.")
    fields = (*_COLUMNS, "user_id", "lapses_at")
    detail(reservation, fields, output, view=lambda row: _row(row, output, zone))
    cards = [card | {"in_use": "yes" if card["in_use"] else "no"} for card in reservation["cards"]]
    section("Cards", cards, ("host", "address", "model", "in_use", "problem"), output)


def _row(reservation: dict[str, Any], output: Format, zone: tzinfo) -> dict[str, Any]:
    """A table has times in the reader's zone. CSV is for programs, and keeps them in UTC."""
    from accelyard.model.reservations import calendar

    row = reservation | ({"state": "short"} if reservation["missing"] else {})
    if output == Format.TABLE:
        for name in filter(row.get, _TIMES):
            row[name] = calendar.spoken(datetime.fromisoformat(row[name]), zone)
    return row
