"""What a host's row remembers of its last inventory, so that a report costs only what is new.

The stored digest has two halves. The first stands for the hardware: while a report matches it, the
devices need not be compared. The second stands for the whole inventory: while a report matches
that, the agent need not send it. Whatever sets the digest to None has both done again.
"""

import hashlib
import time

import msgspec

from accelyard.model.inventory.records import Host
from accelyard.model.protocol import Inventory
from accelyard.model.upgrades.versions import own_version
from accelyard.store.admin import revisions
from accelyard.store.hosts import DIGEST_HALF

# A first half that no hardware matches.
UNSETTLED = "-" * DIGEST_HALF
# The hardware's digest changes this often, so a change on the server's side that did not clear it,
# such as an older replica's, is found by the first inventory that comes after that.
TRUSTED_S = 300


def of_hardware(seen: Inventory) -> str:
    """Return the digest of all that a host's devices, links and layouts follow from."""
    parts = (seen.drivers, seen.occupants, seen.machine, seen.topology, time.time() // TRUSTED_S)
    return _of_release(msgspec.json.encode(parts, order="deterministic"))


def as_stored(hardware: str, digest: str) -> str:
    return hardware + _of_release(digest.encode())


def has_hardware(host: Host, hardware: str) -> bool:
    return (host.digest or "")[:DIGEST_HALF] == hardware


def has_any_hardware(host: Host) -> bool:
    return bool(host.digest) and not has_hardware(host, UNSETTLED)


def has_inventory(host: Host, digest: str) -> bool:
    return (host.digest or "")[DIGEST_HALF:] == _of_release(digest.encode())


def _of_release(content: bytes) -> str:
    """Each release has its own, so it asks once for the fields that an older one passed over."""
    release = f"{own_version()} {revisions.newest()} ".encode()
    return hashlib.sha256(release + content).hexdigest()[:DIGEST_HALF]
