"""Name processes so that the host's agent can tell later whether they still run."""

# pathlib alone would add a tenth to the time that `run` takes.
# ruff: noqa: PTH115, PTH123, PTH208

from __future__ import annotations

import os


def boot_id() -> str | None:
    """Return the id that the kernel has until it stops. It is the same in every container."""
    return read("/proc/sys/kernel/random/boot_id").decode().strip() or None


def pid_namespace(pid: int | str = "self") -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/ns/pid")
    except OSError:
        return None


def started(pid: int) -> int | None:
    """Return when a process started, in ticks since the boot, or None if it has ended."""
    fields = _status(pid)
    # A process is also shown as a zombie when only its first thread has ended.
    has_ended = not fields or (fields[0] in (b"Z", b"X") and int(fields[17]) <= 1)
    return None if has_ended else int(fields[19])


def is_stopped(pid: int) -> bool:
    return _status(pid)[:1] == [b"T"]


def every() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def descendants(ancestor: int, without: frozenset[int] = frozenset()) -> list[int]:
    """List a process's descendants, leaving out those in `without` and theirs."""
    children: dict[int, list[int]] = {}
    for pid in every():
        if pid not in without and (fields := _status(pid)):
            children.setdefault(int(fields[1]), []).append(pid)
    family = children.pop(ancestor, [])
    for pid in family:
        family += children.pop(pid, [])
    return family


def describe(*pids: int, here: bool) -> dict[str, object]:
    """Return a claim's `program`. Without Linux's /proc, it names no machine and no process."""
    starts = {pid: started(pid) for pid in pids}
    return {
        "boot_id": boot_id(),
        "pid_namespace": pid_namespace(),
        "uid": os.geteuid(),
        "processes": [{"pid": pid, "started": at} for pid, at in starts.items() if at is not None],
        "here": here,
    }


def read(path: str) -> bytes:
    """Read a file of /proc. That of a process which has ended, or is hidden, is empty."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _status(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the name, which may itself hold any character."""
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
