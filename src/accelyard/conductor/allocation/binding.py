"""Bind and unbind accelerator requests, as Nova asks."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.allocation import shared_slots, whole_sets
from accelyard.conductor.allocation.allocate import allocate, bitstream_for
from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.allocation.release import release
from accelyard.model.allocation.arqs import BINDABLE, ArqState, Binding
from accelyard.model.allocation.holds import HandleRequest, Holder, HolderKind
from accelyard.model.allocation.profiles import BitstreamRequest, amounts
from accelyard.model.caller import Caller
from accelyard.model.errors import Conflict, Forbidden, Invalid, NotFound, quoted
from accelyard.model.events import Action
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.work import Source
from accelyard.openstack.nova import bound_event
from accelyard.store import arqs, deployables, events, holders, hosts, leases, outbox
from accelyard.store.arqs import ArqRow
from accelyard.store.database import utcnow

# ARQ UUID -> where to bind it, or None to unbind it.
Patch = Mapping[str, Binding | None]


class NeedsImages(Exception):
    """The bind needs images that have not been looked up yet.

    That takes network calls, so the caller does it outside the transaction and then tries again.
    """

    def __init__(self, wanted: set[BitstreamRequest]) -> None:
        self.wanted = wanted


def require_service(caller: Caller, action: str) -> None:
    """Refuse a call that comes without a service token.

    Policy cannot change this rule, because only Nova knows whether a guest still has the card.
    """
    if not caller.via_service:
        raise Forbidden(f"{action} requires a service token (the header X-Service-Token).")


def apply_patch(
    conn: Connection,
    caller: Caller,
    patch: Patch,
    rules: BindRules,
    sources: Mapping[BitstreamRequest, Source],
) -> bool:
    """Bind and unbind ARQs, all or none. Return whether Placement must be updated.

    The hosts are locked first, so no report or other bind comes between.
    """
    require_service(caller, "Binding or unbinding")
    bindings = _bindings(patch)
    providers = {binding.provider_uuid for binding in bindings.values()}
    hosts.lock_by_provider(conn, providers)
    instances = _lock_instances(conn, bindings)
    arqs.read_ahead(conn, patch)
    deployables.read_ahead(conn, providers)
    _require_first_bind(conn, instances)
    rows = {row.uuid: row for row in arqs.rows(conn, patch) if caller.sees(row.project_id)}
    if unknown := [uuid for uuid in patch if uuid not in rows]:
        raise NotFound(f"There is no accelerator request {unknown[0]}.")
    now = utcnow()
    unbinding = [rows[uuid] for uuid in patch if uuid not in bindings]
    release(conn, [row.hold for row in unbinding if row.hold], now)
    for row in unbinding:
        arqs.move(conn, row, ArqState.UNBOUND, now)
        note_release(conn, caller, row)
    pairs = [(rows[uuid], binding) for uuid, binding in bindings.items()]
    return bool(pairs) and _bind(conn, caller, pairs, now, rules, sources)


def note_release(conn: Connection, caller: Caller, row: ArqRow) -> None:
    """Record the release event of an ARQ, if it had a handle."""
    if row.hold:
        detail = f"of VM {row.instance_uuid}"
        events.record(conn, caller, Action.ARQ_RELEASE, row.uuid, detail, row.project_id)


def record_failure(
    conn: Connection, caller: Caller, patch: Patch, reason: str, *, tell_nova: bool
) -> None:
    """Mark the ARQs as failed, after `apply_patch` has raised and been rolled back."""
    bindings, now = _bindings(patch), utcnow()
    # Nova thought that there was room, so Placement may be wrong.
    hosts.mark_changed(
        conn, *hosts.of_providers(conn, {b.provider_uuid for b in bindings.values()})
    )
    _require_first_bind(conn, _lock_instances(conn, bindings))
    rows = [
        row
        for row in arqs.rows(conn, bindings)
        if row.state in BINDABLE and caller.sees(row.project_id)
    ]
    pairs = [(row, bindings[row.uuid]) for row in rows]
    for row, binding in pairs:
        arqs.move(conn, row, ArqState.BIND_FAILED, now, _with_owner(conn, caller, row, binding))
        events.record(conn, caller, Action.ARQ_BIND_FAILED, row.uuid, reason, row.project_id)
    if pairs and tell_nova:
        _tell_nova(conn, pairs, now, bound=False)


def _bindings(patch: Patch) -> dict[str, Binding]:
    return {uuid: binding for uuid, binding in patch.items() if binding}


def _lock_instances(conn: Connection, bindings: Mapping[str, Binding]) -> list[str]:
    """Lock and return the instances, since another call may be binding one on another host."""
    instances = sorted({binding.instance_uuid for binding in bindings.values()})
    for instance_uuid in instances:
        leases.lock(conn, f"instance {instance_uuid}")
    return instances


def _require_first_bind(conn: Connection, instances: list[str]) -> None:
    """Refuse to bind for an instance that already has ARQs."""
    for instance_uuid in instances:
        if arqs.instance_has_any(conn, instance_uuid):
            raise Invalid(
                f"Instance {instance_uuid} already has accelerator requests: "
                "all of an instance's are bound in one call."
            )


def _bind(
    conn: Connection,
    caller: Caller,
    asked: list[tuple[ArqRow, Binding]],
    now: datetime,
    rules: BindRules,
    sources: Mapping[BitstreamRequest, Source],
) -> bool:
    """Bind the ARQs, with their hosts locked. Return whether Placement must be updated."""
    targets = deployables.by_provider(conn, {binding.provider_uuid for _, binding in asked})
    for row, binding in asked:
        _check_request(row, binding, targets.get(binding.provider_uuid))
    bitstreams = {
        row.uuid: bitstream
        for row, binding in asked
        if (bitstream := bitstream_for(row.profile_name, row.group, targets[binding.provider_uuid]))
    }
    if set(bitstreams.values()) - sources.keys():
        raise NeedsImages(set(bitstreams.values()))
    by_instance, of_sets = defaultdict(list), whole_sets.cards_for(conn, asked, targets)
    for row, binding in asked:
        request = HandleRequest(
            offer=of_sets.get(row.uuid) or targets[binding.provider_uuid],
            holder_uuid=row.uuid,
            profile_name=row.profile_name,
            group=row.group,
            source=sources[bitstreams[row.uuid]] if row.uuid in bitstreams else None,
        )
        by_instance[binding.instance_uuid].append((row, binding, request))
    publish = False
    for instance_requests in by_instance.values():
        publish |= _bind_instance(conn, caller, instance_requests, now, rules)
    return publish


def _bind_instance(
    conn: Connection,
    caller: Caller,
    asked: list[tuple[ArqRow, Binding, HandleRequest]],
    now: datetime,
    rules: BindRules,
) -> bool:
    """Bind the ARQs of one instance. Return whether Placement must be updated."""
    pairs = [(row, _with_owner(conn, caller, row, binding)) for row, binding, _ in asked]
    _, first_binding = pairs[0]
    names_project = all(binding.project_id for _, binding, _ in asked)
    holder = Holder(
        kind=HolderKind.ARQ,
        uuid=first_binding.instance_uuid,
        project_id=first_binding.project_id,
        user_id=caller.user_id,
        verify_owner=rules.verify_owner and caller.is_admin and not names_project,
    )
    requests = [request for _, _, request in asked]
    for _, binding, request in asked:
        shared_slots.require_reach(conn, binding.hostname, [request.offer])
    if rules.tell_nova or rules.verify_owner:
        offers = [request.offer for request in requests]
        shared_slots.require_nova_keeps_cards(conn, first_binding.hostname, offers)
    allocation = allocate(conn, holder, requests, rules, now)
    state = ArqState.BIND_STARTED if allocation.waiting else ArqState.BOUND
    for (row, binding), request, handle_id in zip(
        pairs, requests, allocation.handle_ids, strict=True
    ):
        arqs.move(conn, row, state, now, binding, handle_id)
        detail = f"{request.offer.device} to VM {holder.uuid}"
        events.record(conn, caller, Action.ARQ_BIND, row.uuid, detail, binding.project_id)
    if rules.tell_nova and not allocation.waiting:
        _tell_nova(conn, pairs, now, bound=True)
    return allocation.publish


def _check_request(row: ArqRow, binding: Binding, offer: DeployableStatus | None) -> None:
    """Refuse a bind that is the caller's own mistake. The ARQ keeps its state."""
    if row.state not in BINDABLE:
        raise Conflict(f"Accelerator request {row.uuid} is {row.state}: unbind it first.")
    if offer is None:
        raise NotFound(f"No deployable has the resource provider {binding.provider_uuid}.")
    if not (offer.is_shared or offer.is_on(binding.hostname)):
        raise Invalid(f"Deployable {offer.name} is not on host {quoted(binding.hostname)}.")
    asked = amounts(row.group)
    if offer.resource_class not in asked and offer.whole_set_class not in asked:
        raise Invalid(
            f"Deployable {offer.name} offers {offer.resource_class}, "
            f"but accelerator request {row.uuid} asks for {' and '.join(asked)}."
        )


def _with_owner(conn: Connection, caller: Caller, row: ArqRow, binding: Binding) -> Binding:
    """Return the binding with the instance's project filled in.

    Nova names no project, and acts with the token of whoever asked it. When an admin evacuates or
    unshelves an instance, its last hold is the best evidence of its owner.
    """
    if binding.project_id:
        return binding
    last = holders.last_project(conn, binding.instance_uuid) if caller.is_admin else None
    return replace(binding, project_id=last or row.project_id)


def _tell_nova(
    conn: Connection, pairs: list[tuple[ArqRow, Binding]], now: datetime, *, bound: bool
) -> None:
    nova_events = [
        bound_event(binding.instance_uuid, row.uuid, bound=bound) for row, binding in pairs
    ]
    outbox.add(conn, nova_events, now)
