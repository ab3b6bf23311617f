"""The processes that a claim is made for. When they have all ended, so does the claim."""

from typing import Annotated

from msgspec import Meta, Struct

# Where no agent can see a claim's processes, its client must be heard this often.
SILENT_AFTER_S = 600
MAX_PROCESSES = 16
# An order of this kind asks for a report, as a check does. The receipt lists the new program.
WATCH = "watch"
# An agent is told of no more than this many at a time, the oldest first.
MAX_WATCHED = 4096

BootId = Annotated[str, Meta(pattern=r"\A[0-9a-f-]{36}\Z")]


class Process(Struct, frozen=True):
    pid: Annotated[int, Meta(ge=1, lt=2**31)]
    # In clock ticks since the boot. With it, a later process that gets the same id is told apart.
    started: Annotated[int, Meta(ge=0, lt=2**53)]


class Program(Struct, frozen=True, kw_only=True):
    """Nobody signals these processes, so naming false ones can only end or prolong one's claim."""

    # The kernel's, from /proc/sys/kernel/random/boot_id.
    boot_id: BootId | None = None
    # The target of /proc/self/ns/pid.
    pid_namespace: Annotated[str, Meta(pattern=r"\Apid:\[[0-9]{1,20}\]\Z")] | None = None
    uid: Annotated[int, Meta(ge=0, lt=2**32)] | None = None
    processes: Annotated[tuple[Process, ...], Meta(max_length=MAX_PROCESSES)] = ()
    # The cards must be on the machine that the processes run on.
    here: bool = False

    @property
    def can_be_watched(self) -> bool:
        return bool(self.boot_id and self.pid_namespace and self.processes)


class ProgramFates(Struct, frozen=True, kw_only=True):
    """What an agent has learnt of the programs that it watches, by their claims' UUIDs."""

    ended: Annotated[tuple[str, ...], Meta(max_length=MAX_WATCHED)] = ()
    # Their host has restarted since.
    rebooted: Annotated[tuple[str, ...], Meta(max_length=MAX_WATCHED)] = ()
    # The agent lacks the rights to see them, or is in a container that hides them.
    hidden: Annotated[tuple[str, ...], Meta(max_length=MAX_WATCHED)] = ()
