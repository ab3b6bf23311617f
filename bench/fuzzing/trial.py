"""Run inputs through one target under caps on time and memory, and keep what goes wrong."""

import hashlib
import json
import os
import resource
import signal
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from fuzzing.target import Target

# Of CPU, so that a busy machine makes no findings.
INPUT_SECONDS = 2
MEMORY_MIB = 1024
# An input that is too slow uses up the target's time, so a few of them end the run.
_MOST_SLOW = 2


class TooSlow(BaseException):
    """It is no `Exception`, so that a parser cannot take it for its own."""


class Trial:
    """It takes over its process, and ends it when the target's time is up."""

    def __init__(self, target: "Target", seconds: float, folder: Path, stage: str) -> None:
        self._target, self._folder, self._result = target, folder, folder / f"{stage}.json"
        self._runs = self._accepted = self._slow = 0
        # The file of the shortest input, by what went wrong and where.
        self._findings: dict[str, Path] = {}
        self._began = time.process_time()
        self._end = self._began + seconds
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_MIB << 20, MEMORY_MIB << 20))
        # This ends a loop in C, which no handler of a signal can interrupt.
        most = round(self._end) + 5 * INPUT_SECONDS
        resource.setrlimit(resource.RLIMIT_CPU, (most, most))
        signal.signal(signal.SIGPROF, _too_slow)
        self._latest = os.open(folder / "latest", os.O_WRONLY | os.O_CREAT)

    def run(self, data: bytes) -> None:
        # If the process dies, this file has the input that killed it.
        os.ftruncate(self._latest, os.pwrite(self._latest, data, 0))
        self._runs += 1
        try:
            signal.setitimer(signal.ITIMER_PROF, INPUT_SECONDS)
            try:
                self._accepted += self._target.accepts(data)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except (Exception, TooSlow) as error:
            self._slow += isinstance(error, TooSlow)
            self._keep(error, data)
        if time.process_time() > self._end or self._slow == _MOST_SLOW:
            self._finish()

    def _keep(self, error: BaseException, data: bytes) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "/accelyard/" in frame.filename] or frames
        what = type(error).__name__
        if isinstance(error, AssertionError):
            what += f" ({error})"
        else:
            what += f" at {Path(ours[-1].filename).name}:{ours[-1].lineno}"
        file = self._folder / f"finding-{hashlib.sha256(what.encode()).hexdigest()[:8]}"
        if what not in self._findings or len(data) < file.stat().st_size:
            self._findings[what] = file
            file.write_bytes(data)

    def _finish(self) -> NoReturn:
        result = {
            "runs": self._runs,
            "accepted": self._accepted,
            "cpu_s": time.process_time() - self._began,
            "findings": {what: str(file) for what, file in self._findings.items()},
        }
        self._result.write_text(json.dumps(result))
        os._exit(0)  # libFuzzer has no other way out.


def _too_slow(*_: object) -> NoReturn:
    raise TooSlow
