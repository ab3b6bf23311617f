"""Give handles to accelerator requests, and take them back."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.model.arqs import BINDABLE, ArqState, Binding
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Forbidden, Invalid, NotFound, quoted
from accelyard.model.profiles import amounts, needs_programming
from accelyard.model.records import Offer
from accelyard.openstack.nova import bound_event
from accelyard.store import arqs, history, holds, hosts, offers, outbox
from accelyard.store.arqs import ArqRow
from accelyard.store.database import utcnow

# ARQ UUID -> where to bind it, or None to unbind it.
Patch = Mapping[str, Binding | None]


class BindFailed(Conflict):
    """The request was sound, and the hardware cannot meet it."""

    code = "bind_failed"


def require_service(caller: Caller, action: str) -> None:
    """A fixed rule, outside policy: only Nova knows whether a guest still has the card."""
    if not caller.via_service:
        raise Forbidden(f"{action} requires a service token (the header X-Service-Token).")


def apply_patch(
    conn: Connection, caller: Caller, patch: Patch, *, tell_nova: bool, verify_owner: bool
) -> None:
    """All or nothing. The hosts are locked first, so no report or other bind comes between."""
    require_service(caller, "Binding or unbinding")
    bindings = _bindings(patch)
    if bindings:
        hosts.lock(conn, *offers.hosts_of(conn, {b.provider_uuid for b in bindings.values()}))
    for instance_uuid in {binding.instance_uuid for binding in bindings.values()}:
        if arqs.instance_has_any(conn, instance_uuid):
            raise Invalid(
                f"Instance {instance_uuid} already has accelerator requests: "
                "all of an instance's are bound in one call."
            )
    rows = {row.uuid: row for row in arqs.rows(conn, patch) if caller.sees(row.project_id)}
    now = utcnow()
    for uuid, binding in patch.items():
        if uuid not in rows:
            raise NotFound(f"There is no accelerator request {uuid}.")
        if binding is None:
            arqs.move(conn, rows[uuid], ArqState.UNBOUND, now)
            release(conn, rows[uuid], now)
    if bindings:
        pairs = [(rows[uuid], binding) for uuid, binding in bindings.items()]
        _bind(conn, caller, pairs, now, verify_owner=verify_owner and caller.is_admin)
        if tell_nova:
            _tell_nova(conn, pairs, now, bound=True)


def record_failure(
    conn: Connection, caller: Caller, patch: Patch, reason: str, *, tell_nova: bool
) -> None:
    """After `apply_patch` has raised BindFailed and been rolled back."""
    bindings, now = _bindings(patch), utcnow()
    # Nova thought that there was room, so Placement may be wrong.
    hosts.mark_changed(conn, *offers.hosts_of(conn, {b.provider_uuid for b in bindings.values()}))
    rows = [row for row in arqs.rows(conn, bindings) if row.state in BINDABLE]
    pairs = [(row, bindings[row.uuid]) for row in rows]
    for row, binding in pairs:
        arqs.move(conn, row, ArqState.BIND_FAILED, now, _with_owner(conn, caller, row, binding))
        history.record(conn, caller, "arq.bind_failed", row.uuid, reason)
    if pairs and tell_nova:
        _tell_nova(conn, pairs, now, bound=False)


def release(conn: Connection, row: ArqRow, now: datetime) -> None:
    """Needs nothing of the host, which may be dead."""
    if row.handle_id is not None:
        holds.end(conn, row.handle_id, now)
        if row.handle_missing and row.host_id:  # Placement counted it only for this holder.
            hosts.mark_changed(conn, row.host_id)


def _bindings(patch: Patch) -> dict[str, Binding]:
    return {uuid: binding for uuid, binding in patch.items() if binding}


def _bind(
    conn: Connection,
    caller: Caller,
    pairs: list[tuple[ArqRow, Binding]],
    now: datetime,
    *,
    verify_owner: bool,
) -> None:
    targets = offers.by_provider(conn, {binding.provider_uuid for _, binding in pairs})
    for row, binding in pairs:
        _check_request(row, binding, targets.get(binding.provider_uuid))
    free = offers.free_handles(conn, [offer.deployable_id for offer in targets.values()])
    for row, binding in pairs:
        offer = targets[binding.provider_uuid]
        handle = _take_handle(row, offer, free[offer.deployable_id])
        owned = _with_owner(conn, caller, row, binding)
        arqs.move(conn, row, ArqState.BOUND, now, owned, handle.id)
        holds.begin(
            conn,
            offer,
            handle,
            now,
            kind="arq",
            holder_uuid=row.uuid,
            instance_uuid=binding.instance_uuid,
            project_id=owned.project_id,
            user_id=caller.user_id,
            profile_name=row.profile_name,
            verify_owner=verify_owner and not binding.project_id,
        )


def _check_request(row: ArqRow, binding: Binding, offer: Offer | None) -> None:
    """The caller's own mistakes. They change nothing."""
    if row.state not in BINDABLE:
        raise Conflict(f"Accelerator request {row.uuid} is {row.state}: unbind it first.")
    if offer is None:
        raise NotFound(f"No deployable has the resource provider {binding.provider_uuid}.")
    if not offer.is_on(binding.hostname):
        raise Invalid(f"Deployable {offer.name} is not on host {quoted(binding.hostname)}.")
    if offer.resource_class not in (asked := amounts(row.group)):
        raise Invalid(
            f"Deployable {offer.name} offers {offer.resource_class}, "
            f"but accelerator request {row.uuid} asks for {' and '.join(asked)}."
        )


def _take_handle(row: ArqRow, offer: Offer, free: list[offers.FreeHandle]) -> offers.FreeHandle:
    if needs_programming(row.group):
        raise BindFailed(
            f"The device profile {row.profile_name} asks for a bitstream, "
            f"and the driver of {offer.name} cannot program one."
        )
    if withdrawal := offer.withdrawal:
        raise BindFailed(f"Deployable {offer.name} is not on offer: {withdrawal.reason}.")
    if not free:
        raise BindFailed(f"Deployable {offer.name} has no free attach handle.")
    return free.pop(0)


def _with_owner(conn: Connection, caller: Caller, row: ArqRow, binding: Binding) -> Binding:
    """Nova names no project, and acts with the token of whoever asked it.

    When an admin evacuates or unshelves a server, its last hold is the best witness of its owner.
    """
    if binding.project_id:
        return binding
    last = holds.last_project(conn, binding.instance_uuid) if caller.is_admin else None
    return replace(binding, project_id=last or row.project_id)


def _tell_nova(
    conn: Connection, pairs: list[tuple[ArqRow, Binding]], now: datetime, *, bound: bool
) -> None:
    events = [bound_event(binding.instance_uuid, row.uuid, bound=bound) for row, binding in pairs]
    outbox.add(conn, events, now)
