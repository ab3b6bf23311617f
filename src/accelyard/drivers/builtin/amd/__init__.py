"""The drivers for AMD GPUs and Hygon DCUs. A partitioned card is one device."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from accelyard.drivers import partitions, pci_reset, sysfs
from accelyard.drivers.activity import Activity
from accelyard.drivers.builtin.amd import health as amd_health
from accelyard.drivers.builtin.amd import kfd, modes
from accelyard.drivers.interface import DriverContext, Target
from accelyard.drivers.links import Links, peers
from accelyard.drivers.pci_core import Family, PciDriver, board_info, in_mib
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import QUERY_S, CannotReset, DriverError, Job, last_line
from accelyard.model.errors import Invalid
from accelyard.model.hardware import MAX_PARTITIONS, Deployable, Device, Partition, Skipped
from accelyard.model.hardware.layouts import CardLayouts, Layout
from accelyard.model.hardware.parts import Part
from accelyard.model.hardware.pci import PciAddress
from accelyard.model.health.observations import Observation
from accelyard.model.links.topology import LinkKind
from accelyard.model.names import OWNER_TRAIT
from accelyard.model.readings import Readings, possible

_ROCM_SMI = (
    "rocm-smi",
    "--showbus",
    "--showuniqueid",
    "--showproductname",
    "--showmeminfo",
    "vram",
    "--showuse",
    "--showtemp",
    "--showpower",
    "--json",
)
# This maps amdgpu's files to rocm-smi's names for the same values.
_SMI_KEYS = {
    "mem_info_vram_total": "VRAM Total Memory (B)",
    "mem_info_vram_used": "VRAM Total Used Memory (B)",
    "gpu_busy_percent": "GPU use (%)",
    "unique_id": "Unique ID",
    "product_name": "Card series",
}
_KERNEL_DRIVERS = ("amdgpu", "hycu", "hydcu")
_CLEANER = "run_cleaner_shader"
# An idle MI300 shows nearly 300 MiB in use, for the driver itself.
_IDLE_MIB = 512
_IDLE_PERCENT = 10
# The compute mode that gives an MI300X or an MI300A so many partitions.
_MODES = {2: "DPX", 3: "TPX", 4: "QPX", 6: "CPX", 8: "CPX"}


class KfdDriver(PciDriver):
    """The base class for cards whose kernel driver publishes a KFD compute topology."""

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._nodes: dict[PciAddress, list[kfd.Node]] = {}
        self._smi: dict[PciAddress, dict[str, str]] = {}
        self._cards: list[PciFunction] = []

    def discover(self) -> Iterator[Device | Skipped]:
        functions = self.context.pci.functions()
        self._nodes = kfd.cards(self.context.root)
        self._cards = [function for function in functions if self.family.matches(function)]
        if not functions:  # A container or a capture may have the topology and no PCI tree.
            self._cards = [
                PciFunction(
                    path=self.context.root / "sys" / str(address),
                    address=address,
                    vendor=nodes[0].vendor,
                    product=nodes[0].product,
                    pci_class="",
                )
                for address, nodes in sorted(self._nodes.items())
                if nodes[0].vendor in self.family.vendors
            ]
        self._smi = self._ask_smi()
        for function in self._cards:
            yield from self._describe_or_skip(function)

    def describe(self, function: PciFunction) -> Iterable[Device | Skipped]:
        """Yield the card: with a deployable for each partition that is offered, or else whole."""
        if not (parts := self._parts(function)):
            yield from super().describe(function)
            return
        whole, details = self.deployable(function), self.details(function)
        deployables = []
        for part, node in parts:
            info = {"runtime_ids": ",".join(details["runtime_ids"][part.start : part.start + 1])}
            info |= {"render_minor": str(node.render_minor or ""), "index": str(part.start)}
            known = {key: value for key, value in info.items() if value}
            deployables.append(
                partitions.deployable_for(part, whole, str(function.address), **known)
            )
        yield self.device(function, *deployables, **details)

    def details(self, function: PciFunction) -> dict[str, Any]:
        nodes = self._nodes.get(function.address, [])
        unique = re.fullmatch("(?:0x)?([0-9a-f]{1,16})", self._value(function, "unique_id") or "")
        number = int(unique[1], 16) if unique else next((node.unique_id for node in nodes), None)
        parts = nodes[:MAX_PARTITIONS] if len(nodes) > 1 else []
        name = None if self._name_by_ids(function) else self._value(function, "product_name")
        problem = self._host_driver_problem(function)
        # Some models cannot compute at all. If another of this model can, this card is faulty.
        is_faulty = problem and any(
            self._is_listed(card) for card in self._cards if card.product == function.product
        )
        answers = self._is_listed(function) or any(function.path.glob("ras/*_err_count"))
        split = f"it is cut into {len(parts)} partitions, which a program sees as so many GPUs"
        is_split_but_whole = parts and not self._parts(function)
        return {
            # `serial_number` holds the board's serial under this driver, and PCIe's under another.
            "serial": function.serial if function.read("mem_info_vram_total") else None,
            "card_uuid": sysfs.identifier(f"{number:016x}") if number else None,
            "part_number": function.first_id("product_number"),
            "firmware_version": function.first_id("vbios_version"),
            "model_name": sysfs.identifier(name),
            "memory_mib": self._memory_mib(function),
            "healthy": False if is_faulty else True if answers else None,
            "health_reason": problem if is_faulty else None,
            "host_driver_problem": problem,
            "runtime_ids": self._runtime_ids(nodes),
            "partitions": tuple(
                Partition(
                    id=str(n), memory_mib=_size_mib(node.memory), compute_units=node.compute_units
                )
                for n, node in enumerate(parts)
            ),
            "warnings": tuple(filter(None, (problem, split if is_split_but_whole else None))),
        }

    def deployable(self, function: PciFunction, **changes: Any) -> Deployable:
        """Return the card's deployable, with the cleaner shader as its cleaning if it has one.

        The kernel driver wipes memory as a program frees it, but not what is inside the chip.
        """
        if os.access(function.path / _CLEANER, os.W_OK):
            changes.setdefault("cleaning", "clear the GPU's registers and local memory")
        return super().deployable(function, **changes)

    def clean(self, target: Target, job: Job) -> None:
        function = self.context.pci.function(target.address)
        if function is None or not (function.path / _CLEANER).exists():
            raise DriverError("its kernel driver no longer has a cleaner shader")
        nodes = kfd.cards(self.context.root).get(function.address, [])
        # A sibling's holder may be at work, and the shader would take its compute units.
        own = target.handle.info.get("index")
        for partition in [own] if own else range(len(nodes) or 1):
            job.log(f"Running the cleaner shader on partition {partition}.")
            (function.path / _CLEANER).write_text(str(partition))

    def readings(self) -> dict[str, Readings]:
        readings = {str(function.address): self._measure(function) for function in self._cards}
        return {address: reading for address, reading in readings.items() if reading != Readings()}

    def links(self) -> Links:
        """Link the cards of each hive. The kernel lists none that a guest has."""
        hives = {at: nodes[0].hive_id for at, nodes in self._nodes.items()}
        own = [card.address for card in self._cards if card.address in hives]
        return {
            at: peers(LinkKind.XGMI, [c for c in own if c != at and hives[c] == (hives[at] or -1)])
            for at in own
        }

    def observations(self) -> Iterator[Observation]:
        for function in self._cards:
            yield from amd_health.observations(function)

    def activity(self) -> dict[str, Activity]:
        users, activity = kfd.users(self.context.root), {}
        for function in self._cards:
            now, listed = self._measure(function), None
            ids = [node.gpu_id for node in self._nodes.get(function.address, ())]
            if users is not None and ids and all(ids):
                listed = {pid: True for gpu_id in ids for pid in users.get(gpu_id, ())}
            works = (now.utilization_percent or 0) >= _IDLE_PERCENT
            if listed is not None or now.memory_used_mib is not None:
                busy = not listed and (works or (now.memory_used_mib or 0) > _IDLE_MIB)
                activity[str(function.address)] = Activity(processes=listed, busy=busy)
                for part, node in self._parts(function):
                    own = dict.fromkeys((users or {}).get(node.gpu_id, ()), True)
                    activity[part.id_on(str(function.address))] = Activity(
                        processes=None if listed is None else own, busy=busy
                    )
        return activity

    def _parts(self, function: PciFunction) -> list[tuple[Part, kfd.Node]]:
        """Return the card's partitions, if each is offered by itself."""
        return []

    def _measure(self, function: PciFunction) -> Readings:
        def sensor(names: str, unit: int, smi_key: str) -> float | None:
            files = (
                path for name in names.split() for path in function.path.glob(f"hwmon/*/{name}")
            )
            for text in filter(None, map(sysfs.read, files)):
                return _real(text, unit)
            return _real(self._smi_value(function, smi_key))

        used = self._value(function, "mem_info_vram_used")
        return Readings.of(
            utilization_percent=_real(self._value(function, "gpu_busy_percent")),
            memory_used_mib=in_mib(sysfs.whole_number(used)),
            memory_total_mib=self._memory_mib(function),
            temperature_c=sensor("temp1_input temp2_input", 1000, "Temperature (Sensor edge) (C)"),
            power_w=sensor(
                "power1_average power1_input", 10**6, "Average Graphics Package Power (W)"
            ),
        )

    def _memory_mib(self, function: PciFunction) -> int | None:
        """Return the card's memory.

        The topology is read first, because on a partitioned card the file may show one partition's.
        """
        sizes = [node.memory or 0 for node in self._nodes.get(function.address, ())]
        in_nodes = _size_mib(sum(sizes)) if all(sizes) else None
        return in_nodes or _size_mib(
            sysfs.whole_number(self._value(function, "mem_info_vram_total"))
        )

    def _is_listed(self, function: PciFunction) -> bool:
        return function.address in (self._nodes or self._smi)

    def _host_driver_problem(self, function: PciFunction) -> str | None:
        """Say if the kernel driver took the card, but did not start it or offer it to programs."""
        if function.kernel_driver not in _KERNEL_DRIVERS or function.address in self._nodes:
            return None
        if (self.context.root / kfd.NODES).is_dir():
            return f"the compute topology of {function.kernel_driver} lacks {function.address}"
        if self._smi and function.address not in self._smi:
            return f"rocm-smi does not list {function.address}"
        return None

    def _runtime_ids(self, nodes: list[kfd.Node]) -> tuple[str, ...]:
        """Return each partition's number, as the runtime counts GPUs."""
        if any(node.position is None for node in nodes):
            return ()
        return tuple(str(node.position) for node in nodes[:MAX_PARTITIONS])

    def _value(self, function: PciFunction, name: str) -> str | None:
        return function.read(name) or self._smi_value(function, _SMI_KEYS[name])

    def _smi_value(self, function: PciFunction, key: str) -> str | None:
        """Return one of rocm-smi's values. Case is ignored, since the tool's versions differ."""
        return self._smi.get(function.address, {}).get(key.lower())

    def _ask_smi(self) -> dict[PciAddress, dict[str, str]]:
        """Return rocm-smi's values for each card, if the kernel's own files are missing.

        The exit status is ignored, since one card's error makes the whole run fail.
        """
        bound = (card for card in self._cards if card.kernel_driver == "amdgpu")
        if all(card.read("mem_info_vram_total") for card in bound):
            return {}
        try:
            output = self.context.tools.execute(_ROCM_SMI, QUERY_S).output.decode(errors="replace")
            text = output[output.find("{") : output.rfind("}") + 1]
            cards = msgspec.json.decode(text, type=dict[str, Any])
        except (DriverError, msgspec.MsgspecError):
            return {}
        by_address = {}
        for card in (card for card in cards.values() if isinstance(card, dict)):
            facts = {key.lower(): str(value) for key, value in card.items()}
            with suppress(Invalid):
                by_address[PciAddress.parse(facts.get("pci bus", ""))] = facts
        return by_address


