"""Work out which device nodes to close, and to whom each stays open.

Every node is found from what the host's own drivers reported. A grant only selects among those.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import assert_never

from msgspec import Struct, field

from accelyard.agent import device_nodes
from accelyard.agent.accounts import UidRange
from accelyard.agent.device_nodes import Node, Number
from accelyard.agent.enforcement.program import Rules
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.enforcement import Access, Grant
from accelyard.model.hardware import Deployable, Handle, HandleKind, device_address

# A graphics card's sound and USB functions go to a guest with it. On the host they are anyone's.
_SOUND_AND_USB = ("0403", "0c03")


class Card(Struct, frozen=True):
    driver: str
    deployables: tuple[Deployable, ...]


class Knowledge(Struct, frozen=True, kw_only=True):
    """All that the rules are made from. It is saved, for a boot at which the server is away.

    It has no device numbers, since those may change at a boot.
    """

    # By address.
    cards: dict[str, Card] = field(default_factory=dict)
    # None until the server has first answered.
    access: Access | None = None
    system: list[UidRange] = field(default_factory=list)
    # The ids of each owner of a claim.
    people: dict[str, list[UidRange]] = field(default_factory=dict)


def make_rules(
    root: Path, functions: list[PciFunction], known: Knowledge, access: Access
) -> tuple[Rules, list[str]]:
    """Return the rules for the nodes that the cards have now, and what those cannot cover."""
    cards = {at: card for at, card in known.cards.items() if at not in access.in_cluster}
    finder = _NodeFinder(root, functions, cards)
    grants = {grant.handle_key: grant for grant in access.grants}
    rules: dict[Number, set[UidRange]] = defaultdict(lambda: set(known.system))
    warnings = finder.warnings()
    for address, card in cards.items():
        for deployable in card.deployables:
            for handle in deployable.handles:
                granting = deployable.handles if deployable.whole else [handle]
                grant = next(filter(None, (grants.get(other.key) for other in granting)), None)
                owner = known.people.get(grant.user, []) if grant else []
                if grant and not owner and not finder.is_only_for_guests(handle):
                    warnings.append(
                        f"claim {grant.claim_uuid[:8]} belongs to {grant.user}, who has no account "
                        "here, so only root and services can open its cards"
                    )
                for node, is_its_own in finder.nodes(address, handle, grant):
                    if node.number:
                        rules[node.number].update(owner if is_its_own else ())
    return rules, list(dict.fromkeys(warnings))


class _NodeFinder:
    def __init__(self, root: Path, functions: list[PciFunction], cards: dict[str, Card]) -> None:
        self._root = root
        self._cards = cards
        addresses = {
            str(handle.pci_address or address)
            for address, card in cards.items()
            for deployable in card.deployables
            for handle in deployable.handles
        }
        self._functions = {
            str(function.address): function
            for function in functions
            if str(function.address) in addresses
        }
        on_host = [
            function
            for function in self._functions.values()
            if not function.is_on_vfio and function.pci_class not in _SOUND_AND_USB
        ]
        self._on_host = device_nodes.of_host_drivers(root, on_host, {})
        partitions = {
            address: [part.handles[0] for part in card.deployables if part.part]
            for address, card in cards.items()
            if card.deployables[0].part
        }
        self._of_partitions = device_nodes.of_partitions(root, on_host, partitions, {})
        self._mediated = {path.name: path for path in root.glob("sys/bus/mdev/devices/*")}

    def warnings(self) -> list[str]:
        sharing = defaultdict(set)
        for address, nodes in self._on_host.items():
            for node in nodes:
                sharing[node.name].add(address)
        alike = {address for group in sharing.values() if len(group) > 1 for address in group}
        return [
            *(
                f"the nodes of {address} are unknown, so it is not closed"
                for address, card in self._cards.items()
                if card.deployables[0].handles[0].kind == HandleKind.CUSTOM
                and device_address.as_pci(address) is None
            ),
            *(
                f"the node of {address} cannot be told from another card's, whose owner can open it"
                for address in sorted(alike)
            ),
        ]

    def is_only_for_guests(self, handle: Handle) -> bool:
        """Return whether no program reaches the handle through a driver of the host's."""
        match kind := handle.kind:
            case HandleKind.PCI:
                return str(handle.pci_address) not in self._on_host
            case HandleKind.MDEV | HandleKind.TEST_PCI | HandleKind.SHARED:
                return True
            case HandleKind.CUSTOM:
                return False
            case _:
                assert_never(kind)

    def nodes(
        self, address: str, handle: Handle, grant: Grant | None
    ) -> Iterator[tuple[Node, bool]]:
        """Yield each node to close for a handle, and whether its holder needs that node."""
        match kind := handle.kind:
            case HandleKind.PCI:
                yield from ((node, True) for node in self._of_function(str(handle.pci_address)))
            case HandleKind.MDEV:
                for uuid, path in self._mediated.items():
                    if path.resolve().parent.name == str(handle.pci_address):
                        is_its_own = grant is not None and uuid == grant.handle_uuid
                        yield from ((n, is_its_own) for n in device_nodes.of_vfio(self._root, path))
            case HandleKind.CUSTOM:
                nodes = self._of_function(address)
                needed = self._of_partition(handle, nodes) if grant else []
                yield from ((node, node in needed) for node in (*nodes, *needed))
            case HandleKind.TEST_PCI | HandleKind.SHARED:
                pass
            case _:
                assert_never(kind)

    def _of_function(self, address: str) -> list[Node]:
        function = self._functions.get(address)
        if function and function.is_on_vfio:
            return device_nodes.of_vfio(self._root, function.path)
        return self._on_host.get(address, [])

    def _of_partition(self, handle: Handle, nodes: list[Node]) -> list[Node]:
        """Return those of a card's nodes that the holder of this handle needs."""
        if handle.partition_id is None:
            return nodes
        # A MIG instance is reached through its card's node too, which alone gives no access.
        shared = [node for node in nodes if re.fullmatch(r"nvidia[0-9]+", node.name)]
        return shared + self._of_partitions.get(handle.partition_id, [])
