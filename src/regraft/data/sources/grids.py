"""A table file or a DataFrame as rows of text, before anything is made of its columns."""

import csv
import io
import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from regraft.data.listing import MOST_IMAGES
from regraft.errors import InputError
from regraft.storage import read_text

MAX_BYTES = 1_000_000_000
_MOST_CELLS = 200_000_000  # in the rectangle that a sheet's cells span, roughly
TEXT_SUFFIXES, SHEET_SUFFIXES = (".csv", ".tsv", ".txt"), (".xlsx", ".xls", ".ods")
SUFFIXES = (*TEXT_SUFFIXES, *SHEET_SUFFIXES, ".parquet", ".jsonl", ".ndjson")

Grid = Iterator[tuple[int, list[str]]]  # each row with the number that the user sees beside it


def readings(path: Path) -> Iterator[tuple[str, Grid]]:
    """Each way that the file could be a table: one a separator, or one a sheet, with its name."""
    _check_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in TEXT_SUFFIXES:
        text = read_text(path)
        yield from (("", _delimited(path, text, separator)) for separator in ",;\t|")
    elif suffix in SHEET_SUFFIXES:
        yield from _sheets(path)
    else:
        yield "", _parquet(path) if suffix == ".parquet" else _json_lines(path)


def grid_of_columns(columns: Mapping[Any, Sequence[Any]]) -> Grid:
    yield 0, [cell_text(name) for name in columns]
    for number, row in enumerate(zip(*columns.values(), strict=True), start=1):
        yield number, [cell_text(value) for value in row]


def cell_text(value: Any) -> str:
    """Whole numbers lose the `.0` that spreadsheets give them, and lists become JSON."""
    if isinstance(value, str):
        return value.strip()
    if hasattr(value, "tolist"):
        return cell_text(value.tolist())
    if isinstance(value, list | tuple | set):
        return json.dumps([cell_text(part) for part in value])
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None or str(value) in ("<NA>", "NaT") else str(value)


def _delimited(path: Path, text: str, separator: str) -> Grid:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for number, row in enumerate(reader, start=1):
            yield number, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}. Is a quote left open?"
        ) from None


def _sheets(path: Path) -> Iterator[tuple[str, Grid]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if path.suffix.lower() != ".xls":
            _check_unzipped(path)
        with CalamineWorkbook.from_path(path) as book:
            merges = path.suffix.lower() != ".ods"  # calamine does not read that format's
            sheets = {
                n: _cells(book.get_sheet_by_name(n, load_merged_cells=merges), merges)
                for n in book.sheet_names
            }
    except (CalamineError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path} as a spreadsheet: {error}.") from None
    for name, rows in sheets.items():
        yield name, enumerate(([*map(cell_text, row)] for row in rows), start=1)


def _check_unzipped(path: Path) -> None:
    """The reader holds every cell up to the last one used, and aborts the process if it cannot."""
    with zipfile.ZipFile(path) as zipped:
        parts = [part for part in zipped.infolist() if part.filename.endswith(".xml")]
        _check_size(path, sum(part.file_size for part in parts))
        for part in parts:
            filled = re.findall(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>', zipped.read(part))
            letters = max((len(column) for column, _ in filled), default=0)
            if 26**letters * max((int(row) for _, row in filled), default=0) > _MOST_CELLS:
                raise InputError(
                    f"{path} has a cell far from the others. Delete it, or save as CSV."
                )


def _cells(sheet: Any, merges: bool) -> list[list[Any]]:
    """A cell that is merged down several rows holds for each of them."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges or ()) if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _check_size(path: Path, size: int, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MOST_IMAGES:
        raise InputError(
            f"{path} holds over {MAX_BYTES / 1e9:g} GB or {MOST_IMAGES:,} rows, the limit for a "
            "label table."
        )


def _parquet(path: Path) -> Grid:
    import pyarrow
    from pyarrow import parquet

    try:
        about = parquet.read_metadata(path)
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        _check_size(path, size, about.num_rows)
        return grid_of_columns(parquet.read_table(path).to_pydict())
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _json_lines(path: Path) -> Grid:
    records = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            if line.strip():
                records[number] = {**json.loads(line)}
        except ValueError, TypeError, RecursionError:
            raise InputError(f"{path}, line {number}: this is not one JSON object.") from None

    names = list({name: None for record in records.values() for name in record})
    yield 0, names
    for number, record in records.items():
        yield number, [cell_text(record.get(name)) for name in names]
