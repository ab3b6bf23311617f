"""What the lists of our own API have in common."""

from collections.abc import Sequence
from datetime import UTC, datetime

from starlette.responses import Response

from accelyard.api.call import Call, integer, json_response

DEFAULT_LIMIT = 200
MAX_LIMIT = 1000


def window(call: Call) -> tuple[int, int]:
    query = call.query("limit", "marker")
    limit = integer(query.get("limit", DEFAULT_LIMIT), "limit", 1, MAX_LIMIT)
    return integer(query.get("marker", 0), "marker"), limit


def page(call: Call, name: str, rows: Sequence[tuple[int, object]], limit: int) -> Response:
    """`rows` has one more than was asked for if there is a next page."""
    following = None
    if len(rows) > limit:
        # Behind a proxy, our API may be reachable only under the prefix that the client used.
        path = call.request.scope["path"]
        following = f"{call.base_url}{path}?limit={limit}&marker={rows[limit - 1][0]}"
    return json_response({name: [item for _, item in rows[:limit]], "next": following})


def utc(moment: datetime | None) -> datetime | None:
    return moment.replace(tzinfo=UTC, microsecond=0) if moment else None
