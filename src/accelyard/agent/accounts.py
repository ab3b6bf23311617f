"""The host's Unix accounts: which ids are a person's, and which are the system's."""

import pwd
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from accelyard.drivers import sysfs

# The first and the last of some user ids.
UidRange = tuple[int, int]

_USUAL_UID_MIN = 1000
_MAX_UID = 2**32 - 2


class Accounts:
    """Reads each of the host's files once, so make a new one for each pass."""

    def __init__(self, root: Path, system_users: Sequence[str]) -> None:
        self._root = root
        self._system_users = system_users

    @cached_property
    def system(self) -> list[UidRange]:
        """The ids of root and of services: those below `UID_MIN`, and the configured users'."""
        configured = re.search(r"(?m)^\s*UID_MIN\s+([1-9][0-9]{0,8})\s*$", self._read("login.defs"))
        uids = (self._uid(name) for name in self._system_users)
        first_person = int(configured[1]) if configured else _USUAL_UID_MIN
        return [(0, first_person - 1), *((uid, uid) for uid in uids if uid is not None)]

    def is_system(self, uid: int) -> bool:
        return any(first <= uid <= last for first, last in self.system)

    def of_person(self, name: str) -> list[UidRange]:
        """Return a user's id, and those of their rootless containers. An unknown user has none."""
        if (uid := self._uid(name)) is None:
            return []
        return [(uid, uid), *(ids for owner, ids in self._subordinate if owner in (name, str(uid)))]

    def container_owner(self, uid: int) -> str | None:
        """Return the user in whose rootless containers this id is used, if there is one."""
        owners = (owner for owner, (first, last) in self._subordinate if first <= uid <= last)
        return next(owners, None)

    @cached_property
    def _subordinate(self) -> list[tuple[str, UidRange]]:
        lines = re.findall(r"(?m)^([^:\s#]+):([0-9]{1,9}):([1-9][0-9]{0,8})$", self._read("subuid"))
        return [(owner, (int(at), int(at) + int(count) - 1)) for owner, at, count in lines]

    def _uid(self, name: str) -> int | None:
        if self._root == Path("/"):
            try:
                return pwd.getpwnam(name).pw_uid
            except (KeyError, ValueError):
                return None
        accounts = dict(re.findall(r"(?m)^([^:\n]+):[^:\n]*:([0-9]{1,10}):", self._read("passwd")))
        return min(int(accounts[name]), _MAX_UID) if name in accounts else None

    def _read(self, name: str) -> str:
        return sysfs.read(self._root / "etc" / name) or ""
