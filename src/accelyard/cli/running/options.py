"""Read a plain `run` command line without Typer, whose import takes longer than all of `run`.

Anything else, such as --help or a mistake, is left to Typer.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

# Each option, with its field in the API.
VALUES = {
    "--count": "count",
    "-n": "count",
    "--model": "models",
    "--min-memory": "min_memory",
    "--vendor": "vendor",
    "--host": "host",
    "--for": "duration",
    "--project": "project_id",
    "--key": "key",
    "--state-dir": "state_dir",
}
FLAGS = {
    "--mixed-models": "mixed_models",
    "--linked": "linked",
    "--near-nic": "near_nic",
    "--release-on-expiry": "release_on_expiry",
    "--no-wait": "no_wait",
}


def parse(words: Sequence[str]) -> tuple[list[str], dict[str, Any]] | None:
    """Return the command after `--` and the options' fields, or None if the line is not plain."""
    rest, fields = list(words), dict[str, "Any"]()
    while rest and (word := rest.pop(0)) != "--":
        if word in FLAGS:
            fields[FLAGS[word]] = True
            continue
        if not (word in VALUES and rest and rest[0]) or rest[0].startswith("-"):
            return None
        field, value = VALUES[word], rest.pop(0)
        if field == "models":
            fields.setdefault(field, []).append(value)
        elif field in fields or (field == "count" and not (value.isdecimal() and len(value) < 9)):
            return None
        else:
            fields[field] = int(value) if field == "count" else value
    return (rest, fields) if rest else None
