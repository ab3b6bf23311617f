"""Give handles to a holder of any kind. `release.py` takes them back."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, assert_never

from sqlalchemy import Connection

from accelyard.conductor.allocation.handle_selection import BindFailed, HandleSelection
from accelyard.conductor.allocation.pending_binds import BindRules
from accelyard.conductor.allocation.release import request_open_check, schedule_cleaning
from accelyard.model.allocation.holds import HandleRequest, Holder, HolderKind
from accelyard.model.allocation.profiles import BitstreamRequest, Group, amounts, bitstream_requests
from accelyard.model.hardware import HandleKind
from accelyard.model.hardware.cyborg_names import CYBORG_DRIVER
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.links import sets
from accelyard.model.work import WorkKind
from accelyard.store import deployables, holds, hosts, work


class Allocation(NamedTuple):
    # One for each request, in order.
    handle_ids: list[int]
    # The holder must wait for device work before it uses any of them.
    waiting: bool
    # The change must be published to Placement.
    publish: bool


def allocate(
    conn: Connection,
    holder: Holder,
    requests: Sequence[HandleRequest],
    rules: BindRules,
    now: datetime,
) -> Allocation:
    """Give the holder a handle for each request, and queue the work that they need first.

    The caller has locked the hosts, and read the deployables after that. If any request cannot be
    met, this raises BindFailed, which undoes the transaction.
    """
    targets = {request.offer.deployable_id: request.offer for request in requests}
    for request in requests:
        _check_usable(holder.kind, request, rules)
    device_ids = {offer.device_id for offer in targets.values()}
    deployables.count_handles_ahead(conn, device_ids)
    availability = work.handle_availability(conn, targets.values())
    handle_counts = deployables.count_handles(conn, device_ids)
    selections = {
        deployable_id: HandleSelection(offer, availability[deployable_id], holder.project_id)
        for deployable_id, offer in targets.items()
    }
    taken = [
        (request, selections[request.offer.deployable_id].take(request.group, request.source))
        for request in requests
    ]
    waiting = False
    for selection in selections.values():
        waiting |= selection.must_wait()
    for request, handle in taken:
        if rules.cyborg_agents and request.offer.driver == CYBORG_DRIVER and request.offer.cleaning:
            waiting = True  # It waits for its mediated device: see cyborg/agent_work.py.
            if not handle.dirty:
                schedule_cleaning(conn, request.offer, handle.id)
    if holder.kind is HolderKind.CLAIM and not waiting:
        waiting = _ask_to_open(
            conn, [(request.offer.host_id, handle.id) for request, handle in taken]
        )
    fractions = _fractions(requests, targets, handle_counts)
    for request, handle in taken:
        fraction = fractions[request.offer.deployable_id]
        holds.begin(conn, holder, request, handle, now, waiting=waiting, fraction=fraction)
    for selection in selections.values():
        _queue_programming(conn, holder, selection, now, rules.timeout)
    to_reserve = [
        offer.host_id
        for offer in targets.values()
        if (offer.waits_after_release and offer.total == 1) or offer.whole_set
    ]
    hosts.mark_changed(conn, *to_reserve)
    return Allocation(
        handle_ids=[handle.id for _, handle in taken], waiting=waiting, publish=bool(to_reserve)
    )


def bitstream_for(
    profile_name: str, group: Group, offer: DeployableStatus
) -> BitstreamRequest | None:
    """Return the image that a profile's group wants written to the deployable, if any."""
    wanted = bitstream_requests(group)
    # A group may also ask for other classes, which the image is not meant for.
    if not offer.programmable and offer.resource_class != "FPGA" and "FPGA" in amounts(group):
        return None
    if wanted and not offer.programmable:
        raise BindFailed(
            f"The device profile {profile_name} asks for a bitstream, "
            f"and the driver of {offer.name} cannot program one."
        )
    if len(wanted) > 1:
        raise BindFailed(
            f"A group of the profile {profile_name} names both a bitstream and a function."
        )
    return next(iter(wanted), None)


def _ask_to_open(conn: Connection, handles: list[tuple[int, int]]) -> bool:
    """Have the hosts that keep cards closed open these. Return whether any host does.

    Each handle is given as its host's id and its own. An agent asks who holds its cards before it
    answers a check.
    """
    on_hosts = hosts.with_ids(conn, {host_id for host_id, _ in handles})
    closing = {host.id for host in on_hosts if host.open_to is not None}
    for host_id, handle_id in handles:
        if host_id in closing:
            request_open_check(conn, host_id, handle_id)
    return bool(closing)


def _check_usable(kind: HolderKind, request: HandleRequest, rules: BindRules) -> None:
    """Refuse a deployable that this kind of holder cannot use.

    Some work only in a VM, and some only for a program on their host.
    """
    offer = request.offer
    match kind:
        case HolderKind.ARQ:
            size = len(offer.whole_set)
            if size and sets.whole_set_class(size) in amounts(request.group) and not offer.reserved:
                return
            # If either Nova or Placement is connected, the bind comes from Nova.
            has_nova = rules.tell_nova or rules.verify_owner
            # An ARQ has no way to describe a custom handle, whoever reads it.
            never = offer.reserved or offer.whole_set or offer.handle_kind == HandleKind.CUSTOM
            if offer.kept_from_nova and (has_nova or never):
                raise BindFailed(
                    f"Deployable {offer.name} is not on offer: {offer.kept_from_nova}."
                )
        case HolderKind.CLAIM | HolderKind.LOAN:
            if offer.host_driver_problem:
                raise BindFailed(f"No program can use {offer.device}: {offer.host_driver_problem}.")
        case _:
            assert_never(kind)


def _fractions(
    requests: Sequence[HandleRequest],
    targets: Mapping[int, DeployableStatus],
    sizes: Mapping[int, int],
) -> dict[int, float]:
    """Return, by deployable id, the part of its device that one hold counts for in usage."""
    taken = Counter(request.offer.deployable_id for request in requests)

    def fraction(offer: DeployableStatus) -> float:
        if offer.part:
            return offer.part.share
        return 1 / (taken[offer.deployable_id] if offer.whole else sizes[offer.device_id])

    return {deployable_id: fraction(offer) for deployable_id, offer in targets.items()}


def _queue_programming(
    conn: Connection, holder: Holder, selection: HandleSelection, now: datetime, timeout: timedelta
) -> None:
    if programming := selection.programming:
        if reason := hosts.get(conn, selection.offer.host_id).why_cannot_do(WorkKind.PROGRAM):
            raise BindFailed(f"Deployable {selection.offer.name} cannot be programmed: {reason}.")
        work.add(
            conn,
            WorkKind.PROGRAM,
            selection.offer,
            programming.handle_id,
            instance_uuid=holder.uuid,
            project_id=holder.project_id,
            source=programming.source,
            deadline=now + timeout,
        )
