"""`accelyard queue`, and the wait of `claim create --wait`."""

import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import typer

from accelyard.cli.options import Format, OutputFormat, ServerState, connect
from accelyard.cli.output import say, show
from accelyard.model.errors import AccelyardError, Unavailable

if TYPE_CHECKING:
    from accelyard.cli.client import Client

app = typer.Typer()

# Well within the time after which a server that is back takes a client for gone.
RETRY_S = 2
_COLUMNS = ("place", "uuid", "owner", "project_id", "asked_for", "waits_for", "expected_start")
_WAITS_FOR = {
    "new": "a place",
    "busy": "free cards",
    "behind": "a claim ahead",
    "reshaping": "a card to be cut or joined",
    "quota": "a quota",
    "reserved": "a reservation to end",
    "out_of_service": "cards in service",
}


@app.command("queue")
def list_queue(state_dir: ServerState = None, output: OutputFormat = Format.TABLE) -> None:
    """List the claims that wait for cards, in the order of their turns.

    Example: accelyard queue
    """
    show(connect(state_dir).items("queue"), _COLUMNS, output, view=_row, empty="Nobody waits.")


def describe(claim: dict[str, Any]) -> str:
    """Say where a queued claim stands, why it waits, and when it should start."""
    status = claim["queue"]
    place = f"number {status['place']} in the queue" if status["place"] else "queued"
    parts = [f"Claim {claim['uuid']} is {place}.", status["why"]]
    if start := status["expected_start"]:
        parts.append(f"It should start by {start}.")
    if others := status["other_hosts"]:
        parts.append(f"There is room now on {', '.join(others)}.")
    return " ".join(parts)


def wait_turn(client: "Client", claim: dict[str, Any]) -> dict[str, Any]:
    """Wait until a claim is active or has ended. If interrupted, take it out of the queue."""
    path, said = f"/claims/{claim['uuid']}", ""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup it is ignored.
            signal.signal(number, signal.default_int_handler)
    version = claim["version"]
    try:
        while True:
            if claim["queue"] and (news := describe(claim)) != said:
                say(said := news)
            try:
                latest: dict[str, Any] = client.call("POST", f"{path}/wait", {"version": version})
            except Unavailable as error:
                if claim["queue"] or not said:
                    say(said := f"{error} The claim keeps its place.")
                claim, version = claim | {"queue": None}, None
                time.sleep(RETRY_S)
                continue
            if latest["state"] not in ("queued", "placing", "waiting"):
                return latest
            claim, version = latest, latest["version"]
    except KeyboardInterrupt:
        with suppress(AccelyardError):  # Failing this, the server soon finds that we have gone.
            client.call("DELETE", path)
            say(f"Claim {claim['uuid']} has left the queue.")
        raise


def _row(claim: dict[str, Any]) -> dict[str, Any]:
    # It may have started between the two reads that made the list.
    status = claim["queue"] or {"place": None, "cause": None, "expected_start": None}
    host = claim["need"] and claim["need"]["host"]
    return claim | {
        "place": status["place"],
        "owner": claim["user_id"],
        "asked_for": f"{claim['asked_for']} on {host}" if host else claim["asked_for"],
        "waits_for": _WAITS_FOR.get(status["cause"], status["cause"]),
        "expected_start": status["expected_start"],
    }
