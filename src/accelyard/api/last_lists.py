"""Answer a list of the whole fleet again, and read only the parts of it that have changed."""

import time
from collections.abc import Callable, Hashable, Mapping
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

# Rows that change and change back during one read have the same checksum before and after it.
KEPT_S = 30


class Source(NamedTuple, Generic[T]):
    """A list that is in the order of its ids, and can be read in parts."""

    # Gives the ids and the checksum of each part, of some ids or with None of all.
    checksums: Callable[[range | None], Mapping[range, Hashable]]
    # Gives the records that have these ids.
    read: Callable[[range], Mapping[int, T]]


class _Part(NamedTuple):
    checksum: Hashable
    encoded: bytes
    kept_until: float


class LastLists:
    """Keeps the parts of each list's last answer. Each is given again only after a checksum."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Hashable, dict[range, _Part]]] = {}

    def parts(
        self, name: str, variant: Hashable, source: Source[T], encode: Callable[[list[T]], bytes]
    ) -> list[bytes] | None:
        """Return each part encoded, or None if rows changed while they were read.

        The variant is all that `encode` depends on, besides the records.
        """
        sums, now = source.checksums(None), time.monotonic()
        last_variant, last = self._last.get(name, (variant, {}))
        kept = {
            ids: part
            for ids, part in (last.items() if last_variant == variant else ())
            if part.checksum == sums.get(ids) and now < part.kept_until
        }
        for is_kept, neighbours in groupby(sums, kept.__contains__):
            if not is_kept:
                kept |= _read(source, {ids: sums[ids] for ids in neighbours}, encode)
        self._last[name] = variant, kept
        return [kept[ids].encoded for ids in sums] if len(kept) == len(sums) else None


def _read(
    source: Source[T], sums: Mapping[range, Hashable], encode: Callable[[list[T]], bytes]
) -> dict[range, _Part]:
    """Read neighbouring parts together, and return those that still have these checksums."""
    parts = list(sums)
    span = range(parts[0].start, parts[-1].stop)
    records, after = source.read(span), source.checksums(span)
    until = time.monotonic() + KEPT_S
    return {
        ids: _Part(checksum, encode([records[each] for each in ids if each in records]), until)
        for ids, checksum in sums.items()
        if after.get(ids) == checksum
    }
