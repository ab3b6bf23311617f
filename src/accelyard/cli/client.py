"""Reach a running server, for the commands that are its clients."""

from pathlib import Path

from accelyard.client import finding
from accelyard.client.transport import Transport


class Client(Transport):
    def __init__(self, state_dir: Path | None, timeout: float = 120) -> None:
        super().__init__(finding.find(state_dir=state_dir), timeout)
