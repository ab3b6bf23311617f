"""Find who uses each device: a guest through VFIO, or a program through the host's driver."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from accelyard.agent import device_nodes, monitors, processes
from accelyard.agent.accounts import Accounts
from accelyard.agent.processes import Process
from accelyard.drivers import sysfs
from accelyard.drivers.activity import Activity
from accelyard.drivers.sysfs import PciFunction
from accelyard.model.enforcement import CardUser
from accelyard.model.hardware import Handle
from accelyard.model.protocol import MAX_CARD_USERS

_ONLY_ROOT = "only an agent that runs as root, among the host's own processes, can see"
_HIDDEN_GUEST = f"it is bound to VFIO, and {_ONLY_ROOT} whether a guest has it"
_HIDDEN_PROGRAM = f"its driver does not say who uses it, and {_ONLY_ROOT} that"
_BUSY = f"it is busy, and {_ONLY_ROOT} whose work that is"
# No more names than this fit in a report's sentence.
_MAX_NAMED = 3


@dataclass
class Users:
    # A sentence that says who has it, for each function's address, mediated device's UUID or
    # partition's id.
    sentences: dict[str, str] = field(default_factory=dict)
    # The VM's UUID, for each of those that a guest has.
    instances: dict[str, str] = field(default_factory=dict)
    # Every process that has a node open, whether or not it counts as a user.
    openers: set[int] = field(default_factory=set)
    # The processes that the sentences are about, other than guests.
    programs: dict[str, list[Process]] = field(default_factory=dict)

    def by_account(self, accounts: Accounts) -> dict[str, tuple[CardUser, ...]]:
        """Return each device's Unix users. A rootless container counts as its owner's."""
        by_device = {}
        for name, programs in self.programs.items():
            users: dict[str, CardUser] = {}
            for process in programs:
                if (uid := process.uid) is None:
                    continue
                user = sysfs.label(accounts.container_owner(uid) or process.user) or str(uid)
                if user not in users:
                    users[user] = CardUser(
                        name=user,
                        pid=process.pid,
                        program=process.name or "unknown",
                        is_system=accounts.is_system(uid),
                    )
            by_device[name] = tuple(users.values())[:MAX_CARD_USERS]
        return by_device


@dataclass(frozen=True)
class Evidence:
    """What the vendors' drivers reported in a discovery pass."""

    # The addresses of the functions that were found. None means all functions.
    addresses: Collection[str] | None = None
    activity: Mapping[str, Activity] = field(default_factory=dict)
    # The handles of each card that is offered in partitions, by its address.
    partitions: Mapping[str, Sequence[Handle]] = field(default_factory=dict)
    # The processes that had a node open in that pass, or None while it is still running. The
    # drivers' lists say nothing about any other process.
    openers: Collection[int] | None = None


def mediated_devices(root: Path) -> dict[str, str]:
    """Return the parent's address and the type of each mediated device, by its UUID."""
    places = {}
    for path in _mediated(root):
        with suppress(FileNotFoundError):  # It has just been removed.
            places[path.name] = f"{path.readlink().parent.name} {sysfs.link(path / 'mdev_type')}"
    return places


def find(root: Path, functions: list[PciFunction], evidence: Evidence) -> Users:
    """Scan every process once, and return who uses each device."""
    passed = {function.path: function for function in functions if _vfio_has(root, function)}
    on_host = [
        function
        for function in functions
        if (evidence.addresses is None or str(function.address) in evidence.addresses)
        and function.path not in passed
        and not function.is_bridge
    ]
    vfio = {path.name: path for path in (*passed, *_mediated(root))}
    nodes = device_nodes.of_host_drivers(root, on_host, evidence.activity)
    cards = [
        function for function in on_host if str(function.address) in {*nodes, *evidence.activity}
    ]
    if not (vfio or cards):  # Reading every process's descriptors is not cheap.
        return Users()
    nodes |= {name: device_nodes.of_vfio(root, path) for name, path in vfio.items()}
    if evidence.partitions:
        nodes |= device_nodes.of_partitions(root, on_host, evidence.partitions, evidence.activity)
    scan = processes.scan(root, nodes)
    users = Users(openers={pid for pids in scan.openers.values() for pid in pids})
    whole = {str(card.address): card for card in cards}
    parts = {
        handle.info["id"]: card
        for address, card in whole.items()
        for handle in evidence.partitions.get(address, ())
    }
    for named in (whole, parts):
        programs = _Programs(root, named, scan, evidence)
        for name, card in named.items():
            may_be_used = named is whole or str(card.address) in users.sentences
            if may_be_used and (sentence := programs.on(name)):
                users.sentences[name] = sentence
        users.programs |= programs.found
    _add_guests(users, root, functions, vfio, scan)
    return users


def _vfio_has(root: Path, function: PciFunction) -> bool:
    """Return whether the function is bound to VFIO, or may still be leaving it.

    When a function is unbound or unplugged, its link to the driver goes at once. The kernel then
    waits for as long as a guest has it open, and keeps the node of its IOMMU group until then.
    """
    if function.kernel_driver or function.is_bridge:
        return function.is_on_vfio
    group = function.iommu_group
    return any((root / "sys/class/vfio" / f"{kind}{group}").exists() for kind in ("", "noiommu-"))


