"""What `run` says. It all goes to standard error, since standard output is the program's."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

WARN_BEFORE_S = 300


def say(text: str) -> None:
    """Write a line. A terminal that has gone is no reason to leave the program."""
    with suppress(OSError):
        if sys.stderr:  # If it was closed, another file may have its number by now.
            os.write(2, f"accelyard: {text}\n".encode(errors="backslashreplace"))


def waiting(claim: dict[str, Any]) -> str | None:
    """Say why a claim has no cards yet, or return None if that is about to change."""
    if not ((status := claim["queue"]) and status["place"]):
        return None
    sentences = [f"claim {claim['uuid'][:8]} is number {status['place']} in the queue."]
    sentences.append(status["why"])
    if status["expected_start"]:
        sentences.append(f"It should start by {_local(status['expected_start'])}.")
    if status["other_hosts"]:
        sentences.append(f"There is room now on {', '.join(status['other_hosts'])}.")
    return " ".join(sentences)


def warnings(claim: dict[str, Any]) -> Iterator[str]:
    """Yield what the holder of an active claim should know now."""
    extend = f"To ask for more time: accelyard claim extend {claim['uuid'][:8]} --for 1h"
    if ends := claim["expires_at"]:
        if not claim["release_on_expiry"]:
            if _seconds_until(ends) <= 0:
                yield f"the claim ran out at {_local(ends)}. The program goes on. {extend}"
        elif _seconds_until(ends) <= WARN_BEFORE_S:
            yield f"the claim runs out at {_local(ends)}, and the program is then ended. {extend}"
    if ends := claim.get("idle_ends_at"):
        yield f"the cards are idle. Unless they are used, the program is ended at {_local(ends)}."
    if drain := claim["drain"]:
        limit = f" Leave by {_local(drain['by'])}." if drain["by"] else ""
        yield f"host {claim['host']} is draining ({drain['reason']}).{limit}"
    for card in claim["cards"]:
        if card["failure"]:
            yield f"card {card['address']} has failed: {card['failure']}."


def _seconds_until(time: str) -> float:
    from datetime import UTC, datetime

    return (datetime.fromisoformat(time) - datetime.now(UTC)).total_seconds()


def _local(time: str) -> str:
    from datetime import datetime

    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M %Z}"
