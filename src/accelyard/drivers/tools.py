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
    *("usr/local/sbin", "usr/local/bin", "usr/sbin", "usr/bin", "sbin", "bin"),
    *("opt/xilinx/xrt/bin", "opt/rocm/bin"),
)


class DriverError(AccelyardError):
    """Something that a driver could not do. The operator sees the message as it is."""

    code = "driver_error"


class Ended(NamedTuple):
    # None if it was killed at its deadline.
    status: int | None
    output: bytes
    errors: str

    def check(self, name: str) -> bytes:
        if self.status == 0:
            return self.output
        last = last_line(self.errors) or last_line(self.output.decode(errors="replace"))
        raise DriverError(f"{name} {ending(self.status)}" + (f": {last}" if last else ""))


class Tools:
    def __init__(self, root: Path) -> None:
        # Under any other root, only its own tools are found: a real one would act on real cards.
        own = os.get_exec_path() if root.resolve() == Path("/") else []
        self._path = os.pathsep.join([*own, *(str(root.absolute() / one) for one in _FOLDERS)])

    def find(self, name: str) -> str | None:
        return shutil.which(name, path=self._path)

    def query(self, *argv: str | Path) -> bytes:
        """The output of a tool that only reads. Raises DriverError."""
        return self.execute(argv, QUERY_S).check(str(argv[0]))

    def execute(
        self, argv: Sequence[str | Path], seconds: float, keep_open: Sequence[int] = ()
    ) -> Ended:
        program = self.find(str(argv[0]))
        if program is None:
            raise DriverError(f"{argv[0]} is not installed")
        # Files, not pipes: a tool in the middle of a write must outlive a crash of the agent.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = start([program, *argv[1:]], subprocess.DEVNULL, output, errors, keep_open)
            try:
                status = process.wait(max(seconds, 0))
            except subprocess.TimeoutExpired:
                status = None
                kill(process)
            output.seek(0)
            return Ended(status, output.read(MAX_OUTPUT), tail(errors))


class Job:
    """What a driver is handed for one piece of work. It keeps the deadline and the log."""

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
        """The end of the log is kept, and shown with a failure."""
        if text.strip():
            self.text = f"{self.text}{text.rstrip()}\n"[-MAX_LOG:]

    def run(self, *argv: str | Path) -> str:
        """Run a tool, and log what it says. Raises DriverError unless it exits with 0."""
        self._check_time()
        self.log(f"$ {shlex.join(map(str, argv))}")
        ended = self._tools.execute(argv, self.seconds_left, self.keep_open)
        self.log(output := ended.output.decode(errors="replace"))
        self.log(ended.errors)
        ended.check(Path(argv[0]).name)
        return output

    def sleep(self, seconds: float) -> None:
        """Raises DriverError once the deadline has passed, which so ends any polling loop."""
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
    """In a session of its own, so that it can be killed with its children, and not by Ctrl-C."""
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
    """One that is stuck in the kernel cannot be killed, and is not waited for."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(2)


def ending(status: int | None) -> str:
    if status is None:
        return "did not finish by its deadline, and was killed"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def tail(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), MAX_LOG, max(size - MAX_LOG, 0)).decode(errors="replace")


def last_line(text: str) -> str:
    return printable(text.strip().rpartition("\n")[2], 300)


def explain(error: BaseException) -> str:
    """One line for the operator, whatever a driver raised."""
    text = str(error) if isinstance(error, AccelyardError | OSError) else repr(error)
    return printable(text, 900) or "no reason given"
