"""Print rows as a table, JSON or CSV."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from accelyard.cli.options import Format
from accelyard.model.spreadsheets import write_csv

Row = dict[str, Any]
# Makes an item fit for a table or CSV. JSON has the item itself.
View = Callable[[Row], Row]


def show(
    rows: Sequence[Row],
    columns: Sequence[str],
    output: Format,
    *,
    view: View = dict,
    empty: str | None = None,
    whole: object = None,
) -> None:
    """`whole` is the answer that the rows are part of, if JSON is to have all of it."""
    if output == Format.JSON:
        print(json.dumps(rows if whole is None else whole, indent=2))
    elif output == Format.CSV:
        write_csv(sys.stdout, [columns, *_cells(map(view, rows), columns)])
    elif rows or empty is None:
        _table(
            [name.replace("_", " ").upper() for name in columns], _cells(map(view, rows), columns)
        )
    elif empty:
        say(empty)


def show_more(rows: list[Row], columns: Sequence[str], output: Format, first: bool = False) -> None:
    """For a stream, which has no end to wait for."""
    if output == Format.CSV:
        write_csv(sys.stdout, [*([columns] if first else []), *_cells(rows, columns)])
    elif output == Format.JSON:
        for row in rows:
            print(json.dumps(row))
    else:
        for cells in _cells(rows, columns):
            print("  ".join(cell or "-" for cell in cells))
    sys.stdout.flush()


def detail(item: Row, names: Sequence[str], output: Format, *, view: View = dict) -> None:
    """One item. As a table, it has a line for each field that is known."""
    if output != Format.TABLE:
        show([item], names, output, view=view, whole=item)
        return
    (cells,) = _cells([view(item)], names)
    _table([], [[n.replace("_", " "), c] for n, c in zip(names, cells, strict=True) if c])


def section(title: str, rows: Iterable[Row], columns: Sequence[str], output: Format) -> None:
    """More of the item that `detail` has shown, for people only."""
    if output == Format.TABLE and (found := list(rows)):
        print(f"\n{title}")
        show(found, columns, output)


def say(line: str) -> None:
    """On standard error, so that it never spoils what a script reads."""
    print(line, file=sys.stderr)


def _cells(rows: Iterable[Row], columns: Sequence[str]) -> list[list[str]]:
    return [[_cell(row[column]) for column in columns] for row in rows]


def _cell(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={one}" for key, one in value.items() if one is not None]
    text = (
        " ".join(value) if isinstance(value, list | tuple) else "" if value is None else str(value)
    )
    return "".join(c if c.isprintable() else " " for c in text)


def _table(headings: Sequence[str], rows: list[list[str]]) -> None:
    table = Table(box=None, pad_edge=False, show_header=bool(headings))
    for heading in headings or ("", ""):
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    # Into a pipe, a row stays on one line.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
