"""Create, read and delete accelerator requests, within the caller's project."""

from sqlalchemy import Connection

from accelyard.conductor.allocation.binding import note_release, require_service
from accelyard.conductor.allocation.release import release
from accelyard.model import names
from accelyard.model.allocation.arqs import Arq, ArqState
from accelyard.model.allocation.profiles import Profile, request_count
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, NotFound, quoted
from accelyard.model.events import Action
from accelyard.model.inventory.records import Presence
from accelyard.store import arqs, events, profiles
from accelyard.store.database import utcnow


def create(conn: Connection, caller: Caller, profile_name: str) -> list[Arq]:
    profile = profiles.by_name(conn, profile_name)
    if profile is None:
        raise NotFound(f"There is no device profile {quoted(profile_name)}.")
    arqs.add(conn, profile.id, new := _requests_for(profile, caller.project_id))
    return new


def _requests_for(profile: Profile, project_id: str) -> list[Arq]:
    now = utcnow()
    return [
        Arq(
            uuid=names.new_uuid(),
            state=ArqState.INITIAL,
            profile_name=profile.name,
            group_index=index,
            project_id=project_id,
            created_at=now,
        )
        for index, group in enumerate(profile.groups)
        for _ in range(request_count(group))
    ]


def get(conn: Connection, caller: Caller, uuid: str) -> Arq:
    arq = arqs.get(conn, uuid)
    if arq is None or not caller.sees(arq.project_id):
        raise NotFound(f"There is no accelerator request {uuid}.")
    return arq


def visible(conn: Connection, caller: Caller) -> list[Arq]:
    return arqs.every(conn) if caller.is_admin else arqs.of_project(conn, caller.project_id)


def of_instance(conn: Connection, caller: Caller, instance_uuid: str) -> list[Arq]:
    """Return an instance's ARQs, or raise Conflict if one failed or its card was replaced.

    Nova boots with whatever this returns, so an error is better than a wrong card or none.
    """
    requests = [arq for arq in arqs.of_instance(conn, instance_uuid) if caller.sees(arq.project_id)]
    for arq in requests:
        if arq.failure:  # Nova would take BindFailed for success, if the event came too early.
            raise Conflict(f"The bind of accelerator request {arq.uuid} failed: {arq.failure}")
        if arq.presence == Presence.REPLACED:
            raise Conflict(
                f"The card of accelerator request {arq.uuid} was replaced by another device. "
                "An admin can accept the new card with: accelyard device restore"
            )
    return requests


def delete(conn: Connection, caller: Caller, wanted: list[str]) -> list[str]:
    """Delete the ARQs that exist, and return the UUIDs of the others.

    An unknown UUID does not stop the rest from being deleted: Nova counts on that.
    """
    uuids = {text: names.as_uuid(text) for text in wanted}
    rows = _visible(caller, arqs.rows(conn, [uuid for uuid in uuids.values() if uuid]))
    if any(row.instance_uuid for row in rows):
        require_service(caller, "Deleting an instance's accelerator request")
    _delete(conn, caller, rows)
    deleted = {row.uuid for row in rows}
    return [text for text, uuid in uuids.items() if uuid not in deleted]


def delete_of_instance(conn: Connection, caller: Caller, instance_uuid: str) -> None:
    require_service(caller, "Deleting by instance")
    _delete(conn, caller, _visible(caller, arqs.rows_of_instance(conn, instance_uuid)))


def remove(conn: Connection, rows: list[arqs.ArqRow]) -> None:
    """Delete ARQs, and release their handles."""
    release(conn, [row.hold for row in rows if row.hold], utcnow())
    for row in rows:
        arqs.delete(conn, row)


def if_unchanged(conn: Connection, rows: list[arqs.ArqRow]) -> list[arqs.ArqRow]:
    """Return the same requests as they are now, or none if any of them has changed."""
    now = arqs.rows(conn, [row.uuid for row in rows])
    return now if _generations(now) == _generations(rows) else []


def remove_if_unchanged(conn: Connection, rows: list[arqs.ArqRow], why: str = "") -> bool:
    """Delete the requests, unless any has changed since it was read before Nova was asked.

    With a reason, each release is recorded as an event.
    """
    remove(conn, now := if_unchanged(conn, rows))
    for row in now:
        if why and row.hold:
            detail = f"of VM {row.instance_uuid}, {why}"
            events.record(conn, None, Action.ARQ_RELEASE, row.uuid, detail, row.project_id)
    return bool(now)


def _generations(rows: list[arqs.ArqRow]) -> list[tuple[int, int | None]]:
    """Return each request's generation and its hold's, which a guest's opening the card raises."""
    return [(row.generation, row.hold.generation if row.hold else None) for row in rows]


def _visible(caller: Caller, rows: list[arqs.ArqRow]) -> list[arqs.ArqRow]:
    return [row for row in rows if caller.sees(row.project_id)]


def _delete(conn: Connection, caller: Caller, rows: list[arqs.ArqRow]) -> None:
    remove(conn, rows)
    for row in rows:
        note_release(conn, caller, row)
