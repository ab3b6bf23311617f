"""The journal of lent cards and prepared claims. It alone decides who has a lent card.

A change is on disk before it counts, and one file has them all, so a claim gets all its cards or
none. A copy among the kubelet's files stands in if the agent's state folder is lost or restored.
"""

import fcntl
import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from accelyard.config.lending import LendingSettings
from accelyard.config.secret_files import make_private_folder, write_secret
from accelyard.model.errors import BadConfiguration
from accelyard.model.hardware import Handle
from accelyard.model.lending.protocol import DRIVER, CardOrder, PodClaim, PodUse, device_name


class Binding(Struct, frozen=True):
    """Which kernel driver has a PCI function."""

    driver: str | None
    override: str | None


class Edits(Struct, frozen=True):
    """What a container needs to use a card, as CDI's `containerEdits`."""

    version: str
    of_card: dict[str, Any]
    # What the vendor's cards have in common, such as its libraries.
    common: dict[str, Any]


class Offer(Struct, frozen=True, kw_only=True):
    """A card as it was read under its host driver. That holds until it is bound again."""

    binding_id: str
    # The agent's driver that reported it.
    reporter: str
    handle: Handle
    attributes: dict[str, str | int | bool]
    memory_mib: int | None
    edits: Edits
    needs_cleaning: bool
    # Its deployable has no other handle.
    is_alone: bool


class Entry(Struct, frozen=True, kw_only=True):
    """One lending of one attach handle."""

    order: CardOrder
    # Where each function that may have been moved is to go back to, by address.
    home: dict[str, Binding] = field(default_factory=dict)
    offer: Offer | None = None
    # It may have been in the slice, so the cluster may have allocated it.
    exposed: bool = False
    # The journal had lost it, and the cluster has yet to say whether a claim has it.
    forgotten: bool = False
    claim: PodClaim | None = None
    prepared_at: float | None = None
    # Which of that claim's requests it meets.
    request: str = ""
    # The claim that had it last, until it has been cleaned.
    left: PodClaim | None = None
    # What the server has yet to hear of.
    uses: tuple[PodUse, ...] = ()
    closed: bool = False
    returned: bool = False

    @property
    def name(self) -> str:
        return device_name(self.order.handle_key)


class Stored(Struct, frozen=True):
    cluster: str
    node: str
    entries: list[Entry]
    # Of the journal and its copy, the one with more changes counts.
    changes: int = 0
    cdi_dir: str | None = None
    # An agent without `[lending]` has let these go, so only an order makes one a loan again.
    lapsed: list[Entry] = []


def journal_file(state_dir: Path, host: str) -> Path:
    return state_dir / f"lending-{host.lower()}" / "loans.json"


