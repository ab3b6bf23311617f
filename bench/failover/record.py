"""What a run saw. All times are in seconds, on one clock."""

from msgspec import Struct


class Call(Struct):
    replica: int
    action: str
    start: float
    end: float
    # 0 if no answer came.
    status: int

    @property
    def unknown(self) -> bool:
        return self.status == 0 or self.status >= 500


class Holder(Struct):
    """An ARQ or a claim whose creation was acknowledged. One client makes all its calls."""

    uuid: str
    is_claim: bool
    # The call that bound or claimed it.
    taking: Call
    # What each read showed: its host and address, or None if it held nothing or was not there.
    reads: list[str | None] = []
    # When it was first seen to hold, and when its client began to give it back.
    held_from: float | None = None
    held_until: float | None = None
    # It was not there, at a call before any delete.
    vanished: bool = False


class Record(Struct):
    handles: int
    fault_at: float = 0
    # When the surviving server first committed a write of the runner's own.
    database_back_at: float = 0
    calls: list[Call] = []
    holders: list[Holder] = []
    # ARQ -> when Nova first heard that its bind was complete.
    events: dict[str, float] = {}
    # The rest is read after the clients have given everything back.
    still_there: list[str] = []
    bindable: int = 0
    withdrawn_hosts: list[str] = []
    restores: int = 0