class AmdDriver(KfdDriver):
    family = Family(
        type="GPU",
        vendors=("1002",),
        classes=("03", "1200"),
        resource_class="PGPU",
        driver_name="AMD",
        traits=(OWNER_TRAIT, "CUSTOM_AMD_{product}"),
        vendor_name="AMD",
        vendor_board_info=board_info("gpu"),
    )

    def layouts(self) -> Iterator[CardLayouts]:
        for function in self._cards:
            if card := modes.layouts(function, len(self._nodes.get(function.address, ()))):
                yield card

    def reshape(self, address: str, layout: Layout, job: Job) -> None:
        modes.set_mode(self._card_at(address), layout, job)

    def reset(self, target: Target, job: Job) -> None:
        card = pci_reset.whole_card(self.context.pci, target.address)
        if os.path.lexists(card.path / "xgmi_hive_info"):
            raise CannotReset("a reset would also hit the other GPUs of its XGMI hive")
        if card.kernel_driver != "amdgpu":
            super().reset(target, job)
            return
        said = job.run("amd-smi", "reset", "--gpureset", "--gpu", target.address)
        if "successfully reset" not in said.lower():
            raise DriverError(f"amd-smi did not say that it succeeded: {last_line(said)}")

    def _parts(self, function: PciFunction) -> list[tuple[Part, kfd.Node]]:
        nodes = self._nodes.get(function.address, [])
        if not 1 < len(nodes) <= MAX_PARTITIONS or function.is_virtual_function:
            return []
        mode = function.read("current_compute_partition") or ""
        # An MI308X has only four compute dies, and so four partitions in CPX mode.
        by_count = None if (function.product, len(nodes)) == ("74a2", 4) else _MODES.get(len(nodes))
        model = mode if mode in _MODES.values() else by_count or "CPX"
        return [
            (
                Part(
                    model=model,
                    start=index,
                    size=1,
                    slots=len(nodes),
                    memory_mib=_size_mib(node.memory),
                    listed_as=str(index),
                ),
                node,
            )
            for index, node in enumerate(nodes)
        ]

    def _runtime_ids(self, nodes: list[kfd.Node]) -> tuple[str, ...]:
        """Return the partitions' UUIDs if they are unique, or else their numbers.

        ROCr accepts a UUID only if exactly one node has it, and partitions may share theirs.
        """
        all_ids = [node.unique_id for card in self._nodes.values() for node in card]
        if all(node.unique_id and all_ids.count(node.unique_id) == 1 for node in nodes):
            return tuple(f"GPU-{node.unique_id:016x}" for node in nodes[:MAX_PARTITIONS])
        return super()._runtime_ids(nodes)


class HygonDriver(KfdDriver):
    family = Family(
        type="GPU",
        # The vendor alone would match every bridge and SATA port of a Hygon CPU.
        vendors=("1d94",),
        classes=("0b40", "0380"),
        resource_class="PGPU",
        driver_name="HYGON",
        traits=(OWNER_TRAIT, "CUSTOM_HYGON_{product}"),
        vendor_name="Hygon",
        product_names={"55b7": "Z100L", "62b7": "K100", "6370": "BW"}
        | dict.fromkeys(("6210", "6211"), "K100_AI"),
        vendor_board_info=board_info("gpu"),
    )


def _size_mib(size: int | None) -> int | None:
    return in_mib(size) if possible("memory_total_mib", in_mib(size)) else None


def _real(text: str | None, unit: int = 1) -> float | None:
    try:
        return float(text or "") / unit
    except ValueError:
        return None
