"""The finished rounds of a long run, a file for each, so that it can be stopped and go on."""

import fcntl
import itertools
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from chaos.stack import stop_all
from oslab import LabError
from oslab.layout import Lab

Result = dict[str, Any]
_SUMS = ("operations", "sharing_operations", "faults", "violations", "seconds")


class Tally:
    """Several runs may share a folder, and each then takes the next round that nobody has."""

    def __init__(self, folder: Path | None) -> None:
        """With no folder, nothing is kept."""
        self._folder = folder
        self._unsaved: list[Result] = []
        if folder:
            folder.mkdir(parents=True, exist_ok=True)

    @property
    def rounds(self) -> list[Result]:
        if not self._folder:
            return self._unsaved
        return [_read(path) for path in sorted(self._folder.glob("round-*.json"))]

    def add(self, result: Result) -> None:
        if not self._folder:
            self._unsaved.append(result)
            return
        name = f"{result['round']:04}"
        (draft := self._folder / f"draft-{name}").write_text(json.dumps(result) + "\n")
        draft.replace(self._folder / f"round-{name}.json")

    def totals(self) -> Result:
        calls: dict[str, Counter[str]] = defaultdict(Counter)
        counted: dict[str, Counter[str]] = defaultdict(Counter)
        for result in (rounds := self.rounds):
            for kind, outcomes in result["calls"].items():
                calls[kind].update(outcomes)
            for name in ("outcomes", "fault_kinds", "cpu_s"):
                counted[name].update({key: round(n) for key, n in result[name].items()})
            counted["set_ups"][f"{result['database']}, {result['placement']} Placement"] += 1
            counted["commits"][result["commit"]] += 1
        sums = {name: sum(result[name] for result in rounds) for name in _SUMS}
        return {
            "rounds": len(rounds),
            **sums,
            "sharing_share": round(sums["sharing_operations"] / max(sums["operations"], 1), 4),
            "calls": calls,
            **counted,
            "rounds_with_violations": [r["round"] for r in rounds if r["violations"]],
        }

    @contextmanager
    def next_round(self, folder: Path) -> Iterator[int]:
        """Take the first round that is neither finished nor running, to run it in a folder."""
        if not self._folder:
            yield len(self._unsaved) + 1
            return
        with ExitStack() as running:
            with (self._folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                marks = list(self._folder.glob("running-*"))
                taken = {int(m.name.partition("-")[2]) for m in marks if not _clear_up(m)}
                taken |= {result["round"] for result in self.rounds}
                number = next(n for n in itertools.count(1) if n not in taken)
                path = self._folder / f"running-{number:04}"
                mark = running.enter_context(path.open("w"))
                fcntl.flock(mark, fcntl.LOCK_EX)
                print(folder, end="", file=mark, flush=True)
                running.callback(path.unlink)
            yield number


def _clear_up(path: Path) -> bool:
    """Stop a round's servers if its runner was killed. Return False if the round still runs."""
    with suppress(FileNotFoundError), path.open() as mark:  # It may have ended just now.
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if folder := mark.read():
            print(f"clearing up after an unfinished round: {folder}", file=sys.stderr)
            stop_all(Lab(Path(folder), Path(), 0))
        path.unlink()
    return True


def _read(path: Path) -> Result:
    try:
        result: Result = json.loads(path.read_text())
    except ValueError:
        raise LabError(f"{path} is damaged: delete it, and its round will not count") from None
    return result
