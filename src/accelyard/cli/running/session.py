"""Claim cards on this host, run a program on them, and give them back."""

from __future__ import annotations

import json
import os
import signal
import time

from accelyard.cli.running import child, messages, rocm
from accelyard.cli.running.child import Child
from accelyard.cli.running.messages import say
from accelyard.client import finding, processes
from accelyard.client.holding import ENDED, Holding
from accelyard.client.transport import Transport
from accelyard.model.errors import AccelyardError, Conflict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any, NoReturn

GRACE_S = 30
# A program that ends sooner than this costs the server no long poll.
FOLLOW_AFTER_S = 0.5
# Helpers often end just after the program that started them.
LINGER_S = 1
RETRY_S = 30
# Some warnings come with time, and not with a change of the claim.
LOOK_S = 5


class _Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def run(
    command: Sequence[str],
    body: dict[str, Any],
    *,
    state_dir: str | None = None,
    no_wait: bool = False,
    grace: int = GRACE_S,
    as_json: bool = False,
) -> NoReturn:
    """End this process as the command ends. `body` is what the API takes for a new claim."""
    if code := child.check(command[0]):
        child.end_as(code)
    program = Child(command)
    holding = Holding(
        Transport(finding.find(state_dir=state_dir)),
        lambda error: say(f"{error} Nothing is lost, and it is tried again."),
    )
    body = {
        **body,
        "queue": not no_wait,
        "attended": not no_wait,
        "program": processes.describe(os.getpid(), program.pid, here=True),
    }
    try:
        try:
            _start(program, holding, body, as_json=as_json)
        except (AccelyardError, _Interrupted):
            _release(holding)
            raise
    except _Interrupted as interrupted:
        child.end_as(-interrupted.number)
    _attend(program, holding, grace)
    if program.attend_for(LINGER_S):
        say(
            "the program has left processes behind, so its cards come back when those end, or "
            f"with: accelyard claim release {holding.claim['uuid'][:8]}"
        )
    else:
        _release(holding)
    assert program.code is not None
    child.end_as(program.code)


def _start(program: Child, holding: Holding, body: dict[str, Any], *, as_json: bool) -> None:
    """Wait for the cards, saying why whenever that changes, and start the program on them."""
    last: str | None = None

    def show_place(claim: dict[str, Any]) -> None:
        nonlocal last
        if (text := messages.waiting(claim)) and text != last:
            say(last := text)

    def interrupt(number: int, _frame: object) -> None:
        for each in caught:  # A second signal ends us at once, and the agent does the rest.
            signal.signal(each, signal.SIG_DFL)
        raise _Interrupted(number)

    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    caught = [number for number in endings if signal.getsignal(number) != signal.SIG_IGN]
    for number in caught:
        signal.signal(number, interrupt)
    claim = holding.acquire(body, show_place)
    if claim["env"] is None:
        raise Conflict(" ".join(("The program cannot be given its cards.", *claim["notes"])))
    if last:
        say(f"starting on {', '.join(card['address'] for card in claim['cards'])}.")
    for note in claim["notes"]:
        say(note)
    if as_json:
        os.write(2, f"{json.dumps(claim)}\n".encode())
    program.start(rocm.renumbered(claim["env"]))


def _attend(program: Child, holding: Holding, grace: int) -> None:
    """Return when the program has ended. If its claim ends first, end the program."""
    told: set[str] = set()

    def warn(warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in told:
                told.add(warning)
                say(f"warning: {warning}")

    follow_at: float | None = time.monotonic() + FOLLOW_AFTER_S
    while program.code is None:
        if (claim := holding.claim)["state"] in ENDED:
            cause = claim["reason"] or "it was released"
            say(f"the claim has ended: {cause.rstrip('.')}. The program has {grace} s to end.")
            program.signal_all(signal.SIGTERM, signal.SIGCONT)
            program.attend_for(grace)
            while program.attend_for(0) and program.code is None:
                program.signal_all(signal.SIGKILL)
                program.attend(1)
            program.signal_all(signal.SIGKILL)
            return
        warn(messages.warnings(claim))
        if follow_at and time.monotonic() >= follow_at:
            import threading

            threading.Thread(target=_follow, args=(holding,), daemon=True).start()
            follow_at = None
        program.attend(FOLLOW_AFTER_S if follow_at else LOOK_S)


def _follow(holding: Holding) -> None:
    """Keep the claim fresh, and wake the main thread after each answer."""
    last = None
    while holding.claim["state"] not in ENDED:
        try:
            holding.refresh()
        except AccelyardError as error:  # A token that has expired, say, ends nobody's work.
            if str(error) != last:
                say(f"warning: {error} The program goes on.")
            last = str(error)
            time.sleep(RETRY_S)
        os.kill(os.getpid(), signal.SIGCHLD)


def _release(holding: Holding) -> None:
    try:
        holding.release()
    except AccelyardError as error:
        say(f"{error} The cards come back when this host's agent can tell the server.")
