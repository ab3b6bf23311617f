"""The driver for NVIDIA GPUs: whole cards, MIG instances, and vGPUs as mediated devices.

The list of cards comes from sysfs, since NVIDIA's tools cannot see a card that a guest has.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

from msgspec.structs import replace

from accelyard.drivers import allow_list, partitions, pci_reset, sysfs
from accelyard.drivers.activity import Activity
from accelyard.drivers.builtin.mdev import MediatedParents, MediatedType
from accelyard.drivers.builtin.nvidia import nvlink, query, reshape
from accelyard.drivers.builtin.nvidia.instances import Instances
from accelyard.drivers.builtin.nvidia.peers import LinkSurvey
from accelyard.drivers.builtin.nvidia.survey import MigSurvey
from accelyard.drivers.builtin.nvidia.vgpu import Vgpus
from accelyard.drivers.interface import DriverContext, Options, Target
from accelyard.drivers.links import Links
from accelyard.drivers.pci_core import Family, board_info
from accelyard.drivers.switches import SwitchLinks
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import Job
from accelyard.model import names
from accelyard.model.errors import BadConfiguration
from accelyard.model.hardware import Deployable, Device, Skipped
from accelyard.model.hardware.layouts import CardLayouts, Layout
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.health.observations import Observation
from accelyard.model.readings import Readings

# A guest's driver names a vGPU like this. A vGPU has the PCI ids of the whole card.
_VGPU_NAME = re.compile("^GRID |-[0-9]+[ABCQ]$")
_SHARED = ("healthy", "health_reason", "host_driver_problem", "warnings")
_OF_BOARD = ("board_serial", "part_number", "driver_version", "firmware_version")
_NO_SCRUBBING = (
    "its MIG instances are not offered: the driver is set not to scrub memory, "
    "and one instance cannot be reset without the others"
)
_SWITCH_DRIVER = "nvidia-nvswitch"
_SCRUB_IS_OFF = re.compile(r"RMDisableScrubOnFree=(0x)?0*[1-9a-f]", re.IGNORECASE)


class NvidiaDriver(MediatedParents):
    family = Family(
        type="GPU",
        vendors=("10de",),
        # A card's audio and USB functions, and NVSwitches, have other classes.
        classes=("0300", "0302"),
        resource_class="PGPU",
        driver_name="NVIDIA",
        traits=(names.OWNER_TRAIT, "CUSTOM_NVIDIA_{product}"),
        vendor_name="NVIDIA Corporation",
        vendor_board_info=board_info("gpu"),
    )

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._vgpus = Vgpus(context, _vgpu_types(context.options))
        self._answers = query.Answers(cards={}, lost={}, unserved={})
        self._switch_links: SwitchLinks = {}
        self._mig = MigSurvey(context.tools)
        self._links = LinkSurvey(context.tools)

    def discover(self) -> Iterator[Device | Skipped]:
        functions = {
            function.address: function
            for function in self.context.pci.functions()
            if self.family.matches(function)
        }
        cards = [function for function in functions.values() if not function.is_virtual_function]
        on_host = [card.address for card in cards if card.kernel_driver == "nvidia"]
        self._answers = query.ask(self.context.tools, on_host)
        self._mig.update({at: functions[at].product for at in on_host}, self._answers.cards)
        vgpu_types, kinds = self._vgpus.in_force(cards), []
        for address, name in vgpu_types.items():
            if address not in functions:
                yield Skipped(str(address), f"it is listed for {name}, but no NVIDIA GPU is there")
            elif kind := MediatedType.of(functions[address], name):
                kinds.append(kind)
            else:
                yield Skipped(str(address), _why_no_type(functions[address], name))
        yield from self._vgpu_parents(kinds)
        for address, function in functions.items():
            if address not in vgpu_types:
                yield from self._describe_or_skip(function)

    def describe(self, function: PciFunction) -> Iterable[Device | Skipped]:
        """Yield the card: with a deployable for each MIG instance if it has some, or else whole."""
        address, details = function.address, self.details(function)
        found, problem = self._mig.instances.get(address), self._mig.problems.get(address)
        # The instances of a card that serves vGPUs are those vGPUs'.
        has_vgpus = function.virtual_functions() or function.glob("mdev_*/*/devices/*")
        if has_vgpus or not (found or problem):
            yield from super().describe(function)
            return
        whole, found = self.deployable(function), found or Instances(usable=[], warnings=[])
        deployables = [
            partitions.deployable_for(
                instance.part,
                replace(whole, cleaning=None),
                str(address),
                runtime_ids=instance.uuid,
                gpu_instance=str(instance.gpu_instance),
                compute_instance=str(instance.compute_instance),
            )
            for instance in found.usable
        ]
        warnings = [*details.get("warnings", ()), *found.warnings, *filter(None, [problem])]
        if deployables:
            warnings = [warning for warning in warnings if warning != details.get("unusable")]
            details["unusable"] = _NO_SCRUBBING if whole.cleaning else None
            details |= {"host_driver_problem": problem} if problem else {}
        yield self.device(function, *(deployables or [whole]), **details | {"warnings": warnings})

    def details(self, function: PciFunction) -> dict[str, Any]:
        if card := self._answers.cards.get(function.address):
            name = card.details["model_name"]
            if self._name_by_ids(function) and not _VGPU_NAME.search(name or ""):
                name = None
            return card.details | {"model_name": name}
        if function.kernel_driver != "nvidia":  # A guest may have taken it while the tool ran.
            return {}
        if reason := self._answers.lost.get(function.address):
            return {"healthy": False, "health_reason": reason}
        if reason := self._answers.unserved.get(function.address):
            warning = f"no claim gets it, and its details are unknown: {reason}"
            return {"host_driver_problem": reason, "warnings": (warning,)}
        return {}

    def deployable(self, function: PciFunction, **changes: Any) -> Deployable:
        """Return the card's deployable, with a reset as its cleaning if scrubbing is off.

        The kernel driver zeroes memory as a program frees it, unless it was told not to.
        """
        if function.kernel_driver == "nvidia":
            options = sysfs.read(self.context.root / "proc/driver/nvidia/params") or ""
            if _SCRUB_IS_OFF.search(options):
                changes.setdefault("cleaning", "reset the GPU")
        return super().deployable(function, **changes)

    def clean(self, target: Target, job: Job) -> None:
        if target.handle.type == "MDEV":
            super().clean(target, job)
        else:
            job.run("nvidia-smi", "--gpu-reset", "-i", target.address)

    def reset(self, target: Target, job: Job) -> None:
        """Reset the one GPU. The tool refuses if the GPUs on its NVLinks would need it too."""
        if pci_reset.whole_card(self.context.pci, target.address).kernel_driver == "nvidia":
            job.run("nvidia-smi", "--gpu-reset", "-i", target.address)
        else:
            super().reset(target, job)

    def layouts(self) -> Iterator[CardLayouts]:
        """Describe the cards that the tool has just read. Any other may be in MIG mode unseen."""
        for function in filter(self.family.matches, self.context.pci.functions()):
            address, read = function.address, self._answers.cards.get(function.address)
            if not (read and read.details["healthy"]) or address in self._mig.problems:
                continue
            state = self._mig.states.get(address)
            if state and not state.card.enabled and self.deployable(function).cleaning:
                state = None  # Without scrubbing, none of its instances would be offered.
            if card := reshape.layouts(function, state, self._vgpus):
                yield card

    def reshape(self, address: str, layout: Layout, job: Job) -> None:
        card = self._card_at(address)
        has_mig = card.address in self._mig.states
        reshape.make(card, layout, self._vgpus, self.context.tools, job, has_mig=has_mig)

    def readings(self) -> dict[str, Readings]:
        return {str(address): card.readings for address, card in self._answers.cards.items()}

    def activity(self) -> dict[str, Activity]:
        activity = {str(address): card.activity for address, card in self._answers.cards.items()}
        for address, card in self._answers.cards.items():
            by_instance = {device.gpu_instance: device.activity for device in card.mig_devices}
            found = self._mig.instances.get(address)
            for instance in found.usable if found else ():
                if instance.gpu_instance in by_instance:
                    activity[instance.part.id_on(str(address))] = by_instance[instance.gpu_instance]
        return activity

    def observations(self) -> Iterator[Observation]:
        for card in self._answers.cards.values():
            yield from card.observations.values()

    def links(self) -> Links:
        own = [each for each in self.context.pci.functions() if each.vendor in self.family.vendors]
        cards = [each for each in own if self.family.matches(each) and not each.is_virtual_function]
        readable = {
            uuid: at
            for at, card in self._answers.cards.items()
            if (uuid := card.details["card_uuid"]) and at not in self._mig.instances
        }
        return self._links.links(cards, {function.product for function in own}, readable)

    def switch_links(self) -> SwitchLinks:
        """Return the NVSwitches' links. They are kept, since the tool omits one that has failed."""
        cards = self._answers.cards
        by_uuid = {uuid: at for at, card in cards.items() if (uuid := card.details["card_uuid"])}
        drivers = (
            function.kernel_driver
            for function in self.context.pci.functions()
            if function.vendor in self.family.vendors
        )
        if set(by_uuid.values()).difference(self._switch_links.values()) and (
            _SWITCH_DRIVER in drivers
        ):
            answer = self.context.tools.query("nvidia-smi", "nvlink", "-R")
            self._switch_links = {**self._switch_links, **nvlink.parse(answer, by_uuid)}
        return self._switch_links

    def _vgpu_parents(self, kinds: list[MediatedType]) -> Iterator[Device | Skipped]:
        """Yield a device for each function that is set aside for vGPUs.

        Every virtual function of a card shows room for one vGPU until the card is full. So only as
        many are offered as fit together, starting with those that are in use.
        """
        used: dict[PciAddress, Fraction] = defaultdict(Fraction)
        for kind in sorted(kinds, key=lambda kind: (not kind.existing(), kind.parent.address)):
            total, card = kind.capacity(), kind.parent.parent
            most = re.search(r"max_instance=([1-9][0-9]{0,3})", kind.read("description") or "")
            if total and card and most:
                share = Fraction(1, int(most[1]))
                if used[card.address] + share > 1 and not kind.existing():
                    total = 0
                else:
                    used[card.address] += share
            if total:
                yield self._vgpu_parent(kind, total)
            else:
                yield Skipped(str(kind.parent.address), f"its card has no room for a {kind.id}")

    def _vgpu_parent(self, kind: MediatedType, total: int) -> Device:
        function = kind.parent
        words = (kind.read("name") or kind.id).split()
        # Cyborg takes the second word alone, which in longer names does not tell types apart.
        spellings = (words[1:2] or words, words[1:] or words)
        traits = [
            names.custom("NVIDIA", function.product, *spelling)[:255] for spelling in spellings
        ]
        deployable = self.deployable(
            function,
            resource_class="VGPU",
            traits=(names.OWNER_TRAIT, *traits),
            **kind.deployable_fields(total),
        )
        # A vGPU needs neither a whole card nor one that runs the host's programs.
        card = function.parent or function
        details: dict[str, Any] = self.details(card) | {"unusable": None, "runtime_ids": ()}
        if card.address in self._answers.cards:
            details |= {"host_driver_problem": None, "warnings": ()}
        # A virtual function shares its card's faults and its board, but not its UUID.
        if card is not function:
            details = {name: details[name] for name in (*_SHARED, *_OF_BOARD) if name in details}
        details["warnings"] = (*details.get("warnings", ()), *self._tool_warnings())
        return self.device(function, deployable, **details)


def _why_no_type(function: PciFunction, name: str) -> str:
    if (function.path / "nvidia").is_dir():
        return "its vGPUs use NVIDIA's own VFIO interface, which Nova cannot attach for us"
    return f"it is set aside for vGPUs of type {name}, which it does not support"


def _vgpu_types(options: Options) -> dict[PciAddress, str]:
    types: dict[PciAddress, str] = {}
    for name in options.words("gpu_devices", "enabled_vgpu_types") or ():
        section = f"vgpu_{name}"
        addresses = allow_list.addresses(options, section)
        if not addresses:
            raise BadConfiguration(f"[{section}] device_addresses must list that type's cards.")
        for address in addresses:
            if types.setdefault(address, name.lower()) != name.lower():
                raise BadConfiguration(
                    f"[{section}] device_addresses: {address} is listed for {types[address]} too."
                )
    return types
