"""Protect the pods that still have cards of a host whose agent has lost its `[lending]`.

Its loans can then be ended by force, and a pod may open its card at any time.
"""

import threading
from pathlib import Path

from msgspec.structs import replace

from accelyard.agent.discovery import Discovery
from accelyard.agent.lending import cdi, ledger, pods
from accelyard.agent.lending.ledger import Entry, Stored
from accelyard.drivers.tools import explain
from accelyard.model.errors import BadConfiguration


def protect_pods(discovery: Discovery, state_dir: Path) -> None:
    """Have each card that was lent count as in use, until its pods have gone."""
    file = ledger.journal_file(state_dir, discovery.context.host)
    if (stored := ledger.read(file)) and stored.entries:
        discovery.unseen_users = _FormerLoans(discovery.context.root, file, stored).users


class _FormerLoans:
    def __init__(self, root: Path, file: Path, stored: Stored) -> None:
        self._root, self._file, self._stored = root, file, stored
        self._lock = threading.Lock()

    def users(self) -> dict[str, str]:
        """A card is left out only once no pod can start with it, and the journal has let it go."""
        with self._lock:
            used, trouble = self._used(), "its loan has not ended"
            if len(used) < len(self._stored.entries):
                try:
                    used = self._let_go(used)
                except (OSError, BadConfiguration) as error:
                    trouble = f"its loan cannot be ended: {explain(error)}"[:200]
            return {
                name: f"the pod {pod[:180]} still runs, and was given it under a loan"
                if (pod := used.get(entry.order.uuid))
                else trouble
                for entry in self._stored.entries
                for name in _names(entry)
            }

    def _let_go(self, used: dict[str, str]) -> dict[str, str]:
        stored = self._stored
        if stored.cdi_dir:
            cdi.keep_only(Path(stored.cdi_dir), (e for e in stored.entries if e.order.uuid in used))
        used = self._used()  # A pod may have started just before that.
        stored = replace(
            stored,
            changes=stored.changes + 1,
            entries=[e for e in stored.entries if e.order.uuid in used],
            lapsed=stored.lapsed + [e for e in stored.entries if e.order.uuid not in used],
        )
        ledger.write(self._file, stored)
        self._stored = stored
        return used

    def _used(self) -> dict[str, str]:
        """Return a running pod for each order that has one. An IOMMU group is taken whole."""
        entries = [entry for entry in self._stored.entries if not entry.returned]
        used: dict[str, str] = {}
        for entry in entries:
            if pod := pods.one_running(self._root, entry.claim, entry.left):
                group = (e for e in entries if e is entry or e.home.keys() & entry.home.keys())
                used |= {member.order.uuid: pod for member in group}
        return used


def _names(entry: Entry) -> list[str]:
    """Return the names under which the card would be reported as open."""
    order, handle = entry.order, entry.offer and entry.offer.handle
    if handle and handle.partition_id:
        return [handle.partition_id, order.address]
    return [str((handle and handle.pci_address) or order.address)]
