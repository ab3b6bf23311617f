"""Keep what the latest discovery has learnt of each card's MIG mode and instances."""

from collections.abc import Callable, Mapping
from functools import cache, partial

from accelyard.drivers.builtin.nvidia import instances, mig, nvidia_smi
from accelyard.drivers.builtin.nvidia.instances import Instances
from accelyard.drivers.tools import DriverError, Tools
from accelyard.model.hardware.mig import MigCard, MigProfile
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.names import MAX_NAME, printable


class MigSurvey:
    """The MIG state of a host's cards.

    A card that cannot be read keeps its last instances. Otherwise a card that has failed under
    their holders would seem to have become whole.
    """

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        # Of each card that supports MIG.
        self.states: dict[PciAddress, mig.MigState] = {}
        # Of each card that is in MIG mode.
        self.instances: dict[PciAddress, Instances] = {}
        # Why a card's instances could not be read this time.
        self.problems: dict[PciAddress, str] = {}
        # By a card's UUID and driver version. Each question to the tool takes a while.
        self._profiles: dict[tuple[str, str], tuple[MigProfile, ...]] = {}

    def update(
        self, products: Mapping[PciAddress, str], cards: Mapping[PciAddress, nvidia_smi.Card]
    ) -> None:
        """Read the cards that are on NVIDIA's driver, whose PCI ids are in `products`."""
        self.states = {at: state for at, state in self.states.items() if at in products}
        self.instances = {at: found for at, found in self.instances.items() if at in products}
        self.problems = {}
        uuids = cache(partial(mig.uuids, self._tools))
        for address, product in products.items():
            if not (card := cards.get(address)) or not card.details["card_uuid"]:
                continue
            if card.mig_modes and card.mig_modes[0]:
                try:
                    self._read(address, card, uuids, pending=card.mig_modes[1])
                except DriverError as error:
                    reason = printable(f"its MIG instances cannot be listed: {error}", MAX_NAME)
                    self.problems[address] = reason
            elif card.mig_modes:
                self.instances.pop(address, None)
                self.states[address] = self._switched_off(card, product, card.mig_modes[1])
            elif card.details["healthy"]:
                self.instances.pop(address, None)
                self.states.pop(address, None)

    def _switched_off(self, card: nvidia_smi.Card, product: str, pending: bool) -> mig.MigState:
        if profiles := self._profiles.get(_key(card)):
            return mig.MigState(MigCard(enabled=False, profiles=profiles), {}, pending)
        return mig.switched_off(product, pending=pending)

    def _read(
        self,
        address: PciAddress,
        card: nvidia_smi.Card,
        uuids: Callable[[], Mapping[tuple[str, int], tuple[str, str]]],
        *,
        pending: bool,
    ) -> None:
        if _key(card) not in self._profiles:
            self._profiles[_key(card)] = mig.profiles(self._tools, str(address))
        profiles = self._profiles[_key(card)]
        state = mig.switched_on(self._tools, str(address), profiles, pending=pending)
        if not (found := instances.of_card(card, state, uuids() if card.mig_devices else {})):
            raise DriverError("nvidia-smi's lists of them disagree")
        self.states[address], self.instances[address] = state, found


def _key(card: nvidia_smi.Card) -> tuple[str, str]:
    return card.details["card_uuid"], card.details.get("driver_version", "")
