"""Options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


ConfigFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--config-file",
        metavar="FILE",
        help="An INI file, such as cyborg.conf. May be repeated; a later one wins.",
    ),
]
StateDir = Annotated[
    Path | None,
    typer.Option(
        "--state-dir",
        metavar="DIR",
        help="Where tokens and the default database live. "
        "Default: state_path, or else ~/.local/state/accelyard.",
    ),
]
OutputFormat = Annotated[Format, typer.Option("--format", case_sensitive=False)]
Root = Annotated[
    Path,
    typer.Option(
        exists=True,
        file_okay=False,
        metavar="DIR",
        help="Read DIR/sys instead of /sys, and run only the vendors' tools that are under DIR.",
    ),
]
