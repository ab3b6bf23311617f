"""The drivers for SmartNICs. Each virtual function is a port, as is a card that has none."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from accelyard.config.options.agent import DEFAULT_NIC_TYPE
from accelyard.drivers import allow_list, sriov
from accelyard.drivers.interface import DriverContext, Options
from accelyard.drivers.pci_core import Family, IntelDriver, PciDriver, unreadable
from accelyard.drivers.sysfs import PciFunction
from accelyard.drivers.tools import DriverError
from accelyard.model import names
from accelyard.model.errors import BadConfiguration, Invalid, quoted
from accelyard.model.hardware import Deployable, Device, Skipped
from accelyard.model.hardware.pci import PciAddress

PORTS_FILE = "etc/cyborg/netronome_ports.json"
_E810 = ("1592", "1593", "159b")


class Labels:
    """An option such as `physnet1:eth2|eth3,physnet2:eth4`. A member may be a PCI address too."""

    def __init__(self, options: Options, sections: list[str], option: str) -> None:
        self._of: dict[str, str] = {}
        for section in sections:
            for entry in options.words(section, option) or ():
                try:
                    self._add(entry)
                except Invalid as error:
                    raise BadConfiguration(f"[{section}] {option}: {error}") from None

    @property
    def names_interfaces(self) -> bool:
        return any(":" not in member for member in self._of)

    def by_address(self, card: PciFunction, port: PciFunction) -> str | None:
        return self._of.get(str(port.address)) or self._of.get(str(card.address))

    def of(self, card: PciFunction, port: PciFunction) -> list[str]:
        """Return the port's labels. A card may have several interfaces, and so several labels."""
        if label := self.by_address(card, port):
            return [label]
        return sorted({self._of[name] for name in card.interfaces() if name in self._of})

    def _add(self, entry: str) -> None:
        label, _, members = (part.strip() for part in entry.partition(":"))
        if not (label and members.strip("| ")):
            raise Invalid(f"write {quoted(entry)} as name:interface, or name:first|second.")
        names.check_text(label, "A name", 200)
        for member in filter(None, map(str.strip, members.split("|"))):
            key = str(PciAddress.parse(member)) if ":" in member else member
            if self._of.setdefault(key, label) != label:
                raise Invalid(f"{key} is listed under both {self._of[key]} and {label}.")


class NicDriver(PciDriver):
    def __init__(self, context: DriverContext, sections: list[str]) -> None:
        super().__init__(context)
        options = context.options
        self._networks = Labels(options, sections, "physical_device_mappings")
        self._functions = Labels(options, sections, "function_device_mappings")
        self._listed = {
            address for name in sections for address in allow_list.addresses(options, name)
        }

    def describe(self, function: PciFunction) -> Iterable[Device | Skipped]:
        if function.is_virtual_function:
            return
        ports = [
            port
            for port in function.virtual_functions() or [function]
            if not self._listed or self._listed & {function.address, port.address}
        ]
        if ports and function.is_on_vfio and self._needs_interfaces(function):
            yield unreadable(function, "interfaces")
            return
        offered = []
        for port in ports:
            if reason := self._why_not(function, port):
                yield Skipped(str(port.address), reason)
            else:
                offered.append(self._port(function, port))
        if offered:
            yield self.device(function, *offered, warnings=tuple(_warnings(function, offered)))

    def offers_virtual_functions(self, card: PciFunction) -> bool:
        if not (port := sriov.first_virtual_function(card)):
            return False
        is_listed = not self._listed or bool(self._listed & {card.address, port.address})
        return is_listed and not self._why_not(card, port)

    def _needs_interfaces(self, card: PciFunction) -> bool:
        both = (self._networks, self._functions)
        return any(labels.names_interfaces and not labels.by_address(card, card) for labels in both)

    def _why_not(self, card: PciFunction, port: PciFunction) -> str | None:
        if len(networks := self._networks.of(card, port)) > 1:
            return (
                f"its card is on {' and '.join(networks)}: "
                "list the port's own address in physical_device_mappings"
            )
        return None

    def _port(self, card: PciFunction, port: PciFunction) -> Deployable:
        networks = self._networks.of(card, port)
        labels = (*self._functions.of(card, port), *networks)
        return self.deployable(
            port,
            traits=("CUSTOM_PF" if port is card else "CUSTOM_VF", *map(names.custom, labels)),
            handles=(port.handle(physical_network=networks[0]) if networks else port.handle(),),
        )


class IntelNicDriver(NicDriver, IntelDriver):
    family = Family(
        type="NIC",
        vendors=("8086",),
        products=("1572", "158a", "158b", *_E810),
        resource_class="CUSTOM_NIC",
        driver_name="intel",
        vendor_name="Intel Corporation",
        product_names={"1572": "X710", "158a": "XXV710", "158b": "XXV710"}
        | dict.fromkeys(_E810, "E810"),
    )

    def __init__(self, context: DriverContext) -> None:
        sections = context.options.words("nic_devices", "enabled_nic_types")
        super().__init__(context, sections or [DEFAULT_NIC_TYPE])

    def _why_not(self, card: PciFunction, port: PciFunction) -> str | None:
        # Cyborg never offered these, so on a host that we take over they may be the uplink.
        if card.product in _E810 and not self._listed:
            return "an E810 is offered only if device_addresses lists it"
        return super()._why_not(card, port)


class _Port(msgspec.Struct):
    pci_slot: str
    is_used: bool | int | str | None = None


class _PortsFile(msgspec.Struct):
    netronome_ports: list[_Port]


class NetronomeDriver(NicDriver):
    family = Family(
        type="NIC",
        vendors=("19ee", "1da8"),
        products=("3800", "4000", "5000", "6000"),
        resource_class="CUSTOM_NIC",
        driver_name="netronome",
        vendor_name="Netronome",
    )

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context, ["netronome"])
        self._in_file: dict[PciAddress, bool] | None = None

    def discover(self) -> Iterator[Device | Skipped]:
        self._in_file = _read_ports(self.context.root / PORTS_FILE)
        yield from super().discover()
        for address in self._in_file or ():
            port = self.context.pci.function(address)
            if not port or port.vendor not in self.family.vendors:
                yield Skipped(str(address), f"/{PORTS_FILE} lists it, but no such port is there")
            elif not (port.is_virtual_function or self.family.matches(port)):
                yield from self._describe_or_skip(port)  # Its card is not visible from here.

    def _why_not(self, card: PciFunction, port: PciFunction) -> str | None:
        if self._in_file is not None:
            if port.address not in self._in_file:
                return f"/{PORTS_FILE} does not list it"
            if self._in_file[port.address]:
                return f"/{PORTS_FILE} says that it is used"
        return super()._why_not(card, port)


def _read_ports(path: Path) -> dict[PciAddress, bool] | None:
    """Return whether each listed port is used, by its address. None means there is no file."""
    try:
        ports = msgspec.json.decode(path.read_text("utf-8-sig"), type=_PortsFile).netronome_ports
        unused = ("", "0", "false", "no", "none")
        return {
            PciAddress.parse(port.pci_slot): str(port.is_used).strip().lower() not in unused
            for port in ports
        }
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise DriverError(f"{path} cannot be used: {error}") from None


def _warnings(card: PciFunction, ports: list[Deployable]) -> Iterator[str]:
    if any("physical_network" not in port.handles[0].info for port in ports):
        yield "a port without a physical network cannot serve a Neutron port"
    up = [name for name in card.interfaces() if card.read(f"net/{name}/operstate") == "up"]
    if up and ports[0].handles[0].key == card.handle().key:
        yield f"its interface {up[0]} is up, and the host would lose it to a guest"
