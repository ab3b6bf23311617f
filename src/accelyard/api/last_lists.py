"""Answer a list of the whole fleet again, for as long as the database has the same rows."""

from collections.abc import Callable, Hashable


class LastLists:
    """Keeps each list's last answer, which is given again only after a fresh checksum."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Hashable, bytes]] = {}

    def body(
        self,
        name: str,
        variant: Hashable,
        checksum: Callable[[], Hashable],
        encode: Callable[[], bytes],
    ) -> bytes:
        """Return what `encode` would. The variant is all that it depends on, besides the rows."""
        key, last = (variant, checksum()), self._last.get(name)
        if last and last[0] == key:
            return last[1]
        body = encode()
        if (variant, checksum()) == key:  # Otherwise the rows changed while they were read.
            self._last[name] = key, body
        return body
