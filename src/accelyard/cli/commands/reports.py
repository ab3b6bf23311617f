"""`accelyard capacity`, `holds`, `usage`, `events`, `doctor` and `versions`"""

import sys
import time
from contextlib import suppress
from enum import StrEnum
from itertools import islice
from typing import Annotated, Any

import typer

from accelyard.cli import tables
from accelyard.cli.options import Format, OutputFormat, ServerState, connect, segment
from accelyard.cli.output import say, show, show_more
from accelyard.model.errors import Unavailable

app = typer.Typer()

FOLLOW_S = 1
LATEST = 50
Since = Annotated[str | None, typer.Option(help="A time in UTC (2026-01-31), or an age (7d).")]
Until = Annotated[str | None, typer.Option(help="Likewise. Default: now.")]
_MODELS = ("model", "platform", "total", "free", "held", "out_of_service", "free_slots")
_HOURS = (
    "hours",
    "vm_hours",
    "claim_hours",
    "pod_hours",
    "unweighted_hours",
    "measured_hours",
    "busy_hours",
    "lent_idle_hours",
)
_VERSION = ("program", "name", "version", "schema", "running", "last_seen_at")
_FINDING = ("kind", "subject", "problem", "remedy", "fixable", "fixed")


class By(StrEnum):
    PROJECT = "project"
    USER = "user"
    MODEL = "model"
    HOST = "host"


@app.command()
def capacity(
    profile: Annotated[str | None, typer.Argument(help="Default: every model.")] = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Say what is free; or how many more of a profile fit, and why not.

    Example: accelyard capacity two-h100
    """
    client = connect(state_dir)
    if profile is None:
        answer = client.get("/capacity")
        show(answer["models"], _MODELS, output, whole=answer, empty="There is no device yet.")
        tables.show_free_partitions(answer["models"], ("model",), output)
    else:
        answer = client.get(f"/capacity/{segment(profile)}")
        if output == Format.TABLE:
            least = "" if answer["exact"] else "At least "
            print(f"{least}{answer['fits']} more of {answer['profile']} fit.")
        rows = answer["hosts"]
        if rows is None and output == Format.CSV:
            rows = [{"host": None, "fits": answer["fits"], "reason": None}]
        show(rows or [], ("host", "fits", "reason"), output, whole=answer, empty="")
        for reason in answer["reasons"] if answer["hosts"] is None else ():
            say(reason)
    for note in answer["notes"]:
        say(note)


@app.command()
def holds(
    ended_too: Annotated[bool, typer.Option("--all", help="Those that have ended too.")] = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """List who holds what. Anyone but an admin sees their own project's.

    Example: accelyard holds --all --format csv
    """
    items = connect(state_dir).items("holds", all=ended_too)
    show(items, tables.HOLD, output, view=tables.hold, empty="Nothing is held.")


@app.command()
def usage(
    since: Since = None,
    until: Until = None,
    by: Annotated[By, typer.Option(case_sensitive=False)] = By.PROJECT,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Add up device-hours for VMs, claims and pods. A share of a card counts as that share.

    Busy hours are a part of the measured hours, and unknown where there are none.
    Without --since, the period is 30 days.

    Example: accelyard usage --since 2026-01-01 --until 2026-02-01 --format csv
    """
    answer = connect(state_dir).get("/usage", since=since, until=until, by=by)
    rows = [{by.value: row.pop("name"), **row} for row in answer["usage"]]
    for row in rows if output == Format.TABLE else ():
        if row["busy_hours"] is None:
            row["busy_hours"] = "unknown"
    show(rows, (by, *_HOURS), output, empty="Nothing was held in that period.")
    say(f"From {answer['since']} to {answer['until']}.")


@app.command()
def events(
    since: Since = None,
    until: Until = None,
    action: Annotated[str | None, typer.Option(help="Its start, such as claim.")] = None,
    subject: Annotated[
        str | None,
        typer.Option(help="A host, host:address, a serial, a profile, or a UUID or its start."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help=f"The latest so many. Default: {LATEST}; as JSON or CSV, all."),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on. JSON is then one object a line.")
    ] = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Show who did what and why, failures included.

    Example: accelyard events --action claim --follow
    """
    if follow and until:
        raise typer.BadParameter("Give --follow or --until, not both.")
    client, filters = connect(state_dir), {"action": action, "subject": subject}
    limit = limit or (LATEST if follow or output == Format.TABLE else None)
    recorded = client.items("events", since=since, until=until, **filters)
    latest = list(islice(recorded, limit and min(limit, sys.maxsize)))[::-1]
    if not follow:
        show(latest, tables.EVENT, output, empty="No event matches.")
        if next(recorded, None):
            say(f"These are the latest {limit}. For older ones, raise --limit.")
        return
    show_more(latest, tables.EVENT, output, first=True)
    # Ids are not committed in order, so each poll overlaps the last by a minute.
    oldest = latest[0]["id"] if latest else 0
    seen, polled_at = {event["id"] for event in latest}, time.monotonic()
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(FOLLOW_S)
            with suppress(Unavailable):
                age = f"{int(time.monotonic() - polled_at) + 60}s"
                recent, polled_at = client.every("events", since=age, **filters), time.monotonic()
                new = [
                    event for event in recent if event["id"] not in seen and event["id"] > oldest
                ]
                show_more(new[::-1], tables.EVENT, output)
                seen = {event["id"] for event in recent}


@app.command()
def doctor(
    fix: Annotated[bool, typer.Option("--fix", help="Apply what is provably safe.")] = False,
    last: Annotated[bool, typer.Option("--last", help="Show the last run instead.")] = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Compare the hardware, the database, Placement and Nova. Exits with 0 if all is in order.

    Example: accelyard doctor --fix
    """
    if fix and last:
        raise typer.BadParameter("Give --fix or --last, not both.")
    client = connect(state_dir, timeout=3600)
    run = client.call("POST", "/doctor/fix") if fix else client.get("/doctor", last=last)
    if output == Format.TABLE:
        _print_findings(run)
    else:
        show(run["findings"], _FINDING, output, whole=run)
    for peer, reason in run["not_checked"].items():
        say(f"not checked: {peer}: {reason}")
    sys.exit(0 if run["clean"] else 1)


@app.command()
def versions(state_dir: ServerState = None, output: OutputFormat = Format.TABLE) -> None:
    """List the release that each replica and each agent runs.

    Example: accelyard versions
    """
    client = connect(state_dir)
    show(client.items("versions"), _VERSION, output)
    if output == Format.TABLE:
        schemas = client.get("/versions", limit=1)["schemas"]
        say(
            f"The database has schema {schemas['current']}. A release with schema "
            f"{schemas['oldest_usable']} or later can use it."
        )


def _print_findings(run: dict[str, Any]) -> None:
    for finding in run["findings"]:
        label = (
            "Fixed"
            if finding["fixed"]
            else "Remedy (--fix does it)"
            if finding["fixable"]
            else "Remedy"
        )
        print(f"{finding['kind']}: {finding['subject']}")
        print(f"  {finding['problem']}\n  {label}: {finding['remedy']}\n")
    left = sum(run["counts"].values())
    if run["clean"]:
        print("Nothing needs repair. What is listed is advice." if left else "All is well.")
    else:
        print(f"Findings left: {left}.")
