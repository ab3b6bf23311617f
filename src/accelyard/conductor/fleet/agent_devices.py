"""Read the agents' devices, each with its state and its holders, and their hosts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import convert
from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.fleet.holdings import holdings_of, visible_holders
from accelyard.model.caller import Caller
from accelyard.model.device_view import (
    DeviceDetailView,
    HostFacts,
    HostTrouble,
    PartitionView,
    Place,
    share_of,
)
from accelyard.model.hardware import is_trait_key
from accelyard.model.hardware.shared import ENDPOINT
from accelyard.model.hardware.vendors import vendor_name
from accelyard.model.inventory.conditions import condition, reason_for, troubles
from accelyard.model.inventory.device_state import DeviceState, Platform, availability_of
from accelyard.model.inventory.handle_availability import HandleAvailability, work_of
from accelyard.model.inventory.records import (
    Attribute,
    DeployableStatus,
    DeviceDetails,
    HoldSummary,
    Host,
    Presence,
    Unavailability,
)
from accelyard.model.names import OWNER_TRAIT
from accelyard.model.readings import FRESH_FOR, Readings
from accelyard.store import (
    conditions,
    deployables,
    devices,
    duplicates,
    holders,
    hosts,
    shared_devices,
    work,
)
from accelyard.store.database import utcnow


def traits_of(attributes: Iterable[Attribute]) -> set[str]:
    """Return the traits among these attributes.

    Only their values count, so the order in which a driver lists them does not matter.
    """
    return {OWNER_TRAIT, *(value for key, value in attributes if is_trait_key(key))}


def devices_by_id(
    conn: Connection, caller: Caller, device_ids: list[int]
) -> dict[int, DeviceDetailView]:
    """Return those of these devices that are an agent's."""
    by_device: dict[int, list[DeployableStatus]] = defaultdict(list)
    for offer in deployables.of_devices(conn, device_ids):
        by_device[offer.device_id].append(offer)
    ids = [offer.deployable_id for group in by_device.values() for offer in group]
    attributes = devices.attributes_of(conn, ids)
    details = devices.details_of(conn, list(by_device))
    availability = work.handle_availability(
        conn, [offer for group in by_device.values() for offer in group]
    )
    shared = [group[0].device_uuid for group in by_device.values() if group[0].in_cluster]
    duplicate_uuids = duplicates.named_by(conn, shared) if shared else {}
    counted_in_clusters = duplicates.counted_in_clusters(conn, shared) if shared else set()
    any_shared = any(group[0].is_shared for group in by_device.values())
    reach = shared_devices.reach(conn) if any_shared else {}
    fresh_since = utcnow() - FRESH_FOR
    by_deployable: dict[int, list[HoldSummary]] = defaultdict(list)
    for holder in holders.on_deployables(conn, ids):
        by_deployable[holder.deployable_id].append(holder)
    troubled = {
        key: troubles(_current(group), availability, details[key].fault_warning)
        for key, group in by_device.items()
        if key in details
    }
    since = conditions.since(conn, [key for key, reasons in troubled.items() if reasons])

    def partition_view(listed: object, current: list[DeployableStatus]) -> PartitionView:
        plain = convert(listed, PartitionView)
        for offer in current:
            if (part := offer.part) and part.listed_as == plain.id:
                holds = by_deployable[offer.deployable_id]
                state, reason = _state([offer], availability, held=len(holds), slots=1)
                is_plain = state in (DeviceState.AVAILABLE, DeviceState.ALLOCATED)
                return replace(
                    plain,
                    model=part.model,
                    start=part.start,
                    share=part.share,
                    state=state,
                    reason=None if is_plain else reason_for(caller, state, reason),
                    holder=next((holder.uuid for holder in visible_holders(caller, holds)), None),
                )
        return plain

    def view(group: list[DeployableStatus], card: DeviceDetails) -> DeviceDetailView:
        current = _current(group)
        # A card that has been cut or joined still has the deployables of its former shape.
        first = current[0] if any(offer.part for offer in group) else group[0]
        shares = {offer.deployable_id: offer.part.share for offer in group if offer.part}
        holds = [holder for offer in group for holder in by_deployable[offer.deployable_id]]
        slots = sum(offer.total for offer in current)
        held = sum(_slots_held(offer, by_deployable[offer.deployable_id]) for offer in group)
        state, reason = _state(current, availability, held=held, slots=slots)
        readings = None
        if card.readings and card.readings_at and card.readings_at > fresh_since:
            readings = Readings(**card.readings)
        # A card that nobody holds here, and that a cluster or Nova has too, is theirs to count.
        counted_elsewhere = first.device_uuid in counted_in_clusters or first.has_nova_provider
        endpoint = dict(attributes[first.deployable_id]).get(ENDPOINT)
        unfinished = work_of(availability[offer.deployable_id] for offer in group)
        holdings = holdings_of(holds, held=held, slots=slots, shares=shares)
        return DeviceDetailView(
            uuid=first.device_uuid,
            place=_place(first.host_name, first.host_id),
            local_id=first.address,
            vendor=vendor_name(first.vendor) or "unknown",
            model=first.model_name or first.model,
            state=state,
            reason=reason_for(caller, state, reason),
            availability=availability_of(state, held),
            slots=slots,
            held=held,
            share=min(sum(holding.fraction or 0 for holding in holdings), 1)
            if shares
            else share_of(held, slots),
            numa_node=card.numa_node,
            readings=readings,
            utilization=readings.utilization_percent if readings else None,
            measured=readings,
            holdings=holdings,
            conditions=tuple(
                condition(kind, why, since[card.id].get(kind)).shown_to(caller)
                for kind, why in troubled[card.id].items()
            ),
            counted=held > 0 or not counted_elsewhere,
            reported_vendor=first.vendor,
            reported_model=first.model,
            model_name=card.model_name,
            type=card.type,
            serial=card.board_serial or card.serial,
            pcie_serial=card.serial if card.board_serial else None,
            card_uuid=card.card_uuid,
            part_number=card.part_number,
            driver_version=card.driver_version,
            firmware_version=card.firmware_version,
            agent_version=card.agent_version,
            memory_mib=card.memory_mib,
            healthy=False if first.fault else card.healthy,
            health_reason=first.fault or card.health_reason,
            iommu_group=card.iommu_group,
            kernel_driver=card.kernel_driver,
            slot_limit=slots,
            allocated_memory_mib=_memory_held(group, by_deployable) if first.part else None,
            traits=sorted(
                traits_of(pair for offer in current for pair in attributes[offer.deployable_id])
            ),
            partitions=[partition_view(listed, current) for listed in card.partitions or ()],
            warnings=card.warnings or [],
            holders=visible_holders(caller, holds),
            work=[attempt.shown_to(caller) for attempt in unfinished],
            duplicates=duplicate_uuids.get(first.device_uuid, []),
            endpoint=endpoint if first.is_shared else None,
            reached_from=reach.get(card.id),
            offer=first,
        )

    return {key: view(group, details[key]) for key, group in by_device.items() if key in details}


