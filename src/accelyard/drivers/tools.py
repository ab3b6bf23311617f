"""Run vendors' tools: as short-lived processes, without a shell, and never past a deadline."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from accelyard.model.errors import AccelyardError
from accelyard.model.names import printable
from accelyard.model.work import MAX_LOG

MAX_OUTPUT = 16 << 20
QUERY_S = 15
_FOLDERS = (
    "usr/local/sbin",
    "usr/local/bin",
    "usr/sbin",
    "usr/bin",
    "sbin",
    "bin",
    "opt/xilinx/xrt/bin",
    "opt/rocm/bin",
)


class DriverError(AccelyardError):
    """Something that a driver could not do. The operator sees the message as it is."""

    code = "driver_error"


class CannotReset(DriverError):
    """There is no safe way to reset the card as it is set up, so it is no use to try again."""


class ToolResult(NamedTuple):
    # The exit status, or None if the tool was killed at its deadline.
    status: int | None
    output: bytes
    errors: str

    def check(self, name: str) -> bytes:
        """Return the output, or raise DriverError if the tool failed."""
        if self.status == 0:
            return self.output
        last = last_line(self.errors) or last_line(self.output.decode(errors="replace"))
        raise DriverError(f"{name} {ending(self.status)}" + (f": {last}" if last else ""))


class Tools:
    def __init__(self, root: Path) -> None:
        # Under any other root, only its own tools are found: a real one would act on real cards.
        own = os.get_exec_path() if root.resolve() == Path("/") else []
        self._path = os.pathsep.join(
            [*own, *(str(root.absolute() / folder) for folder in _FOLDERS)]
        )

    def find(self, name: str) -> str | None:
        return shutil.which(name, path=self._path)

    def query(self, *argv: str | Path) -> bytes:
        """Run a tool that only reads, and return its output. Raise DriverError if it fails."""
        return self.execute(argv, QUERY_S).check(str(argv[0]))

    def execute(
        self,
        argv: Sequence[str | Path],
        seconds: float,
        keep_open: Sequence[int] = (),
        source: int = subprocess.DEVNULL,
    ) -> ToolResult:
        program = self.find(str(argv[0]))
        if program is None:
            raise DriverError(f"{argv[0]} is not installed")
        # Output goes to files, not pipes, so that a tool that is writing outlives the agent's
        # crash.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = start([program, *argv[1:]], source, output, errors, keep_open)
            try:
                status = process.wait(max(seconds, 0))
            except subprocess.TimeoutExpired:
                status = None
                kill(process)
            output.seek(0)
            return ToolResult(status=status, output=output.read(MAX_OUTPUT), errors=tail(errors))


class Job:
    """Runs a driver's tools for one piece of work, and keeps the deadline and the log."""

    def __init__(
        self,
        tools: Tools,
        seconds: float,
        progress: Callable[[str, int | None], None] = lambda note, percent: None,
        keep_open: Sequence[int] = (),
    ) -> None:
        self.text = ""
        # The card's lock. Tools inherit it, so it is held while any of them runs.
        self.keep_open = keep_open
        self._tools = tools
        self._deadline = time.monotonic() + seconds
        self._progress = progress

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def progress(self, note: str, percent: int | None = None) -> None:
        self._progress(note, percent)

    def log(self, text: str) -> None:
        """Add text to the log. The end of the log is kept, and is shown with a failure."""
        if text.strip():
            self.text = f"{self.text}{text.rstrip()}\n"[-MAX_LOG:]

    def run(self, *argv: str | Path) -> str:
        """Run a tool, log what it says, and return its output. Raise DriverError if it fails."""
        return self._run(argv, subprocess.DEVNULL, "")

    def write(self, file: Path, text: str) -> None:
        """Write to a file of the kernel's, through `tee`.

        Such a write may block for good. A process can be given up at the deadline, and holds the
        card's lock until the write has ended, even after the agent's crash.
        """
        with tempfile.TemporaryFile() as source:
            os.pwrite(source.fileno(), f"{text}\n".encode(), 0)
            self._run(("tee", file.absolute()), source.fileno(), f"echo {shlex.quote(text)} | ")

    def _run(self, argv: Sequence[str | Path], source: int, shown_before: str) -> str:
        self._check_time()
        self.log(f"$ {shown_before}{shlex.join(map(str, argv))}")
        run = self._tools.execute(argv, self.seconds_left, self.keep_open, source)
        self.log(output := run.output.decode(errors="replace"))
        self.log(run.errors)
        run.check(Path(argv[0]).name)
        return output

    def sleep(self, seconds: float) -> None:
        """Sleep, and raise DriverError once the deadline has passed, to end any polling loop."""
        time.sleep(max(min(seconds, self.seconds_left), 0))
        self._check_time()

    def _check_time(self) -> None:
        if self.seconds_left <= 0:
            raise DriverError("it did not finish by its deadline")


def start(
    argv: Sequence[str | Path],
    source: int,
    output: IO[bytes] | int,
    errors: IO[bytes],
    keep_open: Sequence[int],
) -> subprocess.Popen[bytes]:
    """Start a process in a session of its own.

    It can then be killed together with its children, and Ctrl-C does not reach it.
    """
    try:
        return subprocess.Popen(
            argv,
            stdin=source,
            stdout=output,
            stderr=errors,
            pass_fds=keep_open,
            start_new_session=True,
        )
    except OSError as error:
        raise DriverError(f"cannot run {argv[0]}: {error.strerror}") from None


def kill(process: subprocess.Popen[bytes]) -> None:
    """Kill a process and its children. One that is stuck in the kernel is not waited for."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(2)


def ending(status: int | None) -> str:
    """Describe how a process ended, given its exit status."""
    if status is None:
        return "did not finish by its deadline, and was killed"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def tail(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), MAX_LOG, max(size - MAX_LOG, 0)).decode(errors="replace")


def last_line(text: str) -> str:
    return printable(text.strip().rpartition("\n")[2], 300)


def explain(error: BaseException) -> str:
    """Return one line for the operator, whatever a driver raised."""
    text = str(error) if isinstance(error, AccelyardError | OSError) else repr(error)
    return printable(text, 900) or "no reason given"
