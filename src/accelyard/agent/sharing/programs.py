"""Watch the processes that claims were made for, and say when they have all ended.

The server keeps the list and repeats it in every receipt, so the agent's restart loses nothing.
These are processes of the real machine, also where the cards are simulated.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from accelyard.agent.processes import in_hosts_namespace
from accelyard.client import processes
from accelyard.model.programs import Process, Program, ProgramFates


class ProgramWatch:
    """Any thread may call `follow`, but only one `look`."""

    def __init__(self) -> None:
        self._programs: Mapping[str, Program] = {}
        # By claim: a process that was alive at the last look. While it lives, nothing else is read.
        self._alive: dict[str, Process] = {}
        self._fates: dict[str, str] = {}

    def follow(self, programs: Mapping[str, Program]) -> None:
        """Take the server's list, by the claims' UUIDs."""
        self._programs = programs

    def look(self) -> ProgramFates | None:
        """Return the fates that the server has yet to act on, or None if there is none."""
        programs = self._programs
        self._alive = {uuid: known for uuid, known in self._alive.items() if uuid in programs}
        self._fates = {uuid: fate for uuid, fate in self._fates.items() if uuid in programs}
        for uuid, program in programs.items():
            if uuid not in self._fates and (fate := self._fate(uuid, program)):
                self._fates[uuid] = fate
        claims = defaultdict(list)
        for uuid, fate in self._fates.items():
            claims[fate].append(uuid)
        fields = {fate: tuple(uuids) for fate, uuids in claims.items()}
        return ProgramFates(**fields) if fields else None

    def _fate(self, uuid: str, program: Program) -> str | None:
        """Return the field of `ProgramFates` that the claim belongs in, or None while it runs."""
        if (known := self._alive.get(uuid)) and _runs(known):
            return None
        if program.boot_id != (boot_id := processes.boot_id()):
            return "rebooted" if boot_id else "hidden"
        if not _can_see(program):
            return "hidden"
        # A process that forks and ends during one search can hide its child from that search.
        for _ in range(2):
            if survivor := next(_survivors(uuid, program), None):
                self._alive[uuid] = survivor
                return None
        return "ended"


def _runs(process: Process) -> bool:
    return processes.started(process.pid) == process.started


def _can_see(program: Program) -> bool:
    if program.pid_namespace != processes.pid_namespace():
        return os.geteuid() == 0 and in_hosts_namespace(Path("/"))
    # Mounted with `hidepid`, /proc does not list other users' processes.
    return program.uid == os.geteuid() or Path("/proc/1").exists()


def _survivors(uuid: str, program: Program) -> Iterator[Process]:
    """Yield the named processes that still run, and then those that have inherited the claim."""
    in_container = program.pid_namespace != processes.pid_namespace()
    if not in_container:
        yield from filter(_runs, program.processes)
    named = {process.pid for process in program.processes} if in_container else set()
    variable = f"ACCELYARD_CLAIM={uuid}".encode()
    for pid in processes.every():
        status = processes.read(f"/proc/{pid}/status")
        # A container may have users and a clock of its own, so neither is compared there.
        if in_container:
            is_related = processes.pid_namespace(pid) == program.pid_namespace
        else:
            is_related = _number(rb"^Uid:\t([0-9]+)", status) == program.uid
        if is_related and (
            _number(rb"^NSpid:.*\t([0-9]+)$", status) in named
            or variable in processes.read(f"/proc/{pid}/environ").split(b"\0")
        ):
            started = processes.started(pid)
            if started is not None:
                yield Process(pid=pid, started=started)


def _number(pattern: bytes, status: bytes) -> int | None:
    match = re.search(pattern, status, re.MULTILINE)
    return int(match[1]) if match else None