def _add_guests(
    users: Users,
    root: Path,
    functions: list[PciFunction],
    vfio: Mapping[str, Path],
    scan: processes.Scan,
) -> None:
    """Add the devices that are open through VFIO to `users`.

    A guest gets a whole IOMMU group, so if one member is open, all of them are taken.
    """
    taken, by_group = {}, {}
    for name, path in vfio.items():
        openers = (Process(root, pid) for pid in sorted(scan.openers.get(name, ())))
        if opener := next((process for process in openers if not process.belongs_to_agent()), None):
            taken[name] = by_group[sysfs.link(path / "iommu_group")] = opener
        elif scan.is_partial:
            users.sentences[name] = _HIDDEN_GUEST
    for function in functions if by_group else ():
        group = sysfs.link(function.path / "iommu_group")
        if group and group in by_group and not function.is_bridge:
            taken.setdefault(str(function.address), by_group[group])
    for name, process in taken.items():
        who = _describe(process)
        if instance := process.instance_uuid:
            users.instances[name], who = instance, f"the guest {instance}, {who},"
        else:
            users.programs[name] = [process]
        users.sentences[name] = f"{who} has it open"


class _Programs:
    """Tells the programs that use a card under its host driver from those that only monitor it.

    `cards` has each card under its address, or else under the id of each of its partitions.
    """

    def __init__(
        self, root: Path, cards: Mapping[str, PciFunction], scan: processes.Scan, evidence: Evidence
    ) -> None:
        self._root = root
        self._cards = cards
        self._scan = scan
        self._evidence = evidence
        self._same_pids = processes.in_hosts_namespace(root)
        # The users of each card that `on` has been asked about.
        self.found: dict[str, list[Process]] = {}

    def on(self, name: str) -> str | None:
        """Return a sentence that says who uses the card, or may be using it. None means nobody."""
        activity = self._evidence.activity.get(name, Activity())
        listed = activity.processes or {}
        # In another PID namespace, the driver's process ids would name the wrong processes.
        if listed and not self._same_pids:
            return _BUSY
        opened = self._scan.openers.get(name, {})
        present = (Process(self._root, pid) for pid in sorted({*opened, *self._remaining(listed)}))
        others = [process for process in present if not process.belongs_to_agent()]
        users = [process for process in others if self._uses(process, name, activity)]
        # Then a process that seemed only to monitor the card is using it.
        if activity.busy and not users:
            users = [process for process in others if self._may_be_at_work(process)]
        if users:
            self.found[name] = sorted(users, key=lambda process: process.pid not in listed)
            return _sentence(self.found[name])
        if not self._scan.is_partial:
            return None
        if activity.busy:
            return _BUSY
        is_known = name in self._evidence.activity or _is_unused(self._cards[name])
        return None if is_known else _HIDDEN_PROGRAM

    def _remaining(self, listed: Collection[int]) -> Iterable[int]:
        """Return the listed processes, less those that are known to have ended since the pass."""
        if self._evidence.openers is None or self._scan.is_partial:
            return listed
        return (pid for pid in listed if Process(self._root, pid).folder.exists())

    def _uses(self, process: Process, name: str, activity: Activity) -> bool:
        if (computes := (activity.processes or {}).get(process.pid)) is not None:
            return computes or not monitors.may_be_monitor(process)
        known = self._evidence.openers is None or process.pid in self._evidence.openers
        if activity.processes is None or not known:
            unverifiable = process.program is None and monitors.has_monitor_name(process)
            return not (unverifiable or monitors.is_installed_monitor(process))
        # The driver has a list, and this process is not on it.
        if monitors.may_be_monitor(process):
            return False
        descriptors = self._scan.openers[name][process.pid]
        return not self._only_lists_cards(process, self._cards[name]) or any(
            map(process.has_run_work, descriptors)
        )

    def _only_lists_cards(self, process: Process, card: PciFunction) -> bool:
        """Return whether the process seems to have opened the card only to count it.

        NVML and ROCm open every card to count them, also in a program that uses just one.
        """
        activity = self._evidence.activity
        same = (name for name, other in self._cards.items() if other.vendor == card.vendor)
        alike = [address for address in same if address in activity]
        opened = [
            address for address in alike if process.pid in self._scan.openers.get(address, ())
        ]
        lists = (activity[address].processes or () for address in alike)
        return len(opened) == len(alike) > 1 or any(process.pid in pids for pids in lists)

    def _may_be_at_work(self, process: Process) -> bool:
        if process.program is None and process.uid == 0:
            return not monitors.has_monitor_name(process)
        return not monitors.is_installed_monitor(process)


def _is_unused(function: PciFunction) -> bool:
    """Return whether the function's kernel module has no users.

    An open node holds a reference to its driver's module, and anyone may read their count.
    """
    return function.read("driver/module/refcnt") == "0"


def _sentence(users: list[Process]) -> str:
    """Return a sentence that names the first process of each Unix user.

    The others are left out, so that workers may come and go without changing the report.
    """
    first: dict[int | None, Process] = {}
    for process in users:
        first.setdefault(process.uid, process)
    *others, last = [_describe(process) for process in first.values()][:_MAX_NAMED]
    return f"{', '.join(others)} and {last} have it open" if others else f"{last} has it open"


def _describe(process: Process) -> str:
    who = f"process {process.pid} ({process.name or 'unknown'})"
    return f"{who} of user {user}" if (user := process.user) else who


def _mediated(root: Path) -> list[Path]:
    return sorted(path for path in sysfs.glob(root, "sys/bus/mdev/devices/*") if path.is_symlink())
