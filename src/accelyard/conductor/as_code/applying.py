"""Check a whole file, and then make its changes one by one."""

import hashlib
from collections.abc import Callable

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from accelyard.conductor.as_code import mig_configs
from accelyard.conductor.as_code.difference import Difference
from accelyard.conductor.as_code.steps import AppliedFile, FileChange, FileToApply, Made, Step
from accelyard.model.as_code import document, fleet_file, mig_parted
from accelyard.model.as_code.document import Mistakes, Node
from accelyard.model.caller import Caller
from accelyard.model.errors import AccelyardError, Conflict, Invalid
from accelyard.store.database import Database
from accelyard.store.dry_run import DryRun


def apply(
    db: Database,
    caller: Caller,
    asked: FileToApply,
    require: Callable[[Caller, str], None],
    *,
    dry_run: bool,
) -> AppliedFile:
    """Make the fleet as the file says. `require` raises unless the caller passes a policy rule.

    Each change is a transaction of its own, so that a large file holds up no claim. All of them
    are first made and undone, which refuses just what they would.
    """
    root = document.parse(asked.text)
    steps, warnings, mistakes = db.read(_compare, caller, root, mig_parted.find(root), asked)
    for rule in sorted({rule for step in steps for rule in step.rules}):
        require(caller, rule)
    changes = []
    for step in steps:
        with mistakes.at(step.at):
            rehearsed = DryRun(db).write(step.make, caller)
            changes.append(replace(step.change, warnings=rehearsed.warnings))
    mistakes.refuse_if_any()
    digest = hashlib.sha256(msgspec.json.encode([step.change for step in steps])).hexdigest()
    if asked.digest not in (None, digest):
        raise Conflict("The difference is no longer the one that was shown. Look at it again.")
    failure = None
    for number, step in enumerate(() if dry_run else steps):
        try:
            changes[number] = _done(step, db.write(step.make, caller))
        except AccelyardError as error:
            changes[number] = replace(step.change, state="failed")
            failure = (
                f"{step.at.located(error)} It stopped there, after {number} of {len(steps)} "
                "changes. Those stay. Apply the file again for the rest."
            )
            break
    return AppliedFile(changes=changes, failure=failure, warnings=warnings, digest=digest)


def _compare(
    conn: Connection, caller: Caller, root: Node, of_nvidia: Node | None, asked: FileToApply
) -> tuple[list[Step], list[str], Mistakes]:
    mistakes = Mistakes()
    if of_nvidia:
        file, warnings = mig_configs.as_fleet_file(conn, of_nvidia, asked, mistakes)
    elif asked.config is not None or asked.hosts or asked.selector is not None:
        raise Invalid("--config, --host and --selector are for a file of mig-parted's.")
    else:
        file, warnings = fleet_file.read(root, mistakes), []
        if asked.prune:  # An entry that could not be read would seem to have been left out.
            mistakes.refuse_if_any()
    difference = Difference(conn, caller, file, asked, mistakes)
    return difference.steps, [*warnings, *difference.warnings], mistakes


def _done(step: Step, made: Made) -> FileChange:
    return replace(step.change, state="done", warnings=made.warnings, layout=made.layout)
