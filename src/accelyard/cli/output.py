"""Print rows as a table, JSON or CSV."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from accelyard.cli.options import Format


def show(rows: Sequence[Mapping[str, object]], columns: Sequence[str], output: Format) -> None:
    if output == Format.JSON:
        print(json.dumps(rows, indent=2))
        return
    cells = [[_cell(row[column]) for column in columns] for row in rows]
    if output == Format.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([columns, *([_not_a_formula(cell) for cell in row] for row in cells)])
        return
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column.replace("_", " ").upper(), overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    # Into a pipe, a row stays on one line.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def _cell(value: object) -> str:
    if isinstance(value, list | tuple):
        return " ".join(value)
    return "" if value is None else str(value)


def _not_a_formula(cell: str) -> str:
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
