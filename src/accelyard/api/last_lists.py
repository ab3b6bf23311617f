"""Answer a list of the whole fleet again, for as long as the database has the same rows."""

import time
from collections.abc import Callable, Hashable

# Rows that change and change back during one read have the same checksum before and after it.
KEPT_S = 30


class LastLists:
    """Keeps each list's last answer, which is given again only after a fresh checksum."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Hashable, bytes, float]] = {}

    def body(
        self,
        name: str,
        variant: Hashable,
        checksum: Callable[[], Hashable],
        encode: Callable[[], bytes],
    ) -> bytes:
        """Return what `encode` would. The variant is all that it depends on, besides the rows."""
        key, last = (variant, checksum()), self._last.get(name)
        if last and last[0] == key and time.monotonic() < last[2]:
            return last[1]
        body = encode()
        if (variant, checksum()) == key:  # Otherwise the rows changed while they were read.
            self._last[name] = key, body, time.monotonic() + KEPT_S
        return body
