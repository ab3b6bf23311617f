"""Record what the agent must still know after a crash. Each entry is on disk before it counts."""

import fcntl
import json
import logging
import os
import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

import msgspec
from msgspec import Struct

from accelyard.config.secret_files import make_private_folder, write_secret
from accelyard.model.hardware.layouts import Layout
from accelyard.model.work import Result, WorkKind

LOG = logging.getLogger(__name__)
T = TypeVar("T")


class Bitstream(Struct, frozen=True):
    """An image that suits a card."""

    path: str
    sha256: str
    # The id of the function that the card shows once the image is written.
    function: str
    uuid: str | None = None


class Write(Struct, frozen=True):
    """A write that may have begun. Whatever is unknown is None."""

    before: str | None = None
    previous: Bitstream | None = None
    new: Bitstream | None = None


class Reshaping(Struct, frozen=True):
    """A change of layout that may have begun."""

    before: Layout
    boot_id: str
    # Why the new layout was given up. From then on, the old one is being put back.
    failure: str | None = None


class _EntryHeader(Struct, frozen=True):
    """The part of an entry that can be read even if this agent does not know its kind of work."""

    # None until the work begins, and in the entries of agents that only programmed and cleaned.
    kind: str | None = None


class Entry(_EntryHeader, frozen=True):
    # When the attempt's tools should have ended, on the wall clock.
    deadline: float = 0
    write: Write | None = None
    # The host's boot in which a reset or a check began.
    boot_id: str | None = None
    reshaping: Reshaping | None = None
    result: Result | None = None


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def entry(self, attempt: str) -> Entry:
        return self._load(f"attempt-{attempt}", Entry) or Entry()

    def unknown_kind(self, attempt: str) -> str | None:
        """Return the kind of the attempt's entry if it is unknown, as after a downgrade."""
        header = self._load(f"attempt-{attempt}", _EntryHeader)
        return header.kind if header and header.kind and not WorkKind.known(header.kind) else None

    def amend(self, attempt: str, **changes: object) -> None:
        self._save(f"attempt-{attempt}", msgspec.structs.replace(self.entry(attempt), **changes))

    def drop(self, attempt: str) -> None:
        (self._folder / f"attempt-{attempt}").unlink(missing_ok=True)

    def keep_only(self, attempts: Collection[str]) -> None:
        """Delete the entries of other attempts, except those that a newer agent may yet resume."""
        for path in self._folder.glob("attempt-*"):
            attempt = path.name.removeprefix("attempt-")
            if kind := self.unknown_kind(attempt):
                LOG.warning("%s is left alone: this agent does not know %r work.", path, kind)
            elif attempt not in attempts:
                path.unlink()

    def last_written(self, region: str) -> Bitstream | None:
        return self._load(f"region-{region}", Bitstream)

    def note_written(self, region: str, bitstream: Bitstream) -> None:
        self._save(f"region-{region}", bitstream)

    def images_in_use(self) -> set[Path]:
        """Return the images that a rollback would need."""
        written = (self._load(path.name, Bitstream) for path in self._folder.glob("region-*"))
        return {Path(bitstream.path) for bitstream in written if bitstream}

    @contextmanager
    def lock(self, name: str) -> Iterator["DeviceLock"]:
        make_private_folder(self._folder)
        with (self._folder / f"lock-{name}").open("ab") as file:
            try:
                yield DeviceLock(file)
            finally:
                # An explicit unlock also frees the lock of a daemon that a script left behind.
                fcntl.flock(file, fcntl.LOCK_UN)

    def _load(self, name: str, kind: type[T]) -> T | None:
        """Read an entry. A damaged one counts as missing, and the device is read instead."""
        with suppress(FileNotFoundError, msgspec.MsgspecError, UnicodeError):
            return msgspec.json.decode((self._folder / name).read_bytes(), type=kind)
        return None

    def _save(self, name: str, value: Struct) -> None:
        make_private_folder(self._folder)
        write_secret(self._folder / name, json.dumps(msgspec.to_builtins(value)))
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class DeviceLock:
    """A lock on a device. Tools inherit it, so after a crash it shows whether one still runs."""

    def __init__(self, file: IO[bytes]) -> None:
        self.descriptor = file.fileno()
        self._path = Path(file.name).resolve()

    def take(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def kill_holders(self) -> None:
        """Kill the lock's other holders, which can only be the tools of an earlier agent."""
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                for link in (process / "fd").iterdir():
                    info = process / "fdinfo" / link.name
                    is_leftover = link.readlink() == self._path and int(process.name) != os.getpid()
                    if is_leftover and "FLOCK" in info.read_text():
                        os.kill(int(process.name), signal.SIGKILL)
