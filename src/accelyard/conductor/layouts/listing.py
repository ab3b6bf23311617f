"""Show cards' layouts: what each is, what is wanted of it, and what it can become."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection

from accelyard.conductor.layouts import cards
from accelyard.model.caller import Caller
from accelyard.model.hardware.layouts import Layout
from accelyard.model.inventory import labels
from accelyard.model.layouts import choices
from accelyard.model.layouts.choices import Choice
from accelyard.model.layouts.planning import LayoutSpec
from accelyard.model.layouts.records import LayoutRecord, LayoutState
from accelyard.model.times import utc
from accelyard.store import hosts, layouts

_FOR_ADMINS = "an admin can see why"


class LayoutQuery(Struct):
    host: str | None = None
    # Chooses hosts by their labels.
    selector: str | None = None
    # Any part of the model's name.
    model: str | None = None


class LayoutView(Struct, kw_only=True):
    """One card's layout."""

    # The card, as `host:address`. While it is split, its virtual functions may be the devices.
    device: str
    host: str
    address: str
    device_uuid: str | None
    model: str | None
    state: LayoutState
    # What it waits for, or why it is fenced.
    reason: str | None
    # What its driver last read, and the same in words.
    current: Layout
    current_name: str
    # What was last asked for. It is applied again whenever the card loses it.
    wanted: Layout | None
    wanted_name: str | None
    # The request that asks for `wanted`.
    spec: LayoutSpec | None
    on_demand: bool
    # The work that is changing it now.
    work_uuid: str | None
    # Why the last change failed.
    failure: str | None
    failed_at: datetime | None
    choices: list[Choice]
    # False if its MIG profiles are those known for its model. It lists its own only in MIG mode.
    choices_confirmed: bool


def show(conn: Connection, caller: Caller, name: str) -> LayoutView:
    return view_of(caller, cards.record_named(conn, name))


def page(
    conn: Connection, caller: Caller, query: LayoutQuery, after: int, limit: int
) -> list[tuple[int, LayoutView]]:
    host_ids = None
    if query.selector is not None:
        host_ids = set(hosts.selected(conn, labels.selector(query.selector)))
    if query.host is not None:
        named = {host.id} if (host := hosts.by_name(conn, query.host.strip())) else set()
        host_ids = named if host_ids is None else named & host_ids
    records = layouts.page(conn, after, limit, host_ids, query.model)
    return [(record.id, view_of(caller, record)) for record in records]


def view_of(caller: Caller, record: LayoutRecord) -> LayoutView:
    def private(text: str | None) -> str | None:
        return text if caller.is_admin else text and _FOR_ADMINS

    return LayoutView(
        device=record.name,
        host=record.host_name,
        address=record.address,
        device_uuid=record.device_uuid,
        model=record.model,
        state=record.state,
        reason=private(record.note or record.fence),
        current=record.card.current,
        current_name=str(record.card.current),
        wanted=record.wanted,
        wanted_name=str(record.wanted) if record.wanted else None,
        spec=LayoutSpec.of(record.wanted) if record.wanted else None,
        on_demand=record.on_demand,
        work_uuid=record.work_uuid,
        failure=private(record.failure),
        failed_at=utc(record.failed_at),
        choices=choices.of_card(record.card),
        choices_confirmed=record.card.mig_profiles_confirmed,
    )
