"""Ask the kernel who is at the other end of a Unix socket."""

import grp
import os
import pwd
import socket
import struct
import threading
from contextlib import suppress
from typing import NamedTuple

from cachetools import TTLCache, cached

from accelyard.model.people.local_calls import MAX_GROUPS, UnixUser

# A change to a user's groups takes effect within this time.
ACCOUNTS_S = 10
# struct ucred of unix(7).
_CREDENTIALS = struct.Struct("iII")


class Peer(NamedTuple):
    """The process that connected, as it was then."""

    pid: int
    uid: int
    gid: int
    # None if the uid has no account, as in a container with ids of its own.
    user: UnixUser | None


def peer_of(connection: socket.socket) -> Peer:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, gid = _CREDENTIALS.unpack(packed)
    return Peer(pid=pid, uid=uid, gid=gid, user=_account(uid))


@cached(TTLCache(4096, ACCOUNTS_S), lock=threading.Lock())
def _account(uid: int) -> UnixUser | None:
    """Read an account and its groups from the host's user database, which may be a directory."""
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        return None
    groups = []
    for gid in os.getgrouplist(entry.pw_name, entry.pw_gid):
        with suppress(KeyError):
            groups.append((gid != entry.pw_gid, grp.getgrgid(gid).gr_name))
    names = tuple(name for _, name in sorted(groups) if name.isprintable())
    return UnixUser(name=entry.pw_name, groups=names[:MAX_GROUPS])
