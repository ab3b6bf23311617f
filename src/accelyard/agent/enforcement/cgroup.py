"""Attach our program to the host's root cgroup, which every process is under.

The cgroup keeps the program, so it outlives the agent. It runs beside the programs of systemd and
of container runtimes, and a device opens only if all of them agree.
"""

import ctypes
import os
import platform
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from accelyard.agent.enforcement.program import INSTRUCTION

_LIBC = ctypes.CDLL(None, use_errno=True)
# The C library has no function for bpf(2).
_SYSCALLS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "loongarch64": 280, "ppc64le": 361}
# These, and the layouts below, are as in the kernel's linux/bpf.h.
_LOAD, _ATTACH, _DETACH, _OPEN_BY_ID, _GET_INFO, _QUERY = 5, 8, 9, 13, 15, 16
_DEVICE_PROGRAM, _DEVICE_HOOK, _ALLOW_MULTI = 15, 6, 2
_ATTRIBUTES_SIZE = 128
_MAX_ATTACHED = 64
_QUERIED_COUNT = struct.Struct("=24xI")
_INFO = struct.Struct("=4xI56x16s")
_NAME = b"accelyard".ljust(16, b"\0")


class Kernel(Protocol):
    """Holds at most one program of ours. Each method may raise OSError."""

    def has_program(self) -> bool: ...

    def set_program(self, program: bytes | None) -> None: ...


class RootCgroup:
    def __init__(self, root: Path) -> None:
        self._folder = root / "sys/fs/cgroup"
        # The program that this process attached last, and the kernel's id for it.
        self._attached: tuple[bytes, int] | None = None

    def has_program(self) -> bool:
        with self._opened() as (_, earlier):
            return bool(earlier)

    def set_program(self, program: bytes | None) -> None:
        """Make this our only program. The old one goes last, so no card is open in between."""
        with self._opened() as (cgroup, earlier):
            if [self._attached] == [(program, number) for number in earlier]:
                return
            if program:
                with _descriptor(_load(program)) as new:
                    _bpf(_ATTACH, "IIII", cgroup, new, _DEVICE_HOOK, _ALLOW_MULTI)
                    self._attached = program, _info(new)[0]
            for old in earlier.values():
                _bpf(_DETACH, "III", cgroup, old, _DEVICE_HOOK)

    @contextmanager
    def _opened(self) -> Iterator[tuple[int, dict[int, int]]]:
        """Yield the cgroup's descriptor, and one for each program of ours there, by its id."""
        if not (self._folder / "cgroup.controllers").exists():
            raise OSError("/sys/fs/cgroup is not of cgroup v2")
        if (self._folder / "cgroup.type").exists():  # Every cgroup has this file but the root.
            raise OSError("the agent is in a container, and does not see the host's root cgroup")
        with ExitStack() as stack:
            cgroup = stack.enter_context(_descriptor(os.open(self._folder, os.O_RDONLY)))
            programs = {}
            for number in _attached_to(cgroup):
                program = stack.enter_context(_descriptor(_bpf(_OPEN_BY_ID, "I", number)[0]))
                if _info(program)[1] == _NAME:
                    programs[number] = program
            yield cgroup, programs


def _load(program: bytes) -> int:
    code, licence = ctypes.create_string_buffer(program), ctypes.create_string_buffer(b"")
    count = len(program) // INSTRUCTION.size
    pointers = map(ctypes.addressof, (code, licence))
    return _bpf(_LOAD, "IIQQ24x16s", _DEVICE_PROGRAM, count, *pointers, _NAME)[0]


def _attached_to(cgroup: int) -> list[int]:
    ids = (ctypes.c_uint32 * _MAX_ATTACHED)()
    _, answer = _bpf(_QUERY, "II8xQI", cgroup, _DEVICE_HOOK, ctypes.addressof(ids), len(ids))
    return list(ids)[: _QUERIED_COUNT.unpack_from(answer)[0]]


def _info(program: int) -> tuple[int, bytes]:
    """Return a program's id and its name."""
    info = ctypes.create_string_buffer(_INFO.size)
    _bpf(_GET_INFO, "IIQ", program, _INFO.size, ctypes.addressof(info))
    number, name = _INFO.unpack(info)
    return number, name


def _bpf(command: int, layout: str, *fields: int | bytes) -> tuple[int, bytes]:
    """Call bpf(2), and return its result and the attributes as the kernel left them."""
    if (syscall := _SYSCALLS.get(platform.machine())) is None:
        raise OSError(f"it is not supported on {platform.machine()}")
    attributes = ctypes.create_string_buffer(struct.pack(f"={layout}", *fields), _ATTRIBUTES_SIZE)
    result = _LIBC.syscall(
        ctypes.c_long(syscall), ctypes.c_long(command), attributes, ctypes.c_long(_ATTRIBUTES_SIZE)
    )
    if result < 0:
        raise OSError(
            f"bpf(2) says: {os.strerror(ctypes.get_errno())}. "
            "The agent needs CAP_SYS_ADMIN and CAP_NET_ADMIN, as its shipped unit has them"
        )
    return result, attributes.raw


@contextmanager
def _descriptor(number: int) -> Iterator[int]:
    try:
        yield number
    finally:
        os.close(number)
