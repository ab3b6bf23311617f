"""Made-up vendors' tools: executables that take the real command lines and change the tree.

A plan tells a tool how to carry out its next change. Its words are taken in order:

    work     make the change         spoil    leave it half made
    sleep=N  wait N seconds          gate     wait until `open_gate` is called
    fail     exit with an error      hang     do not end

With no plan left, a tool just works. One whose plan lacks `work` and `fail` lies.
"""

import os
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from accelyard.simulation.machine import OWN_FOLDER, write

# This maps each tool to its module, which has a function named after the tool.
TOOLS = {
    **dict.fromkeys(("fpgaconf", "fpgasupdate", "xbmgmt", "xrt-smi"), "fpga"),
    **dict.fromkeys(("nvme", "blkdiscard", "shred"), "nvme"),
    **dict.fromkeys(("dmsetup", "mdadm"), "volumes"),
    **dict.fromkeys(("tee", "sriov-manage"), "sysfs"),
    "amd-smi": "amd_smi",
    "mdevctl": "mdevctl",
    "nvidia-smi": "nvidia_smi",
}
# No wait lasts longer, so that a tool whose test has died does not stay for ever.
_LONGEST_S = 300


class Toolbox(NamedTuple):
    root: Path

    def install(self, *names: str) -> None:
        for name in names or TOOLS:
            argv = [sys.executable, "-P", "-m", __name__, str(self.root.absolute()), name]
            write(path := self.root / "usr/bin" / name, f'#!/bin/sh\nexec {shlex.join(argv)} "$@"')
            path.chmod(0o755)

    def plan(self, name: str, *plans: str) -> None:
        """Set one plan for each of the tool's next changes."""
        write(self._file(f"{name}.plans"), "\n".join(plans))

    def changes(self) -> list[str]:
        """Return the command line of each change that a tool was asked to make."""
        return self._lines("changes")

    def at_gate(self) -> int | None:
        """Return the process id of the tool that is waiting at the gate, if any."""
        return next(map(int, self._lines("gate")), None)

    def open_gate(self) -> None:
        self._file("gate").unlink()

    def change(
        self, name: str, work: Callable[[], object], spoil: Callable[[], object], status: int = 1
    ) -> None:
        """Make a change as the tool's next plan says. Only the simulated tools call this.

        `status` is what the tool exits with if the plan says `fail`.
        """
        write(self._file("changes"), "\n".join([*self.changes(), shlex.join(sys.argv[2:])]))
        plan, *rest = self._lines(f"{name}.plans") or ["work"]
        self.plan(name, *rest)
        for word in plan.split():
            match word.partition("="):
                case "work", _, _:
                    work()
                case "spoil", _, _:
                    spoil()
                case "sleep", _, seconds:
                    time.sleep(float(seconds))
                case "hang", _, _:
                    time.sleep(_LONGEST_S)
                case "gate", _, _:
                    self._wait_at_gate()
                case "fail", _, _:
                    give_up(f"{name}: simulated failure", status)
                case _:
                    give_up(f"{name}: a plan cannot say {word!r}", 2)

    def _wait_at_gate(self) -> None:
        write(self._file("gate"), os.getpid())
        deadline = time.monotonic() + _LONGEST_S
        while self.at_gate() and time.monotonic() < deadline:
            time.sleep(0.02)

    def _lines(self, name: str) -> list[str]:
        with suppress(FileNotFoundError):
            return list(filter(None, self._file(name).read_text().splitlines()))
        return []

    def _file(self, name: str) -> Path:
        return self.root / OWN_FOLDER / name


def give_up(message: str, status: int = 1) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
