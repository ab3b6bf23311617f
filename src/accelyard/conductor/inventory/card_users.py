"""Store which Unix users a host has found on its cards."""

from collections.abc import Mapping

from sqlalchemy import Connection

from accelyard.model.enforcement import CardUser
from accelyard.model.hardware.parts import PARTITION_HANDLE
from accelyard.model.protocol import Inventory
from accelyard.store.observations import HandleUse
from accelyard.store.use import card_users
from accelyard.store.use.card_users import Place


def store(conn: Connection, host_id: int, seen: Inventory, named: Mapping[str, HandleUse]) -> None:
    """Replace the host's users. `named` has its handles, under the agent's names for them."""
    device_ids = card_users.device_ids(conn, host_id) if seen.card_users else {}
    users: dict[tuple[Place, str], CardUser] = {}
    on_handles, cut = set(), set()
    for name, handle in named.items():
        if handle.type == PARTITION_HANDLE:
            cut.add(handle.address)
        for user in seen.card_users.get(name, ()):
            place = Place(device_ids[handle.address], None if handle.whole else handle.id)
            users[place, user.name] = user
            on_handles.add((handle.address, user.name))
    # These have a card open, and none of its partitions.
    for address in cut:
        for user in seen.card_users.get(address, ()):
            if (address, user.name) not in on_handles:
                users[Place(device_ids[address], None), user.name] = user
    card_users.replace_on(conn, host_id, users)