def _memory_held(group: list[DeployableStatus], holds: Mapping[int, list[HoldSummary]]) -> int:
    parts = (offer.part for offer in group if holds.get(offer.deployable_id))
    return sum(part.memory_mib or 0 for part in parts if part)


def _slots_held(offer: DeployableStatus, holds: list[HoldSummary]) -> int:
    return min(len(holds), 1) if offer.whole else len(holds)


def _state(
    current: list[DeployableStatus],
    availability: Mapping[int, HandleAvailability],
    *,
    held: int,
    slots: int,
) -> tuple[DeviceState, str | None]:
    """Return the state of the device that has these deployables, and the reason for it."""
    if unavailability := _why_unusable(current, availability):
        state = unavailability.state
        # A card that is present can be in conflict only with a cluster that offers it too.
        if held and state is DeviceState.CONFLICT and current[0].presence == Presence.PRESENT:
            return DeviceState.ALLOCATED, None  # The cluster runs in its holder.
        return state, unavailability.reason
    kept = next(filter(None, (offer.kept_from_nova for offer in current if offer.root_name)), None)
    return DeviceState.ALLOCATED if held >= slots else DeviceState.AVAILABLE, kept


def _current(group: list[DeployableStatus]) -> list[DeployableStatus]:
    """Return the deployables that are not missing, or all of them if all are."""
    return [offer for offer in group if not offer.missing_since] or group


def _why_unusable(
    current: list[DeployableStatus], availability: Mapping[int, HandleAvailability]
) -> Unavailability | None:
    """Return why a device can take no new holder, unless it is only that it is full.

    A failed cleaning shows even while the card's other handles are usable, because it needs a
    person.
    """
    if unavailability := next(filter(None, (offer.unavailability for offer in current)), None):
        return unavailability
    reasons = []
    for offer in current:
        state = availability[offer.deployable_id]
        for blocking_error in filter(None, map(state.blocking_error, state.handles)):
            if blocking_error.state is DeviceState.ERROR:
                return blocking_error
        if not all(handle.held or handle.missing for handle in state.handles):
            reasons.append(state.why_none_ready(offer))
    return reasons[0] if reasons and all(reasons) else None


def agent_hosts(conn: Connection) -> list[Host]:
    return [host for host in hosts.page(conn) if not host.is_shared]


def host_facts(host: Host) -> HostFacts:
    """Return the facts of a host that has an agent."""
    trouble = reason = since = None
    if host.revoked_at:
        trouble, reason = HostTrouble.REVOKED, "Its credential was revoked."
        since = host.last_seen_at
    elif host.silent_since:
        trouble, reason = HostTrouble.SILENT, "Its agent has gone silent."
        since = host.last_seen_at or host.silent_since
    elif host.quarantine:
        trouble, reason = HostTrouble.QUARANTINED, host.quarantine
    elif host.problems:
        trouble, reason = HostTrouble.PROBLEM, host.problems[0]
    elif host.drain_reason:
        trouble, reason = HostTrouble.DRAINING, host.drain_reason
    return HostFacts(
        place=_place(host.name, host.id),
        trouble=trouble,
        reason=reason,
        since=since,
        enrolment=host.enrolment,
        agent_version=host.agent_version,
        work_kinds=host.supported_work,
        compute_node=host.root_name,
        last_report=host.last_seen_at,
        silent_since=host.silent_since,
        quarantine=host.quarantine,
        drain=host.drain,
        labels=dict(sorted((host.labels or {}).items())),
        problems=list(host.problems),
    )


def _place(name: str, host_id: int) -> Place:
    return Place(name=name, platform=Platform.AGENT, id=host_id)
