"""Read the cells of a file that a spreadsheet or a learning system has saved."""

import codecs
import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice

from accelyard.model.errors import Invalid

MAX_BYTES = 4 << 20
MAX_UNPACKED = 32 << 20
MAX_ROWS = 20_000
MAX_COLUMNS = 500

# Each row has the number of its line in the file, or of its row in the sheet.
Sheet = list[tuple[int, list[str]]]

USUAL_SEPARATORS = ",;\t|"
# These also stand inside headings and names, so they count only if no usual one makes a list.
RARE_SEPARATORS = ": "
_SAVE_AS = "Save it as CSV or as an Excel workbook (.xlsx)."


def readings(data: bytes, separators: str) -> Iterator[Sheet]:
    """Yield each sheet of a workbook, or a text's rows once for each of these separators."""
    if len(data) > MAX_BYTES:
        raise Invalid(f"A class list may be at most {MAX_BYTES >> 20} MiB.")
    if is_workbook(data):
        yield from _workbook(data)
        return
    text = _text(data)
    # Excel takes a first line such as `sep=;` as the name of the separator.
    named = re.match(r"sep=(.)[\r\n]", text)
    for separator in named[1] if named else separators:
        if separator in text or separator == separators[0]:
            yield _rows(text, separator)


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\3\4")


def _text(data: bytes) -> str:
    """Decode a file in one of the encodings that Excel saves: UTF-8, UTF-16 or Windows' own."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    if "\0" in text:
        raise Invalid(f"That file is neither text nor a workbook that can be read. {_SAVE_AS}")
    return text.removesuffix("\x1a")


def _rows(text: str, separator: str) -> Sheet:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def numbered() -> Iterator[tuple[int, list[str]]]:
        line = 1
        for row in reader:
            # A quotation mark that is never closed would swallow everyone after it.
            if reader.line_num > line and lines.tell() == len(text) and text.count('"') % 2:
                raise Invalid(f"Line {line}: a quotation mark is never closed.")
            yield line, row
            line = reader.line_num + 1

    try:
        return _limited(numbered())
    except csv.Error as error:
        raise Invalid(f"Line {reader.line_num} cannot be read: {error}.") from None


def _workbook(data: bytes) -> list[Sheet]:
    import openpyxl  # This import is slow.

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED:
                raise Invalid(f"A workbook may unpack to at most {MAX_UNPACKED >> 20} MiB.")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = []
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # Exports often misstate them.
                rows = (
                    ["" if cell is None else str(cell) for cell in row[:MAX_COLUMNS]]
                    for row in sheet.iter_rows(values_only=True)
                )
                sheets.append(_limited(enumerate(rows, 1)))
            return sheets
    except Invalid:
        raise
    except Exception:  # A damaged file can fail anywhere in the library, with any error.
        raise Invalid(f"That workbook cannot be read. {_SAVE_AS}") from None


def _limited(rows: Iterator[tuple[int, list[str]]]) -> Sheet:
    """Return the rows that are not empty, with their cells tidied."""
    tidy = ((line, [*map(_tidy, row[:MAX_COLUMNS])]) for line, row in rows)
    sheet = list(islice(((line, row) for line, row in tidy if any(row)), MAX_ROWS + 1))
    if len(sheet) > MAX_ROWS:
        raise Invalid(f"A class list may have at most {MAX_ROWS} rows.")
    return sheet


def _tidy(cell: str) -> str:
    cell = " ".join(re.sub("[\u200b\u200e\u200f\ufeff]", "", cell).split())
    # These two forms keep a spreadsheet from taking text for a number or a formula.
    return re.sub(r'^="(.*)"$', r"\1", cell).removeprefix("'")
