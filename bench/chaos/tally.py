"""The finished rounds of a long run, a file for each, so that it can be stopped and go on."""

import fcntl
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chaos.stack import stop_all
from oslab import LabError
from oslab.layout import Lab

Result = dict[str, Any]
_SUMS = ("operations", "sharing_operations", "faults", "violations", "seconds")


class Tally:
    def __init__(self, folder: Path | None) -> None:
        """With no folder, nothing is kept."""
        self._folder = folder
        self.rounds: list[Result] = []
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            self.rounds = [_read(path) for path in sorted(folder.glob("round-*.json"))]

    @property
    def next_number(self) -> int:
        return max((int(result["round"]) for result in self.rounds), default=0) + 1

    def add(self, result: Result) -> None:
        self.rounds.append(result)
        if self._folder:
            (draft := self._folder / "draft").write_text(json.dumps(result, indent=2) + "\n")
            draft.replace(self._folder / f"round-{result['round']:04}.json")

    def totals(self) -> Result:
        calls: dict[str, Counter[str]] = defaultdict(Counter)
        counted: dict[str, Counter[str]] = defaultdict(Counter)
        for result in self.rounds:
            for kind, outcomes in result["calls"].items():
                calls[kind].update(outcomes)
            for name in ("outcomes", "fault_kinds", "cpu_s"):
                counted[name].update({key: round(n) for key, n in result[name].items()})
            counted["set_ups"][f"{result['database']}, {result['placement']} Placement"] += 1
            counted["commits"][result["commit"]] += 1
        sums = {name: sum(result[name] for result in self.rounds) for name in _SUMS}
        return {
            "rounds": len(self.rounds),
            **sums,
            "sharing_share": round(sums["sharing_operations"] / max(sums["operations"], 1), 4),
            "calls": calls,
            **counted,
            "rounds_with_violations": [r["round"] for r in self.rounds if r["violations"]],
        }

    @contextmanager
    def running_in(self, folder: Path) -> Iterator[None]:
        """Note a round's folder while it runs, and clear up after a runner that was killed."""
        if not self._folder:
            yield
            return
        link = self._folder / "running"
        if link.is_symlink():
            print(f"clearing up after an unfinished round: {link.readlink()}", file=sys.stderr)
            stop_all(Lab(link.readlink(), Path(), 0))
            link.unlink()
        link.symlink_to(folder)
        try:
            yield
        finally:
            link.unlink()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Refuse to share the folder with another run."""
        if not self._folder:
            yield
            return
        with (self._folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LabError(f"another run is using {self._folder}") from None
            yield


def _read(path: Path) -> Result:
    try:
        result: Result = json.loads(path.read_text())
    except ValueError:
        raise LabError(f"{path} is damaged: delete it, and its round will not count") from None
    return result
