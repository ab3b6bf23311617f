"""A receiver of notifications that records the notices that it accepts."""

import re
import time
from email.message import Message
from typing import Any

from chaos.history import History, Notice
from chaos.neighbours.service import Service

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Webhook(Service):
    def __init__(self, history: History) -> None:
        # Holders whose notices it accepts and drops, to show that the checker would notice.
        self.drops_notices_of: set[str] = set()
        self.heard: set[tuple[str, str | None]] = set()
        self._history = history
        super().__init__()

    def answer(self, method: str, path: str, headers: Message, body: Any) -> tuple[int, Any]:
        for notice in body["data"]["notices"]:
            named = _UUID.search(notice["text"])  # A notice for admins has no holder.
            about = notice["holder"]["id"] if notice["holder"] else named and named[0]
            if about not in self.drops_notices_of:
                self._history.add(Notice(time.time(), headers["webhook-id"], notice["kind"], about))
                self.heard.add((notice["kind"], about))
        return 204, None
