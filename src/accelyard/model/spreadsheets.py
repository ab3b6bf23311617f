"""Text that stays text when a spreadsheet opens it."""

import csv
from collections.abc import Iterable
from typing import TextIO


def write_csv(file: TextIO, rows: Iterable[Iterable[str | float]]) -> None:
    csv.writer(file, lineterminator="\n").writerows(map(_not_a_formula, row) for row in rows)


def _not_a_formula(cell: str | float) -> str | float:
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
