"""Fuzz Accelyard's parsers. The exit status is 1 if there is a finding."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from fuzzing import planted
from fuzzing.targets import TARGETS
from rig.text import print_table

# Each stage's share of a target's time.
STAGES = {"mutate": 0.75, "stretch": 0.25}
Results = dict[str, dict[str, Any]]


def fuzz(
    names: list[str], seconds: float, seed: int, folder: Path, *first_in_path: Path
) -> Results:
    path = [*first_in_path, Path(__file__).parents[1]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    for stage, share in STAGES.items():
        arguments = map(str, (stage, share * seconds, seed, folder, *names))
        command = [sys.executable, "-m", "fuzzing.stages", *arguments]
        subprocess.run(command, env=environment, check=True)
    return {name: {stage: _result(folder / name, stage) for stage in STAGES} for name in names}


def _result(folder: Path, stage: str) -> Any:
    if (file := folder / f"{stage}.json").exists():
        return json.loads(file.read_text())
    died = {f"Its process died: see {folder / stage}.log": str(folder / f"finding-{stage}")}
    return {"runs": 0, "accepted": 0, "cpu_s": 0, "findings": died}


def _findings(stages: dict[str, Any]) -> dict[str, str]:
    return {what: file for stage in stages.values() for what, file in stage["findings"].items()}


def _report(results: Results) -> bool:
    figures = {
        name: (
            stages["mutate"]["runs"],
            stages["mutate"]["accepted"],
            stages["stretch"]["runs"],
            round(sum(stage["cpu_s"] for stage in stages.values())),
            len(_findings(stages)),
        )
        for name, stages in results.items()
    }
    rows = [*figures.items(), ("all", map(sum, zip(*figures.values(), strict=True)))]
    print_table([
        ["target", "mutated", "accepted", "stretched", "CPU s", "findings"],
        *([name, *(f"{figure:,}" for figure in row)] for name, row in rows),
    ])  # fmt: skip
    for name, stages in results.items():
        for what, file in _findings(stages).items():
            print(f"{name}: {what}: {file}")
    return not any(map(_findings, results.values()))


def _catches_plants(seconds: float, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        planted.faulty_copy(Path(scratch))
        names = [plant.target for plant in planted.PLANTS.values()]
        results = fuzz(names, seconds, seed, Path(scratch, "runs"), Path(scratch))
    caught = {
        kind: [
            what for what in _findings(results[plant.target]) if what.startswith(plant.caught_as)
        ]
        for kind, plant in planted.PLANTS.items()
    }
    print_table([[kind, found[0] if found else "MISSED"] for kind, found in caught.items()])
    return all(caught.values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="fuzzing", description=__doc__)
    add = parser.add_argument
    add("--targets", nargs="+", choices=TARGETS, default=list(TARGETS), metavar="NAME")
    add("--seconds", type=float, default=10, help="of CPU for each target (default: %(default)s)")
    add("--seed", type=int, default=1, help="default: %(default)s")
    add("--folder", type=Path, default=Path("build/fuzzing"), help="default: %(default)s")
    add("--planted", action="store_true", help="show that planted faults are caught")
    add("--replay", type=Path, metavar="FILE", help="run one finding again, with no cap")
    args = parser.parse_args()
    if args.replay:
        if not (target := TARGETS.get(args.replay.absolute().parent.name)):
            parser.error("the file must be in a folder that has its target's name")
        print("accepted" if target.accepts(args.replay.read_bytes()) else "refused")
    elif args.planted:
        sys.exit(not _catches_plants(args.seconds, args.seed))
    else:
        sys.exit(not _report(fuzz(args.targets, args.seconds, args.seed, args.folder)))


main()
