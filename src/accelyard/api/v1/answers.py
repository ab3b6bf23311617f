"""Turn the read model's views into the answers of our own API."""

from msgspec import UNSET
from msgspec.structs import replace

from accelyard.api.v1 import schemas
from accelyard.model.device_view import DeviceDetailView, HolderView, HostFacts, PoolView
from accelyard.model.times import utc
from accelyard.model.work import Work, WorkState


def device(view: DeviceDetailView) -> schemas.Device:
    """Return the answer for a device. What nobody measures is null, not zero."""
    answer = schemas.Device(
        uuid=view.uuid,
        platform=view.place.platform,
        cluster=view.place.cluster,
        host=view.place.name,
        local_id=view.local_id,
        type=view.type,
        vendor=view.reported_vendor,
        model=view.reported_model,
        model_name=view.model_name,
        serial=view.serial,
        pcie_serial=view.pcie_serial,
        card_uuid=view.card_uuid,
        part_number=view.part_number,
        driver_version=view.driver_version,
        firmware_version=view.firmware_version,
        agent_version=view.agent_version,
        state=view.state,
        reason=view.reason,
        conditions=[replace(trouble, since=utc(trouble.since)) for trouble in view.conditions],
        healthy=view.healthy,
        health_reason=view.health_reason,
        traits=view.traits,
        memory_mib=view.memory_mib,
        numa_node=view.numa_node,
        iommu_group=view.iommu_group,
        endpoint=view.endpoint,
        reached_from=view.reached_from,
        kernel_driver=view.kernel_driver,
        partitions=view.partitions,
        slots=view.slot_limit,
        allocated=schemas.Allocated(
            slots=view.held, memory_mib=view.allocated_memory_mib, cores=view.allocated_cores
        ),
        holders=[_holder(holder, with_readings=True) for holder in view.holders],
        telemetry=view.readings or schemas.NO_READINGS,
        work=[_pending_work(attempt) for attempt in view.work],
        warnings=view.warnings,
        same_card_as=view.duplicates,
        counted=view.counted,
    )
    if not (registration := view.registration):
        return answer
    return replace(
        answer,
        source=registration.source,
        hardware_id=registration.hardware_id,
        index=registration.index,
        pci_address=registration.pci_address,
        mode=registration.mode,
        parent=registration.parent,
        mig_profile=registration.mig_profile,
        cores=registration.cores,
        alias=registration.alias,
        last_xid=registration.last_xid,
    )


def host(facts: HostFacts) -> schemas.Host:
    """Return the answer for a host."""
    node = None
    if known := facts.node:
        node = schemas.Node(
            ready=known.ready,
            schedulable=known.schedulable,
            address=known.address,
            system=known.system,
        )
    return schemas.Host(
        name=facts.place.name,
        platform=facts.place.platform,
        cluster=facts.place.cluster,
        enrolment=facts.enrolment,
        agent_version=facts.agent_version,
        work_kinds=facts.work_kinds,
        compute_node=facts.compute_node,
        last_report=utc(facts.last_report),
        silent_since=utc(facts.silent_since),
        quarantine=facts.quarantine,
        drain=facts.drain,
        labels=facts.labels,
        problems=facts.problems,
        node=node if facts.place.cluster else UNSET,
    )


def pool(view: PoolView) -> schemas.Pool:
    """Return the answer for a device plugin's resource."""
    return schemas.Pool(
        uuid=view.uuid,
        platform=view.place.platform,
        cluster=view.place.cluster or "",
        host=view.place.name,
        resource=view.pool.resource,
        vendor=view.pool.vendor,
        model=view.pool.model,
        state=view.state,
        reason=view.reason,
        physical_devices=view.pool.physical_devices,
        memory_mib=view.pool.memory_mib,
        capacity=view.pool.capacity,
        allocatable=view.pool.allocatable,
        allocated=view.held,
        holders=[_holder(holder, with_readings=False) for holder in view.holders],
        cards=[
            schemas.MeasuredCard(hardware_id=hardware_id, telemetry=readings)
            for hardware_id, readings in view.readings.items()
        ],
    )


def work(attempt: Work) -> schemas.Work:
    """Return the answer for an attempt at device work."""
    return schemas.Work(
        uuid=attempt.uuid,
        kind=attempt.kind,
        state=WorkState(attempt.state),
        device=attempt.subject,
        device_uuid=attempt.device_uuid,
        image=attempt.source.image.label if attempt.source else None,
        note=attempt.note,
        percent=attempt.percent,
        reason=attempt.reason,
        log=attempt.log,
        deadline=utc(attempt.deadline),
        created_at=utc(attempt.created_at),
        finished_at=utc(attempt.finished_at),
    )


def _pending_work(attempt: Work) -> schemas.PendingWork:
    return schemas.PendingWork(
        uuid=attempt.uuid,
        kind=attempt.kind,
        state=WorkState(attempt.state),
        note=attempt.note,
        percent=attempt.percent,
    )


def _holder(view: HolderView, *, with_readings: bool) -> schemas.Holder:
    answer = schemas.Holder(
        kind=view.kind,
        uuid=view.uuid,
        instance_uuid=view.instance_uuid,
        project_id=view.project_id,
        owner=view.owner,
        since=utc(view.since),
    )
    if not (share := view.share):
        return answer
    return replace(
        answer,
        namespace=share.namespace,
        pod=share.pod,
        container=share.container,
        claim=share.claim,
        phase=share.phase,
        slots=share.slots,
        memory_mib=share.memory_mib,
        cores=share.cores,
        fraction=share.fraction,
        mig_profile=share.mig_profile,
        telemetry=(view.readings or schemas.NO_READINGS) if with_readings else UNSET,
    )
