"""The typed client."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from math import ceil
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from accelyard.client import finding, processes
from accelyard.client.holding import ENDED, RETRY_S, Holding
from accelyard.client.transport import Transport
from accelyard.model.allocation.claims import ClaimedCard, ClaimView
from accelyard.model.allocation.queue_status import QueueStatus
from accelyard.model.errors import AccelyardError, Unavailable

LOG = logging.getLogger("accelyard.client")
REFUSED_PAUSE_S = 30

Card = ClaimedCard


class Claim:
    """A claim as the server last showed it. Inside `Client.claim` it keeps itself up to date."""

    def __init__(self, latest: Callable[[], Mapping[str, Any]]) -> None:
        self._latest = latest

    def __repr__(self) -> str:
        return f"<Claim {self.uuid} {self.state} on {self.host}>"

    @property
    def uuid(self) -> str:
        return self._view.uuid

    @property
    def state(self) -> str:
        return self._view.state.value

    @property
    def reason(self) -> str | None:
        """Why it has failed or was ended."""
        return self._view.reason

    @property
    def host(self) -> str:
        """The host of its cards. It is empty until the claim has some."""
        return self._view.host or ""

    @property
    def cards(self) -> list[Card]:
        return self._view.cards

    @property
    def expires_at(self) -> datetime | None:
        return self._view.expires_at

    @property
    def env(self) -> dict[str, str]:
        """The variables that give a program on `host` these cards. Empty unless it is active."""
        variables = self._view.env or {}
        return {name: value for name, value in variables.items() if value is not None}

    @property
    def _view(self) -> ClaimView:
        return msgspec.convert(self._latest(), ClaimView)


class Client:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        state_dir: str | Path | None = None,
    ) -> None:
        """Find the server as the commands do. `url` and `token` replace their variables."""
        self._transport = Transport(finding.find(url, token, state_dir))

    @contextmanager
    def claim(
        self,
        profile: str | None = None,
        *,
        count: int | None = None,
        model: str | Sequence[str] = (),
        min_memory: str | None = None,
        vendor: str | None = None,
        mixed_models: bool = False,
        linked: bool = False,
        near_nic: bool = False,
        selector: str | None = None,
        host: str | None = None,
        here: bool = False,
        duration: str | timedelta | None = None,
        release_on_expiry: bool = False,
        project: str | None = None,
        wait: bool = True,
        timeout: float | None = None,
        on_wait: Callable[[QueueStatus], object] | None = None,
    ) -> Iterator[Claim]:
        """Hold cards for the `with` block, or until this process dies.

        It waits its turn, for at most `timeout` seconds, and calls `on_wait` whenever its place or
        its reason to wait changes. With `here`, the cards are on this machine. Raises Conflict if
        they cannot be had.
        """
        body = {
            "profile": profile,
            "count": count,
            "models": [model] if isinstance(model, str) else list(model),
            "min_memory": min_memory,
            "vendor": vendor,
            "mixed_models": mixed_models,
            "linked": linked,
            "near_nic": near_nic,
            "selector": selector,
            "host": host,
            "duration": None if duration is None else _as_text(duration),
            "release_on_expiry": release_on_expiry,
            "project_id": project,
            "queue": wait,
            "attended": wait,
            "program": processes.describe(owner := os.getpid(), here=here),
        }
        last = None

        def tell(claim: dict[str, Any]) -> None:
            nonlocal last
            if on_wait and claim["queue"] and claim["queue"] != last:
                on_wait(msgspec.convert(last := claim["queue"], QueueStatus))

        holding = Holding(self._transport, lambda error: LOG.warning("%s", error))
        left = threading.Event()
        try:
            holding.acquire(body, tell, timeout)
            _in_background(lambda: _follow(holding, left))
            yield Claim(lambda: holding.claim)
        finally:
            left.set()
            # A forked child that leaves the block must not take the cards from its parent.
            if os.getpid() == owner and not _release(holding):
                LOG.warning("Claim %s is released once the server answers.", holding.claim["uuid"])
                _in_background(lambda: _keep_releasing(holding))

    def claims(self, *, ended_too: bool = False) -> list[Claim]:
        return [_fixed(claim) for claim in self._transport.items("claims", all=ended_too)]

    def get_claim(self, uuid: str) -> Claim:
        return _fixed(self._transport.call("GET", _path(uuid)))

    def extend(self, uuid: str, duration: str | timedelta) -> Claim:
        """Let a claim run for `duration` from now."""
        body = {"duration": _as_text(duration)}
        return _fixed(self._transport.call("POST", f"{_path(uuid)}/extend", body))

    def release(self, uuid: str) -> Claim:
        return _fixed(self._transport.call("DELETE", _path(uuid)))


def _fixed(answer: Mapping[str, Any]) -> Claim:
    return Claim(lambda: answer)


def _path(uuid: str) -> str:
    return f"/claims/{quote(uuid, safe='')}"


def _as_text(duration: str | timedelta) -> str:
    return duration if isinstance(duration, str) else f"{ceil(duration.total_seconds())}s"


def _in_background(task: Callable[[], None]) -> None:
    threading.Thread(target=task, name="accelyard claim", daemon=True).start()


def _follow(holding: Holding, left: threading.Event) -> None:
    while not left.is_set() and holding.claim["state"] not in ENDED:
        try:
            holding.refresh()
        except AccelyardError as error:
            LOG.warning("%s", error)
            left.wait(REFUSED_PAUSE_S)
    if not left.is_set():
        claim = holding.claim
        LOG.warning("Claim %s has ended: %s", claim["uuid"], claim["reason"] or "it was released")


def _release(holding: Holding) -> bool:
    """Return False if it is worth trying again. No error may hide one of the block's own."""
    try:
        holding.release()
    except Unavailable:
        return False
    except AccelyardError as error:
        LOG.warning("Claim %s lasts until this process ends. %s", holding.claim["uuid"], error)
    return True


def _keep_releasing(holding: Holding) -> None:
    while not _release(holding):
        time.sleep(RETRY_S)
