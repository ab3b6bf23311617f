"""`accelyard loan`"""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accelyard.cli.batch import Selectors
from accelyard.cli.commands.sharing.need_options import MinMemory, Models, Vendor, need_body
from accelyard.cli.options import Format, OutputFormat, ServerState, connect, segment
from accelyard.cli.output import detail, say, section, show
from accelyard.model.errors import Conflict, Unavailable

if TYPE_CHECKING:
    from accelyard.cli.client import Client

app = typer.Typer(no_args_is_help=True, help="Lend cards to Kubernetes, and take them back.")

Loan = dict[str, Any]
Name = Annotated[str, typer.Argument(metavar="LOAN", help="A UUID, or the start of one.")]
Timeout = Annotated[
    str | None, typer.Option(metavar="D", help="Wait, but no longer than this, such as 10m.")
]
CHECK_S = 0.5
# A wait outlasts a restart of the server.
OUTAGE_S = 120
_COLUMNS = ("uuid", "state", "cluster", "asked_for", "held", "in_use", "expires_at", "waiting_for")
_MORE = ("project_id", "created_by", "created_at", "at_its_end", "ended_at", "reason")
_CARD = ("card", "model", "state", "pods", "problem")


@app.command()
def create(
    cluster: Annotated[str, typer.Option(help="As its hosts name it in [lending] cluster.")],
    count: Annotated[int, typer.Option("--count", "-n", metavar="N", help="How many cards.")],
    models: Models = None,
    min_memory: MinMemory = None,
    vendor: Vendor = None,
    selectors: Selectors = None,
    host: Annotated[str | None, typer.Option(help="Default: as few hosts as can be.")] = None,
    duration: Annotated[
        str | None, typer.Option("--for", help="Such as 7d. Default: until it is recalled.")
    ] = None,
    evict_at_end: Annotated[
        bool, typer.Option("--evict-at-end", help="Do not wait for pods when its time is up.")
    ] = False,
    project: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Whose quota it counts in. Default: cluster:CLUSTER."),
    ] = None,
    new_project: Annotated[
        bool, typer.Option("--new-project", help="The project is new, not a misspelt one.")
    ] = False,
    key: Annotated[
        str | None, typer.Option(help="Run again with the same key, it gives the same loan.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Until pods can have the cards.")] = False,
    timeout: Timeout = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Lend cards to a cluster, from the hosts that are its nodes: all of them, or none.

    Example: accelyard loan create --cluster research --count 8 --model h100 --for 7d
    """
    client, limit = connect(state_dir), _seconds(timeout)
    body = need_body(
        count=count,
        models=models,
        min_memory=min_memory,
        vendor=vendor,
        selectors=selectors,
        mixed_models=False,
    )
    body |= {"cluster": cluster, "host": host, "duration": duration, "evict_at_end": evict_at_end}
    body |= {"project_id": project, "new_project": new_project, "key": key}
    loan = client.call("POST", "/loans", body)
    if wait or timeout:
        loan = _await(client, loan, lambda card: card["state"] in ("waiting", "lending"), limit)
    _show(loan, output)
    if (wait or timeout) and (failed := [c for c in loan["cards"] if c["state"] == "failed"]):
        raise Conflict(f"{len(failed)} of the cards could not be lent: {failed[0]['problem']}")


@app.command("list")
def list_loans(
    cluster: Annotated[str | None, typer.Option(help="Only those to this cluster.")] = None,
    ended_too: Annotated[bool, typer.Option("--all", help="Those that are over too.")] = False,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """List the loans.

    Example: accelyard loan list --all
    """
    rows = connect(state_dir).items("loans", all=ended_too, cluster=cluster)
    columns = _COLUMNS if output == Format.TABLE else (*_COLUMNS, *_MORE)
    show(rows, columns, output, view=_row, empty="There is no loan.")


@app.command("show")
def show_loan(
    loan: Name, state_dir: ServerState = None, output: OutputFormat = Format.TABLE
) -> None:
    """Show a loan, its cards and the pods that have them.

    Example: accelyard loan show 3f2a9c1e
    """
    _show(connect(state_dir).get(f"/loans/{segment(loan)}"), output)


@app.command()
def recall(
    loan: Name,
    cards: Annotated[
        list[str] | None,
        typer.Option("--card", metavar="HOST:ADDRESS", help="Only this card. It may be repeated."),
    ] = None,
    host: Annotated[str | None, typer.Option(help="Only this host's cards.")] = None,
    count: Annotated[
        int | None, typer.Option("--count", "-n", metavar="N", help="So many, the idle ones first.")
    ] = None,
    evict: Annotated[bool, typer.Option("--evict", help="Evict the pods that have them.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Do without the agent's word, for a host that is gone.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Until the cards are back.")] = False,
    timeout: Timeout = None,
    state_dir: ServerState = None,
    output: OutputFormat = Format.TABLE,
) -> None:
    """Take cards back. Running pods may finish, unless you evict them. It cannot be undone.

    Example: accelyard loan recall 3f2a9c1e --count 4 --wait
    """
    client, limit = connect(state_dir), _seconds(timeout)
    body = {"cards": cards or [], "host": host, "count": count, "evict": evict, "force": force}
    answer = client.call("POST", f"/loans/{segment(loan)}/recall", body)
    if wait or timeout:
        answer = _await(client, answer, lambda card: card["state"] == "recalling", limit)
    _show(answer, output)
    if any(c["pods"] and c["state"] == "recalling" and not c["evict"] for c in answer["cards"]):
        say("The recall waits for those pods to finish. To end them, add --evict.")


def _seconds(timeout: str | None) -> float:
    from accelyard.model import times  # This import would slow --help down.

    return times.duration(timeout, "--timeout").total_seconds() if timeout else float("inf")


def _await(client: "Client", loan: Loan, is_due: Callable[[Loan], bool], seconds: float) -> Loan:
    """Return the loan once none of its cards is due, and say meanwhile what it waits for."""
    began = answered_at = time.monotonic()
    said = None
    while due := list(filter(is_due, loan["cards"])):
        causes = [*loan["waiting_for"], *filter(None, (card["problem"] for card in due))]
        left = ", ".join(dict.fromkeys(causes)) or "its agents"
        if time.monotonic() > began + seconds:
            raise Conflict(f"Loan {loan['uuid']} goes on, and still waits for {left}.")
        if causes and said != (said := left):
            say(f"Waiting for {left}.")
        time.sleep(CHECK_S)
        try:
            loan, answered_at = client.get(f"/loans/{loan['uuid']}"), time.monotonic()
        except Unavailable as error:
            if time.monotonic() > answered_at + OUTAGE_S:
                raise Unavailable(f"{error} Loan {loan['uuid']} goes on.") from None
    return loan


def _show(loan: Loan, output: Format) -> None:
    detail(loan, (*_COLUMNS, *_MORE), output, view=_row)
    section("Cards", map(_card, loan["cards"]), _CARD, output)


def _row(loan: Loan) -> Loan:
    ending = "pods are evicted" if loan["evict_at_end"] else "pods may finish"
    return loan | {
        "created_by": loan["created_by"] or "on demand",
        "at_its_end": ending if loan["expires_at"] else None,
    }


def _card(card: Loan) -> Loan:
    return card | {
        "card": f"{card['host']}:{card['address']}",
        "state": "evicting" if card["evict"] and card["pods"] else card["state"],
        "pods": [f"{pod['namespace']}/{pod['name'] or pod['claim']}" for pod in card["pods"]],
    }
