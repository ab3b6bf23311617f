"""The rule for migrations, as CONTRIBUTING.md gives it. Each function says what breaks it."""

import ast

import sqlalchemy as sa

from accelyard.store.admin import steps
from accelyard.store.admin.steps import Contraction, LearnValue, Retire, Step, WriteValue

_MAY_IMPORT = ("sqlalchemy", steps.__name__)


def of_source(text):
    """A migration is a list of steps, and has no code of its own that could do anything else."""
    for node in ast.walk(tree := ast.parse(text)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda):
            yield f"line {node.lineno} defines code"
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if hasattr(node, "module") else [n.name for n in node.names]
            yield from (f"it imports {name}" for name in names if not name.startswith(_MAY_IMPORT))
    assigned = (node.targets[0] for node in tree.body if isinstance(node, ast.Assign))
    if "STEPS" not in map(ast.unparse, assigned):
        yield "it has no STEPS"


def of_history(history, releases):
    """A contraction comes at least one release after the step that prepares for it."""
    for revision, listed in history:
        for step in listed:
            if not isinstance(step, Step):
                yield f"{revision}: {step!r} is not a step"
            elif isinstance(step, Contraction):
                prepared = [m.revision for m in history if step.prepared_by in m.steps]
                if not any(
                    max(prepared, default="~") <= release < revision for release in releases
                ):
                    yield f"{revision}: {step} needs {step.prepared_by} in an earlier release"


def retired(history):
    """Return the tables and columns that the database may have, though the code names them not."""
    listed = (step for migration in history for step in migration.steps)
    return {(f"accelyard_{step.table}", step.column) for step in listed if isinstance(step, Retire)}


def of_retired(conn, history, metadata):
    """The code must be able to do without what is retired, for as long as that is still there."""
    inspector = sa.inspect(conn)
    for table, name in sorted(retired(history), key=str):
        if table in metadata.tables and (name is None or name in metadata.tables[table].c):
            yield f"{table} {name or ''} is retired, and still in store/tables"
        if not inspector.has_table(table):
            continue
        keys = inspector.get_foreign_keys(table)
        if name is None and not all(key["options"].get("ondelete") for key in keys):
            yield f"the rows of {table} would keep others from being deleted"
        constrained = [key["constrained_columns"] for key in keys]
        constrained += [key["column_names"] for key in inspector.get_unique_constraints(table)]
        if any(name in names for names in constrained):
            yield f"{table} {name} is part of a constraint"
        for column in inspector.get_columns(table):
            if column["name"] == name and not (column["nullable"] or column["default"]):
                yield f"{table} {name} cannot be left out of a new row"


def of_values(released, enums, history, sources):
    """A stored enum never shrinks. A new member is read by one release, and written by the next."""
    listed = [step for migration in history for step in migration.steps]
    for enum, values in released.items():
        if lost := set(values) - set(enums.get(enum, ())):
            yield f"{enum} has lost {sorted(lost)}, which rows may have"
        for value in sorted(set(enums.get(enum, ())) - set(values)):
            if (step := LearnValue(enum, value)) not in listed:
                yield f"a migration needs {step}"
    for step in listed:
        if isinstance(step, LearnValue) and WriteValue(step.enum, step.value) not in listed:
            member = f"{step.enum}.{enums[step.enum][step.value]}"
            for path, text in sources():
                if member in text and _is_used_as_a_value(ast.parse(text), member):
                    yield f"{path} may store {member}, which it may only compare with as yet"


def _is_used_as_a_value(node, member):
    if isinstance(node, ast.Compare | ast.pattern):
        return False
    if isinstance(node, ast.Attribute) and ast.unparse(node) == member:
        return True
    return any(_is_used_as_a_value(child, member) for child in ast.iter_child_nodes(node))
