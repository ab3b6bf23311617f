"""What a run records, as JSON lines. It is all that the checker sees. Times are Unix seconds."""

import threading
from collections import Counter
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

Action = Literal[
    "create",
    "bind",
    "unbind",
    "delete",
    # It makes a claim, a reservation or a loan, as the call's kind says.
    "claim",
    "extend",
    # It ends one. A recall only asks, and the loan ends when its cards are back.
    "release",
    "recall",
    "reshape",
    "quarantine",
    "restore",
    "read",
]
Kind = Literal["vm", "operator", "claim", "queue", "reservation", "reshape", "loan"]
SHARING: tuple[Kind, ...] = ("claim", "queue", "reservation", "reshape", "loan")
# States that stand for an answer without the holder: it does not exist, or is not that VM's.
GONE, ABSENT = "gone", "absent"


class Card(Struct, frozen=True):
    """A card as the runner built it. `name` is that of its resource provider."""

    name: str
    host: str
    address: str
    resource_class: str
    slots: int
    # If it can be reshaped: each handle that it can have -> the slots of the card that this takes.
    parts: dict[str, tuple[int, ...]] = {}

    @property
    def handle(self) -> str:
        return f"{self.host} {self.address}"


class Fleet(Struct, tag=True):
    cards: list[Card]
    # Project -> how many cards it may hold.
    quotas: dict[str, float] = {}


class HolderState(Struct, frozen=True, omit_defaults=True):
    """An accelerator request, a claim, a reservation or a loan, as an answer showed it.

    A handle is "host address", and for a MIG instance "host address/profile/start".
    """

    holder: str
    state: str
    handles: tuple[str, ...] = ()
    instance: str | None = None
    project: str | None = None

    @property
    def holding(self) -> bool:
        """Return whether its cards are its own to use."""
        return self.state in ("Bound", "active")

    @property
    def over(self) -> bool:
        return self.state in ("BindFailed", "released", "failed", "ended", "deleted", "lapsed")


class RecordedCall(Struct, tag=True, omit_defaults=True):
    action: Action
    start: float
    end: float
    # 0 if no answer came.
    status: int
    holders: tuple[str, ...] = ()
    # The names of the cards that it is about.
    cards: tuple[str, ...] = ()
    instance: str | None = None
    project: str | None = None
    # A claim's, a reservation's or a loan's, which is the same in each retry.
    key: str | None = None
    seen: tuple[HolderState, ...] = ()
    kind: Kind = "vm"
    # The layout that it asks for, the state in which it read a card, or the start of an error.
    note: str = ""

    @property
    def unknown(self) -> bool:
        """Return whether the call got no clear answer, and so may have taken effect, or may yet."""
        return self.status == 0 or self.status >= 500

    @property
    def acknowledged(self) -> bool:
        # A delete that misses some requests still deletes the others.
        return 200 <= self.status < 300 or (self.action, self.status) == ("delete", 404)

    @property
    def refused(self) -> bool:
        return not (self.unknown or self.acknowledged)


class Event(Struct, tag=True):
    """An external event that Nova accepted."""

    at: float
    request: str
    instance: str
    status: str


class Notice(Struct, tag=True):
    """One notice of a message that the webhook accepted. `about` is a holder, if it names one."""

    at: float
    message: str
    kind: str
    about: str | None


class Program(Struct, tag=True):
    """A program had a card open until `end`, and from `start` the service had to know of it.

    That is so if it was started under the claim `owner`, or once a read has named it.
    """

    card: str
    start: float
    end: float
    owner: str | None = None


class Pod(Struct, tag=True):
    """The DRA driver had a card prepared for a pod, all through this time."""

    handle: str
    loan: str
    start: float
    end: float


class Reshaped(Struct, tag=True):
    """These handles of a card were destroyed on its host, at some moment between the times."""

    card: str
    handles: list[str]
    start: float
    end: float


