"""The tests' fake Placement as a service. The real one would take most of a round's CPU."""

import threading
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from chaos.neighbours.service import Service
from tests.support.fake_placement import FakePlacement


class PlacementStandIn(Service):
    def __init__(self) -> None:
        self._fake = FakePlacement()
        self._lock = threading.Lock()
        super().__init__()

    def answer(self, method: str, path: str, headers: Message, body: Any) -> tuple[int, Any]:
        url = urlsplit(path)
        with self._lock:
            status, answer = self._fake(method, url.path, dict(parse_qsl(url.query)), body)
        return status, answer
