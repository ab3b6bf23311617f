"""Each waiter's place in the last plan.

One start moves every waiter up, so the places are kept in a few documents and not in a row each.
They only inform, and the next pass puts them right.
"""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.queue_status import Place
from accelyard.store.rows import MANY
from accelyard.store.tables import queue_places

PARTS = 16
_ALL = sa.select(queue_places.c.part, queue_places.c.places)
_SOME = _ALL.where(queue_places.c.part.in_(MANY))
_UPDATE = queue_places.update().where(queue_places.c.part == sa.bindparam("number"))


def of(conn: Connection, claim_ids: Collection[int]) -> dict[int, Place]:
    """Return the places of these claims, and perhaps of others."""
    parts = sorted({claim_id % PARTS for claim_id in claim_ids})
    return _decode(conn.execute(_SOME, {"many": parts})) if parts else {}


def changes(conn: Connection, places: Mapping[int, Place]) -> dict[int, str]:
    """Return the documents that must be saved for these to be all the places."""
    parts: list[dict[int, Place]] = [{} for _ in range(PARTS)]
    for claim_id, place in places.items():
        parts[claim_id % PARTS][claim_id] = place
    stored = {row.part: row.places for row in conn.execute(_ALL)}
    texts = (msgspec.json.encode(part).decode() for part in parts)
    return {number: text for number, text in enumerate(texts) if text != stored.get(number, "{}")}


def save(conn: Connection, documents: Mapping[int, str]) -> None:
    for number, text in sorted(documents.items()):
        if not conn.execute(_UPDATE, {"number": number, "places": text}).rowcount:
            conn.execute(queue_places.insert(), {"part": number, "places": text})


def _decode(rows: sa.Result[*tuple[Any, ...]]) -> dict[int, Place]:
    places: dict[int, Place] = {}
    for _, text in rows:
        places |= msgspec.json.decode(text, type=dict[int, Place])
    return places
