"""Conventions that all of Cyborg's collections share."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

import msgspec
from starlette.responses import Response

from accelyard.api.last_lists import Source
from accelyard.api.request import ApiRequest, integer
from accelyard.model.errors import Invalid, quoted
from accelyard.model.inventory.records import ListQuery

T = TypeVar("T")

BATCH = 500
FILTER_ARGUMENTS = ("filters.field", "filters.value")
MAX_LISTED = 1024
# Cyborg accepts these and does nothing with them.
_IGNORED_FILTERS = (
    "marker",
    "parent_uuid",
    "root_uuid",
    "board",
    "availability",
    "interface_type",
    "instance_uuid",
)


def timestamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") + "+00:00" if moment else None


def links_and_times(
    request: ApiRequest, collection: str, uuid: str, created: datetime, updated: datetime | None
) -> dict[str, object]:
    """Return the three fields that end every object."""
    return {
        "links": [
            {"href": f"{request.base_url}/accelerator/v2/{collection}/{uuid}", "rel": "self"}
        ],
        "created_at": timestamp(created),
        "updated_at": timestamp(updated),
    }


def comma_list(text: str, what: str) -> list[str]:
    items = [item.strip() for item in text.split(",") if item.strip()]
    if len(items) > MAX_LISTED:
        raise Invalid(f"One call may name at most {MAX_LISTED} {what}.")
    return items


def list_query(
    request: ApiRequest, equal: Mapping[str, str], searchable: tuple[str, ...] = ()
) -> ListQuery:
    """Build a list's query from the pairs `filters.field=F&filters.value=V`.

    With any filter, the default order is the newest first.
    """
    fields, values = (request.http.query_params.getlist(name) for name in FILTER_ARGUMENTS)
    if len(fields) != len(values):
        raise Invalid("Each filters.field needs one filters.value.")
    filters = dict(zip(fields, values, strict=True))
    known = ("limit", "sort_key", "sort_dir", *searchable)
    for name in filters:
        if name not in (*known, *_IGNORED_FILTERS):
            raise Invalid(f"filters.field must be one of {', '.join(known)}, not {quoted(name)}.")
    direction = filters.get("sort_dir", "desc" if filters or equal else "asc")
    if direction not in ("asc", "desc"):
        raise Invalid(f"sort_dir must be asc or desc, not {quoted(direction)}.")
    return ListQuery(
        equal=(*equal.items(), *((name, filters[name]) for name in searchable if name in filters)),
        sort_key=filters.get("sort_key", "id"),
        descending=direction == "desc",
        limit=integer(filters["limit"], "limit") if "limit" in filters else None,
    )


def listed(
    request: ApiRequest,
    name: str,
    read: Callable[[], Sequence[T]],
    render: Callable[[ApiRequest, T], object],
    source: Source[T] | None = None,
) -> Awaitable[Response]:
    """Read and render a list, in the pool for lists of the whole fleet.

    It is encoded in batches, so that other threads get their turns. With a source of all that
    `read` reads, the answer to a call with no filter is kept for the next.
    """

    def encode(records: Sequence[T]) -> bytes:
        return msgspec.json.encode([render(request, record) for record in records])[1:-1]

    def answer() -> Response:
        parts = None
        if source and not request.http.query_params:
            variant = (request.base_url, request.version, request.caller.is_admin)
            parts = request.context.last_lists.parts(name, variant, source, encode)
        if parts is None:
            records = read()
            parts = [encode(records[at : at + BATCH]) for at in range(0, len(records), BATCH)]
        # The body is large, so it is copied only once.
        parts = list(filter(None, parts)) or [b""]
        parts[0] = b'{"%b":[%b' % (name.encode(), parts[0])
        parts[-1] += b"]}"
        return Response(b",".join(parts), media_type="application/json")

    return request.run_bulk(answer)
