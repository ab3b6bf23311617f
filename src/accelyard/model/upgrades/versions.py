"""Which release each replica and agent runs."""

from datetime import datetime
from functools import cache
from importlib.metadata import version

from msgspec import Struct

# A replica says this often that it runs, and counts as running for this long afterwards.
SEEN_EVERY_S = 5
RUNNING_FOR_S = 30


@cache
def own_version() -> str:
    """Return the version that was installed when this program first asked."""
    return version("accelyard")


class Replica(Struct, frozen=True, kw_only=True):
    """One process of a server."""

    uuid: str
    host_name: str
    pid: int
    version: str
    # The newest schema that its release has.
    revision: str
    started_at: datetime
    seen_at: datetime

    @property
    def name(self) -> str:
        return f"{self.host_name}/{self.pid}"
