"""Start a program, stand between it and the shell, and end as it did.

The program stays in this process's group, as under `time` or `flock`. So it has the terminal as
if the shell had started it, and the keyboard's signals reach it without help.
"""

# pathlib alone would add a tenth to the time that `run` takes.
# ruff: noqa: PTH113, PTH118

from __future__ import annotations

import ctypes
import errno
import marshal
import os
import signal
import time
from contextlib import suppress

from accelyard.cli.running.messages import say
from accelyard.client import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import NoReturn

CANNOT_RUN, NOT_FOUND = 126, 127
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_PASSED_ON = {
    *_STOPS,
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
    signal.SIGALRM,
    signal.SIGCONT,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGWINCH,
}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}


def check(name: str) -> int:
    """Return 0 if there is such a program. Otherwise say so, and return a shell's code for it."""
    paths = [name] if "/" in name else [os.path.join(path, name) for path in os.get_exec_path()]
    if any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths):
        return 0
    exists = os.path.exists if "/" in name else os.path.isfile
    return _refuse(name, errno.EACCES if any(map(exists, paths)) else errno.ENOENT)


class Child:
    def __init__(self, command: Sequence[str]) -> None:
        """Fork the process, which does nothing until `start`, and ends if this one ends first.

        So the claim can name it from the outset, and no program ever runs that is not watched.
        """
        # As `subprocess` gives it: negative for a signal. None while the program runs.
        self.code: int | None = None
        self._was_asked_to_stop = False
        self._others = _inherited_children()
        reader, self._go = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.close(self._go)
                os._exit(_become(command, reader))
            finally:
                os._exit(CANNOT_RUN)
        os.close(reader)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit codes are lost.

    def start(self, variables: Mapping[str, str | None]) -> None:
        """Run the program with these variables, of which None means unset."""
        signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        # The program's orphans become our children, so that we know if it has left any behind.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        with suppress(BrokenPipeError), os.fdopen(self._go, "wb") as pipe:
            pipe.write(marshal.dumps(dict(variables)))

    def attend(self, seconds: float) -> bool:
        """Handle one signal, or wait so long. Return whether any process of the program is left."""
        received = signal.sigtimedwait(_AWAITED, seconds)
        if received and received.si_signo != signal.SIGCHLD and self.code is None:
            self._was_asked_to_stop |= received.si_signo in _STOPS
            with suppress(ProcessLookupError, PermissionError):
                if not self._has_had(received):
                    os.kill(self.pid, received.si_signo)
        return self._reap()

    def attend_for(self, seconds: float) -> bool:
        """Wait so long for all of the program's processes to end. Return whether any is left."""
        deadline, any_left = time.monotonic() + seconds, self._reap()
        while any_left and (left := deadline - time.monotonic()) > 0:
            any_left = self.attend(left)
        return any_left

    def signal_all(self, *numbers: int) -> None:
        """Signal the program and all that it has started."""
        for pid in self._family():
            for number in numbers:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)

    def _family(self) -> list[int]:
        return processes.descendants(os.getpid(), self._others)

    def _has_had(self, received: signal.struct_siginfo) -> bool:
        """Tell whether the program got this signal too, or sent it. It must not get it twice."""
        if received.si_signo == signal.SIGCONT:
            # If it is stopped again already, then so are we about to be.
            return not processes.is_stopped(self.pid) or bool(signal.sigpending() & {*_STOPS})
        if received.si_code <= 0:  # A process sent it.
            return received.si_pid in self._family()
        # When a terminal hangs up, the kernel tells only the leader of its session.
        if received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid():
            return False
        return os.getpgid(self.pid) == os.getpgrp()

    def _reap(self) -> bool:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            except ChildProcessError:
                return False
            if not pid:
                return self.code is None or not self._others or bool(self._family())
            if pid == self.pid and os.WIFSTOPPED(status):
                self._stop_too(os.WSTOPSIG(status))
            elif pid == self.pid:
                self.code = os.waitstatus_to_exitcode(status)

    def _stop_too(self, number: int) -> None:
        """Stop as the program did, so that the shell takes the terminal back.

        A plain SIGSTOP is not followed, since its sender would continue only the program.
        """
        if number in _STOPS or self._was_asked_to_stop:
            number = number if number in _STOPS else signal.SIGTSTP
            signal.sigtimedwait(_STOPS, 0)  # The keyboard's own would stop us a second time.
            signal.raise_signal(number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            signal.pthread_sigmask(signal.SIG_BLOCK, {number})
        self._was_asked_to_stop = False


def end_as(code: int) -> NoReturn:
    """Exit with the code, or for a negative one die of that signal, so that a loop stops too."""
    if code < 0:
        _prctl(_PR_SET_DUMPABLE, 0)  # Our core must not replace the program's.
        with suppress(OSError):  # SIGKILL has no handler to take away.
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        signal.raise_signal(-code)
    os._exit(128 - code if code < 0 else code)


def _inherited_children() -> frozenset[int]:
    """Return the processes that the shell has left us, such as the `tee` of `2> >(tee log)`."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return frozenset()
    return frozenset(processes.descendants(os.getpid()))


def _become(command: Sequence[str], reader: int) -> int:
    """Wait for the variables, and replace this process with the program."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these for itself.
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    with os.fdopen(reader, "rb") as pipe:
        if not (message := pipe.read()):
            return 0
    merged = {**os.environ, **marshal.loads(message)}
    variables = {name: value for name, value in merged.items() if value is not None}
    try:
        os.execvpe(command[0], list(command), variables)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # A shell takes a file with no #! line for a script.
            os.execve("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', *command], variables)
        return _refuse(command[0], error.errno or errno.EACCES)


def _refuse(name: str, number: int) -> int:
    say(f"cannot run {name!r}: {os.strerror(number)}.")
    return NOT_FOUND if number == errno.ENOENT else CANNOT_RUN


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, value, 0, 0, 0)
