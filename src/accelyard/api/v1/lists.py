"""What the lists of our own API have in common."""

from collections.abc import Sequence
from urllib.parse import urlencode

from msgspec import Struct
from starlette.responses import Response

from accelyard.api.call import Call, integer, json_response

DEFAULT_LIMIT = 200
MAX_LIMIT = 1000


class Scope(Struct):
    # Those that have ended too.
    all: bool = False


def window(call: Call, filters: type[Struct] = Struct) -> tuple[int, int]:
    call.paged = True
    query = call.query("limit", "marker", *filters.__struct_fields__)
    limit = integer(query.get("limit", DEFAULT_LIMIT), "limit", 1, MAX_LIMIT)
    return integer(query.get("marker", 0), "marker"), limit


def page(
    call: Call, name: str, rows: Sequence[tuple[int, object]], limit: int, **more: object
) -> Response:
    """`rows` has one more than was asked for if there is a next page."""
    following = None
    if len(rows) > limit:
        query = {**call.request.query_params, "limit": limit, "marker": rows[limit - 1][0]}
        # Behind a proxy, our API may be reachable only under the prefix that the client used.
        following = f"{call.base_url}{call.request.scope['path']}?{urlencode(query)}"
    return json_response({name: [item for _, item in rows[:limit]], "next": following, **more})
