"""A Nova that records the events that it accepts."""

import time
from email.message import Message
from typing import Any

from chaos.history import Event, History
from chaos.neighbours.service import Service


class Nova(Service):
    def __init__(self, history: History) -> None:
        # Requests whose events it accepts and drops, to show that the checker would notice.
        self.drops_events_of: set[str] = set()
        # Each replica calls under a path of its own, and only the lease holder sends events.
        self.last_caller: str | None = None
        self._history = history
        super().__init__()

    def note(self, path: str) -> None:
        self.last_caller = path.split("/")[1]

    def answer(self, method: str, path: str, headers: Message, body: Any) -> tuple[int, Any]:
        if method != "POST":  # It does not list its VMs.
            return 403, {}
        for event in body["events"]:
            if event["tag"] not in self.drops_events_of:
                told = event["tag"], event["server_uuid"], event["status"]
                self._history.add(Event(time.time(), *told))
        return 200, {"events": [{**event, "code": 200} for event in body["events"]]}