class Fault(Struct, tag=True):
    kind: str
    victim: str
    start: float
    end: float
    note: str = ""


class Device(Struct):
    state: str
    offered: bool
    slots: int
    traits: list[str]
    holders: list[str]


class Provider(Struct):
    parent: str
    # Class -> total and reserved.
    inventories: dict[str, tuple[int, int]]
    traits: list[str]
    # Consumer -> units.
    allocations: dict[str, int]


class Shape(Struct):
    """A card that can be reshaped: its layout and handles on its host, and the service's word."""

    layout: str
    handles: list[str]
    state: str
    # Its last change failed.
    failed: bool = False


class Snapshot(Struct, tag=True):
    """The state of the service and of Placement, read while no client was at work.

    Cards are keyed by name.
    """

    # When the last fault, or else the last change, ended.
    quiet_since: float
    start: float
    end: float
    unplugged: list[str]
    devices: dict[str, Device]
    providers: dict[str, Provider]
    requests: list[HolderState]
    claims: list[HolderState]
    # Claim or loan -> when it was made, for those that are still choosing their cards.
    placing: dict[str, float]
    reservations: list[HolderState] = []
    loans: list[HolderState] = []
    shapes: dict[str, Shape] = {}
    # The cards that a program has open.
    opened: list[str] = []
    # The cards that a reservation has booked, whether or not it can count on them.
    reserved: list[str] = []


class Probe(Struct, tag=True):
    """How many handles of each card could be bound, once every holder had let go."""

    bound: dict[str, int]


class Hold(Struct):
    """Its times are cut to whole seconds."""

    holder: str
    card: str
    project: str
    since: float
    until: float | None
    kind: str = "arq"
    fraction: float = 1


class Ledger(Struct, tag=True):
    """The service's own accounts, once every holder had let go."""

    holds: list[Hold]
    hours_by_project: dict[str, float]
    hours_by_host: dict[str, float]


Record = (
    Fleet
    | RecordedCall
    | Event
    | Notice
    | Program
    | Pod
    | Reshaped
    | Fault
    | Snapshot
    | Probe
    | Ledger
)


class Counts:
    """Counts calls. An operation is a call with a clear answer that is not a poll.

    A poll is a read that shows just what the last read of the same thing did.
    """

    def __init__(self) -> None:
        self.operations = 0
        # The operations of the kinds in SHARING, but for the writes that were refused.
        self.sharing = 0
        # By kind, and by "writes", "refused", "reads", "polls" or "unknown".
        self.calls: Counter[tuple[Kind, str]] = Counter()
        self._last_read: dict[object, object] = {}

    def add(self, call: RecordedCall) -> None:
        outcome = self._outcome(call)
        self.calls[call.kind, outcome] += 1
        self.operations += outcome in ("writes", "refused", "reads")
        self.sharing += call.kind in SHARING and outcome in ("writes", "reads")

    def _outcome(self, call: RecordedCall) -> str:
        if call.unknown:
            return "unknown"
        if call.action != "read":
            return "writes" if call.acknowledged else "refused"
        subject = tuple(what.holder for what in call.seen) or call.cards
        last, self._last_read[subject] = self._last_read.get(subject), (call.seen, call.note)
        return "polls" if last == (call.seen, call.note) else "reads"


class History:
    def __init__(self, path: Path) -> None:
        self.records: list[Record] = []
        self.counts = Counts()
        self._file = path.open("wb")
        self._lock = threading.Lock()

    def add(self, record: Record) -> None:
        with self._lock:
            self.records.append(record)
            if isinstance(record, RecordedCall):
                self.counts.add(record)
            self._file.write(msgspec.json.encode(record) + b"\n")

    def close(self) -> None:
        self._file.close()


def load(path: Path) -> list[Record]:
    records: list[Record] = msgspec.json.Decoder(Record).decode_lines(path.read_bytes())
    return records