def read(file: Path) -> Stored | None:
    """A damaged file does not count as an empty one, since pods may have its cards."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=Stored)
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError, msgspec.MsgspecError) as error:
        raise BadConfiguration(
            f"Cannot read the journal of loans, {file}: {error}. Delete the file. With [lending], "
            "the agent then learns again which pods have its cards."
        ) from None


def write(file: Path, stored: Stored) -> None:
    write_secret(file, msgspec.json.encode(stored).decode())
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class Ledger:
    def __init__(self, file: Path, settings: LendingSettings) -> None:
        make_private_folder(folder := file.parent)
        self._file, self._settings = file, settings
        self._copy = settings.kubelet_dir / "plugins" / DRIVER / file.name
        self._entries: dict[str, Entry] = {}
        self._lapsed: dict[str, Entry] = {}
        self._changes = 0
        # The server may have orders that pods have acted on, and that are not among the entries.
        self._awaits_orders = True
        # Hold it to decide on what was read. It is notified at each change.
        self.changed = threading.Condition()
        self._only_agent = (folder / "agent.lock").open("ab")
        try:
            fcntl.flock(self._only_agent, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._load()
        except BlockingIOError:
            raise BadConfiguration(f"Another agent is lending the cards of {folder}.") from None
        except BadConfiguration:
            self._only_agent.close()
            raise

    @property
    def is_complete(self) -> bool:
        """Whether it knows of every claim that has a card."""
        return not (self._awaits_orders or any(entry.forgotten for entry in self.entries()))

    def close(self) -> None:
        with self.changed:
            self._only_agent.close()

    def entries(self) -> list[Entry]:
        """Return them all, the oldest first."""
        return list(self._entries.values())

    def get(self, uuid: str) -> Entry | None:
        return self._entries.get(uuid)

    def open_loan(self, name: str) -> Entry | None:
        """Return the loan under which a claim may have the device of that name."""
        return next((e for e in self.entries() if e.name == name and not e.closed), None)

    def prepared_for(self, claim_uid: str) -> list[Entry]:
        return [entry for entry in self.entries() if entry.claim and entry.claim.uid == claim_uid]

    def follow(self, orders: Sequence[CardOrder]) -> bool:
        """Take in all of the server's orders, and return whether any is new or has changed."""
        with self.changed:
            wanted = {order.uuid: order for order in orders}
            entries = {}
            for uuid, entry in self._entries.items():
                if uuid in wanted or not entry.returned:
                    entries[uuid] = replace(entry, order=_amended(entry.order, wanted.get(uuid)))
            for uuid, order in wanted.items():
                if lapsed := self._lapsed.get(uuid):
                    entries[uuid] = replace(lapsed, order=_amended(lapsed.order, order))
                lost = order.acknowledged
                entries.setdefault(uuid, Entry(order=order, exposed=lost, forgotten=lost))
            is_news = self._awaits_orders or entries != self._entries
            if self._lapsed or entries != self._entries:
                self._commit(entries, {})
            self._awaits_orders = False
            self.changed.notify_all()
            return is_news

    def amend(self, uuid: str, **changes: object) -> None:
        with self.changed:
            self.save([replace(self._entries[uuid], **changes)])

    def save(self, entries: Iterable[Entry]) -> None:
        """Replace entries that were read under the same hold of `changed`."""
        changed = self._entries | {entry.order.uuid: entry for entry in entries}
        if changed != self._entries:
            self._commit(changed, self._lapsed)

    def _commit(self, entries: dict[str, Entry], lapsed: dict[str, Entry]) -> None:
        if self._only_agent.closed:
            raise OSError("the agent is stopping")
        stored = Stored(
            cluster=self._settings.cluster,
            node=self._settings.node,
            entries=list(entries.values()),
            changes=self._changes + 1,
            cdi_dir=str(self._settings.cdi_dir),
            lapsed=list(lapsed.values()),
        )
        write(self._file, stored)
        # Where the copy cannot be written no socket can be made, and a recall must still go on.
        with suppress(OSError, BadConfiguration):
            self._copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write(self._copy, stored)
        self._entries, self._lapsed, self._changes = entries, lapsed, stored.changes
        self.changed.notify_all()

    def _load(self) -> None:
        own, copy = read(self._file), read(self._copy)
        if not (
            stored := max(filter(None, (own, copy)), key=lambda each: each.changes, default=None)
        ):
            return
        has_loans = not all(entry.returned for entry in stored.entries)
        settings = self._settings
        has_moved = (stored.cluster, stored.node) != (settings.cluster, settings.node)
        if has_loans and has_moved:
            raise BadConfiguration(
                f"This host has cards lent to {stored.cluster}, as the node {stored.node}. Recall "
                "them before you change [lending] cluster or node_name."
            )
        self._changes, self._awaits_orders = stored.changes, bool(stored.lapsed)
        self._entries = _by_uuid(stored.entries)
        self._lapsed = {} if has_moved else _by_uuid(stored.lapsed)
        if own != copy:
            with self.changed:
                self._commit(self._entries, self._lapsed)


def _by_uuid(entries: list[Entry]) -> dict[str, Entry]:
    return {entry.order.uuid: entry for entry in entries}


def _amended(old: CardOrder, new: CardOrder | None) -> CardOrder:
    """Return a card's order as it now stands. It cannot change its card, nor undo a recall."""
    if new is None:  # The server's database may have been restored.
        return replace(old, recall=True, evict=False)
    return replace(
        new,
        address=old.address,
        handle_key=old.handle_key,
        handle_uuid=old.handle_uuid,
        recall=old.recall or new.recall,
    )
