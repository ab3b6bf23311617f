"""What a node's capacity tells: the cards that HAMi works out from it, and counted pools."""

import re
from collections.abc import Mapping

from accelyard.kubernetes import values
from accelyard.kubernetes.objects import Node
from accelyard.kubernetes.vendors import Counted
from accelyard.model.clusters import MAX_CARDS, Card, Pool
from accelyard.model.errors import Invalid, quoted


def find(pattern: str, capacity: Mapping[str, str]) -> str | None:
    """A plugin that is gone leaves its resource behind, at zero."""
    return next((n for n, v in capacity.items() if v != "0" and re.fullmatch(pattern, n)), None)


def counted_cards(node: Node, resource: str, row: Counted) -> list[Card]:
    """Pods' annotations name these cards by the same made-up ids."""
    capacity = node.status.capacity
    count = _amount(resource, capacity) // row.per_card
    if not 0 < count <= MAX_CARDS:
        raise Invalid(f"it makes {count} cards, not 1 to {MAX_CARDS}")
    memory, slots, cores = None, row.slots, row.cores
    if row.memory and (name := find(row.memory[0], capacity)):
        memory = values.number(_amount(name, capacity) * row.memory[1] // count, "memory")
    if row.core_resource and (name := find(row.core_resource, capacity)):
        slots = cores = max(_amount(name, capacity) // count, 1)
    # Kubernetes says that some are unhealthy by taking them off the allocatable, but not which.
    whole = node.status.allocatable.get(resource) == capacity[resource]
    return [
        Card(
            local_id=values.text(f"{node.metadata.name}-{row.stem}-{index}", "cards' id"),
            source="hami",
            vendor=row.vendor,
            slots=slots,
            memory_mib=memory or None,
            cores=cores,
            index=index,
            healthy=whole or None,
        )
        for index in range(count)
    ]


def pool(node: Node, resource: str, vendor: str) -> Pool:
    """Model and size come from NVIDIA's feature discovery, if it runs."""
    capacity = _amount(resource, node.status.capacity)
    stem = resource.removesuffix(".shared")
    product, count, memory, replicas = (
        node.metadata.labels.get(f"{stem}.{name}")
        for name in ("product", "count", "memory", "replicas")
    )
    cards = values.optional_number(count) or None
    unit: float | None = 1.0
    shares = values.optional_number(replicas) or 1
    # Sharing under a new name may leave some cards whole, under the old one.
    if stem != resource or not find(re.escape(f"{stem}.shared"), node.status.capacity):
        unit = 1 / shares
        cards = cards and min(cards, max(capacity // shares, 1))
    else:
        cards = cards and capacity
    if stem != resource and shares == 1:  # Shared, and no label says among how many.
        unit = None
    if "/mig-" in resource or "-MIG-" in (product or ""):  # Those labels count instances.
        cards = unit = None
    return Pool(
        resource=values.text(resource, "name"),
        vendor=vendor,
        capacity=capacity,
        allocatable=values.quantity(node.status.allocatable.get(resource)) or 0,
        model=values.optional_text(product and product.removesuffix("-SHARED")),
        physical_devices=cards,
        memory_mib=values.optional_number(memory),
        unit_fraction=unit,
    )


def _amount(resource: str, capacity: Mapping[str, str]) -> int:
    if (amount := values.quantity(capacity[resource])) is None:
        raise Invalid(f"{quoted(capacity[resource])} is not a quantity up to {values.MAX_NUMBER}")
    return amount
