"""Start a scheduler's daemons, and programs under it."""

import pwd
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Words = Sequence[str | Path]


@dataclass(frozen=True)
class Launcher:
    """A command that runs a program on one GPU."""

    name: str
    argv: Words
    env: Mapping[str, str]
    cwd: Path
    # Whom to run as, in place of root.
    account: pwd.struct_passwd | None = None

    def start(self, *command: str, quiet: bool = False) -> "subprocess.Popen[str]":
        errors = subprocess.DEVNULL if quiet else subprocess.PIPE
        return self.spawn((*self.argv, *command), stdout=subprocess.PIPE, stderr=errors)

    def spawn(self, argv: Words, **files: Any) -> "subprocess.Popen[str]":
        ids: dict[str, Any] = {}
        if account := self.account:
            ids = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        return subprocess.Popen(
            argv, env=self.env, cwd=self.cwd, stdin=subprocess.DEVNULL, text=True, **ids, **files
        )


@contextmanager
def daemon(like: Launcher, argv: Words, log: Path) -> Iterator[None]:
    with log.open("w") as file:
        process = like.spawn(argv, stdout=file, stderr=file)
    try:
        yield
    finally:
        process.terminate()
        try:
            process.wait(20)
        finally:
            process.kill()
