"""Compare holders with their allocations in Placement, and requests with Nova's instances."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import assert_never

from accelyard.conductor.allocation.arqs import if_unchanged, remove_if_unchanged
from accelyard.conductor.claims.allocations import ClaimAllocations
from accelyard.conductor.doctor.context import Diagnosis, DoctorContext
from accelyard.model.allocation.arqs import ArqState
from accelyard.model.allocation.claims import HOLDING, OPEN
from accelyard.model.allocation.holds import Hold, HolderKind
from accelyard.model.findings import Finding, FindingKind
from accelyard.model.hardware import HandleKind
from accelyard.model.inventory.records import DeployableStatus
from accelyard.model.times import utc
from accelyard.openstack.nova import Instance
from accelyard.store import claims, current_holds, usage
from accelyard.store.arqs import ArqRow


def examine(context: DoctorContext, claim_allocations: ClaimAllocations) -> Iterator[Diagnosis]:
    for kind in HolderKind:
        match kind:
            case HolderKind.ARQ:
                yield from _of_requests(context)
            case HolderKind.CLAIM | HolderKind.LOAN:
                yield from _of_claims(context, claim_allocations, kind)
            case _:
                assert_never(kind)
    held = {(hold.consumer_uuid, hold.deployable_id) for hold in context.holds}
    for offer in context.offers.values():
        for consumer in context.allocations.get(offer.provider_uuid, ()):
            if consumer in context.gone or (consumer, offer.deployable_id) not in held:
                yield from _of_allocation(context, offer, consumer)


def _of_requests(context: DoctorContext) -> Iterator[Diagnosis]:
    by_instance = defaultdict(list)
    for row in context.requests:
        if row.instance_uuid:
            by_instance[row.instance_uuid].append(row)
        elif _is_settled(context, row):
            failed = row.state == ArqState.BIND_FAILED
            cause = "Its bind failed" if failed else "No VM has this request"
            problem = f"{cause}. It was made at {utc(row.created_at)}."
            finding = Finding(
                kind=FindingKind.NEVER_BOUND,
                subject=row.uuid,
                problem=problem,
                remedy="Delete it: it holds nothing.",
            )
            yield Diagnosis(finding, partial(context.db.write, remove_if_unchanged, [row]))
    for uuid, rows in by_instance.items():
        if all(_is_settled(context, row) for row in rows):
            yield from _of_instance(context, uuid, rows)


def _of_claims(
    context: DoctorContext, claim_allocations: ClaimAllocations, kind: HolderKind
) -> Iterator[Diagnosis]:
    claim_holds = defaultdict(list)
    for hold in context.holds:
        if hold.kind == kind and hold.consumer_uuid:
            claim_holds[hold.consumer_uuid].append(hold)
    for uuid, held in claim_holds.items():
        if all(not hold.waiting and hold.started_at <= context.settled for hold in held):
            yield from _of_claim(context, claim_allocations, uuid, held)


def _of_claim(
    context: DoctorContext, claim_allocations: ClaimAllocations, uuid: str, held: list[Hold]
) -> Iterator[Diagnosis]:
    claim = _unallocated(context, uuid, held) and context.db.read(claims.get, uuid)
    # Placement takes no allocation on a provider that is all reserved, and none is needed there.
    reserved = any(
        offer.unavailability or offer.kept_from_nova or (offer.cleaning and offer.total == 1)
        for offer in _offers(context, held)
    )
    if claim and claim.state in HOLDING and not reserved:
        problem = "The claim has no allocation in Placement, so Nova may be sent to its cards."
        finding = Finding(
            kind=FindingKind.NO_ALLOCATION,
            subject=uuid,
            problem=problem,
            remedy="Make the allocation again.",
        )
        yield Diagnosis(finding, partial(claim_allocations.restore, claim))


def _of_instance(context: DoctorContext, uuid: str, rows: list[ArqRow]) -> Iterator[Diagnosis]:
    """Compare an instance's requests with Nova, with Placement and with its host's guests."""
    held = [row.hold for row in rows if row.hold]
    unallocated = _unallocated(context, uuid, held)
    all_open = all(row.hold and row.hold.guest for row in rows)
    if context.routine and context.allocations and all_open and not unallocated:
        return  # Placement and the host agree, so Nova need not be asked.
    instance = context.instance(uuid)
    if (instance and instance.task) or not context.db.read(if_unchanged, rows):
        return
    cards = ", ".join(dict.fromkeys(offer.device for offer in _offers(context, held))) or "no card"
    if instance and instance.has_left_its_host:
        problem = f"Nova shows the VM as {instance.status}, yet it has requests, with {cards}."
        context.gone.add(uuid)
        finding = Finding(
            kind=FindingKind.SERVER_GONE,
            subject=uuid,
            problem=problem,
            remedy="Delete its requests.",
        )
        yield Diagnosis(finding, partial(context.db.write, remove_if_unchanged, rows))
        return
    if unallocated:
        problem = f"It holds {cards} with no allocation in Placement. {_nova_status(instance)}"
        remedy = "Shelve and unshelve the VM, or delete it. Its cards are not freed for it."
        yield Diagnosis(
            Finding(kind=FindingKind.NO_ALLOCATION, subject=uuid, problem=problem, remedy=remedy)
        )
    if instance and instance.status == "ACTIVE" and (idle := _unopened(context, held)):
        problem = f"The VM runs, and no guest has {', '.join(idle)} open."
        remedy = f"A hard reboot fetches its requests again: openstack server reboot --hard {uuid}"
        yield Diagnosis(
            Finding(kind=FindingKind.NOT_ATTACHED, subject=uuid, problem=problem, remedy=remedy)
        )


def _of_allocation(
    context: DoctorContext, offer: DeployableStatus, consumer: str
) -> Iterator[Diagnosis]:
    """Examine an allocation whose consumer holds nothing on that deployable."""
    assert context.placement
    claim = context.db.read(claims.get, consumer)
    instance = None if claim else context.instance(consumer)
    # An allocation comes before its bind, and goes just after its release.
    moving = (claim and claim.state in OPEN) or (
        instance and (instance.task or instance.status == "BUILD")
    )
    held = context.db.read(current_holds.of_consumer, consumer)
    if moving or any(hold.deployable_id == offer.deployable_id for hold in held):
        return
    with context.asking("placement"):
        if "placement" in context.not_checked:
            return
        if consumer not in context.placement.allocations_on(offer.provider_uuid):
            return
        # Nova has no instance for a migration either, or for another service's consumer.
        deleted = (
            instance
            and instance.status == "DELETED"
            and context.db.read(usage.was_an_instance, consumer)
        )
        cause = "Its claim has ended." if claim else _nova_status(instance)
        problem = f"It has an allocation on {offer.name}, and no request there. {cause}"
        safe = claim or deleted
        remedy = "Delete the allocation." if safe else "Delete the VM, or else the allocation."
        finding = Finding(
            kind=FindingKind.ALLOCATION_WITHOUT_ARQ,
            subject=consumer,
            problem=problem,
            remedy=remedy,
        )
        yield Diagnosis(finding, partial(context.placement.deallocate, consumer) if safe else None)


def _is_settled(context: DoctorContext, row: ArqRow) -> bool:
    return (
        row.state != ArqState.BIND_STARTED and (row.updated_at or row.created_at) <= context.settled
    )


def _offers(context: DoctorContext, held: list[Hold]) -> list[DeployableStatus]:
    return [
        context.offers[hold.deployable_id] for hold in held if hold.deployable_id in context.offers
    ]


def _unallocated(context: DoctorContext, uuid: str, held: list[Hold]) -> bool:
    offers = _offers(context, held)
    if any(offer.whole_set_class for offer in offers):  # Its provider stands for the others.
        offers = [offer for offer in offers if offer.whole_set_class or not offer.whole_set]
    asked = (context.allocations.get(offer.provider_uuid) for offer in offers)
    return any(consumers is not None and uuid not in consumers for consumers in asked)


def _unopened(context: DoctorContext, held: list[Hold]) -> list[str]:
    """List the held devices that no guest has open.

    The agent cannot see a fake or custom handle open, and a silent or older agent sees none.
    """
    visible = [hold for hold in held if hold.handle_type in (HandleKind.PCI, HandleKind.MDEV)]
    return [
        offer.device
        for offer in _offers(context, [hold for hold in visible if not hold.guest])
        if (host := context.hosts.get(offer.host_id)) and host.sees_guests and not host.silent_since
    ]


def _nova_status(instance: Instance | None) -> str:
    if instance is None:
        return "Nova was not asked, or did not answer."
    return (
        "Nova has no such VM." if instance.status == "DELETED" else f"The VM is {instance.status}."
    )
