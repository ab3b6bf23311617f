"""The journal of lent cards and prepared claims. It alone decides who has a lent card.

A change is on disk before it counts, and one file has them all, so a claim gets all its cards or
none.
"""

import fcntl
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from accelyard.config.secret_files import make_private_folder, write_secret
from accelyard.model.errors import BadConfiguration
from accelyard.model.hardware import Handle
from accelyard.model.lending.protocol import CardOrder, PodClaim, device_name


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
    claim: PodClaim | None = None
    # Which of that claim's requests it meets.
    request: str = ""
    # The claim that had it last, until it has been cleaned.
    left: PodClaim | None = None
    closed: bool = False
    returned: bool = False

    @property
    def name(self) -> str:
        return device_name(self.order.handle_key)


class _Stored(Struct, frozen=True):
    cluster: str
    node: str
    entries: list[Entry]


class Ledger:
    def __init__(self, folder: Path, cluster: str, node: str) -> None:
        make_private_folder(folder)
        self._file, self._cluster, self._node = folder / "loans.json", cluster, node
        # Hold it to decide on what was read. It is notified at each change.
        self.changed = threading.Condition()
        self._only_agent = (folder / "agent.lock").open("ab")
        try:
            fcntl.flock(self._only_agent, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._entries = {entry.order.uuid: entry for entry in self._load()}
        except BlockingIOError:
            raise BadConfiguration(f"Another agent is lending the cards of {folder}.") from None
        except BadConfiguration:
            self._only_agent.close()
            raise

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
                entries.setdefault(uuid, Entry(order=order))
            return self._commit(entries)

    def amend(self, uuid: str, **changes: object) -> None:
        with self.changed:
            self.save([replace(self._entries[uuid], **changes)])

    def save(self, entries: Iterable[Entry]) -> None:
        """Replace entries that were read under the same hold of `changed`."""
        self._commit(self._entries | {entry.order.uuid: entry for entry in entries})

    def _commit(self, entries: dict[str, Entry]) -> bool:
        if entries == self._entries:
            return False
        if self._only_agent.closed:
            raise OSError("the agent is stopping")
        stored = _Stored(cluster=self._cluster, node=self._node, entries=list(entries.values()))
        write_secret(self._file, msgspec.json.encode(stored).decode())
        folder = os.open(self._file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        self._entries = entries
        self.changed.notify_all()
        return True

    def _load(self) -> list[Entry]:
        """A damaged file does not count as an empty one, since pods may have its cards."""
        try:
            stored = msgspec.json.decode(self._file.read_bytes(), type=_Stored)
        except FileNotFoundError:
            return []
        except (OSError, UnicodeError, msgspec.MsgspecError) as error:
            raise BadConfiguration(
                f"Cannot read the journal of loans, {self._file}: {error}. End the pods that have "
                "this host's cards, and then delete the file."
            ) from None
        has_loans = not all(entry.returned for entry in stored.entries)
        if has_loans and (stored.cluster, stored.node) != (self._cluster, self._node):
            raise BadConfiguration(
                f"This host has cards lent to {stored.cluster}, as the node {stored.node}. Recall "
                "them before you change [lending] cluster or node_name."
            )
        return stored.entries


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
