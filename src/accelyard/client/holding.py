"""One claim from its client's side: wait for it, follow it, and give it back."""

from __future__ import annotations

import os
import time

from accelyard.model.errors import Conflict, Unavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from accelyard.client.transport import Transport

    Answer = dict[str, Any]

ENDED = ("released", "failed")
# The pauses between the first tries. After the first answer, the server is tried for ever.
FIRST_PAUSES_S = (0.5, 1.5, 2.5)
RETRY_S = 1.0
WAIT_S = 20.0
RELEASE_S = 5


class Holding:
    def __init__(
        self, transport: Transport, on_outage: Callable[[Unavailable], object] = lambda _: None
    ) -> None:
        """`on_outage` is called once each time that the server stops answering."""
        # The claim as the server last showed it. It is empty until the server has made it.
        self.claim: Answer = {}
        self._transport = transport
        self._on_outage = on_outage
        self._version: str | None = None
        self._is_away = False

    def acquire(
        self, body: Answer, on_wait: Callable[[Answer], object], timeout: float | None = None
    ) -> Answer:
        """Make the claim, and return it once it is active. The caller must release it anyhow."""
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        body = {**body, "key": body.get("key") or os.urandom(16).hex()}
        self.claim = self._create(body)
        # A repeated call finds its claim so if the server stopped halfway through the first.
        while self.claim["state"] == "placing" and time.monotonic() < deadline:
            if self.refresh()["state"] == "failed":
                self.claim = self._create(body)
        while self.claim["state"] != "active":
            if self.claim["state"] in ENDED:
                cause = self.claim["reason"] or "it was ended before it had its cards"
                raise Conflict(f"Claim {self.claim['uuid']} is {self.claim['state']}: {cause}")
            on_wait(self.claim)
            if (left := deadline - time.monotonic()) <= 0:
                why = f" {self.claim['queue']['why']}" if self.claim["queue"] else ""
                raise Conflict(f"The claim has had no cards in {timeout:g} s.{why}")
            self.refresh(min(WAIT_S, left))
        return self.claim

    def refresh(self, seconds: float = WAIT_S) -> Answer:
        """Wait so long for the claim to change, which also shows that its client is alive.

        In an outage it pauses, and returns the claim as it was.
        """
        path = f"/claims/{self.claim['uuid']}/wait"
        try:
            body = {"version": self._version, "wait_s": seconds}
            claim = self._transport.call("POST", path, body, timeout=seconds + 15)
        except Unavailable as error:
            if not self._is_away:
                self._on_outage(error)
            self._is_away = True
            time.sleep(min(RETRY_S, seconds))
        else:
            self._version, self._is_away = claim["version"], False
            if self.claim["state"] not in ENDED:  # Another thread may have released it meanwhile.
                self.claim = claim
        return self.claim

    def release(self) -> None:
        """Give the claim back, if it was made and has not ended. Raise Unavailable in an outage."""
        if self.claim and self.claim["state"] not in ENDED:
            path = f"/claims/{self.claim['uuid']}"
            self.claim = self._transport.call("DELETE", path, timeout=RELEASE_S)

    def _create(self, body: Answer) -> Answer:
        """The key makes a repeat safe, so a lost answer loses nothing."""
        for pause in FIRST_PAUSES_S:
            try:
                return dict(self._transport.call("POST", "/claims", body))
            except Unavailable:
                time.sleep(pause)
        return dict(self._transport.call("POST", "/claims", body))
