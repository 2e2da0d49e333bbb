"""A table file or a DataFrame as rows of text, before anything is made of its columns."""

import csv
import io
import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import IO, Any

from regraft.data.listing import MOST_IMAGES
from regraft.data.sources.tree import has_image_name
from regraft.errors import InputError
from regraft.storage import read_text

MAX_BYTES = 1_000_000_000
_MOST_CELLS = 200_000_000  # in the rectangle that a sheet's cells span
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')
_BLOCK_BYTES = 4_000_000
TEXT_SUFFIXES, SHEET_SUFFIXES = (".csv", ".tsv", ".txt"), (".xlsx", ".xls", ".ods")
SUFFIXES = (*TEXT_SUFFIXES, *SHEET_SUFFIXES, ".parquet", ".jsonl", ".ndjson", ".json")

Grid = Iterator[tuple[int, list[str]]]  # each row with the number that the user sees beside it


def readings(path: Path) -> Iterator[tuple[str, Grid]]:
    """Each way that the file could be a table: one a separator, or one a sheet, with its name."""
    check_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in TEXT_SUFFIXES:
        text = read_text(path)
        yield from (("", _delimited(path, text, separator)) for separator in ",;\t|")
    elif suffix in SHEET_SUFFIXES:
        yield from _sheets(path)
    else:
        yield "", _parquet(path) if suffix == ".parquet" else _json_lines(path)


def read_json(path: Path) -> Any:
    check_size(path, path.stat().st_size)
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def grid_of_json(document: Any) -> Grid:
    """A list of objects, perhaps inside another; or an object from image to label."""
    if isinstance(document, dict):
        if any(map(has_image_name, islice(document, 5))):
            pairs = ((k, v if isinstance(v, dict) else {"label": v}) for k, v in document.items())
            document = [{"image": image, **rest} for image, rest in pairs]
        else:
            lists = [value for value in document.values() if isinstance(value, list)]
            document = lists[0] if len(lists) == 1 else []
    if isinstance(document, list) and all(isinstance(record, dict) for record in document):
        yield from _grid_of_records(dict(enumerate(document, start=1)))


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
        return json.dumps([cell_text(part) for part in value], ensure_ascii=False)
    if isinstance(value, dict) and "choices" in value:  # as Label Studio gives several
        return cell_text(value["choices"])
    if isinstance(value, dict) and "path" in value:  # as `datasets` names an image
        return cell_text(value["path"])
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
        check_size(path, sum(part.file_size for part in parts))
        for part in parts:
            with zipped.open(part) as stream:
                columns, rows = _span(stream)
            if columns * rows > _MOST_CELLS:
                raise InputError(
                    f"{path} has a cell far from the others. Delete it, or save as CSV."
                )


def _span(sheet: IO[bytes]) -> tuple[int, int]:
    """How many columns and rows the filled cells of a worksheet reach."""
    columns, rows, rest = 0, 0, b""
    while block := sheet.read(_BLOCK_BYTES):
        filled, rest = _FILLED_CELL.findall(rest + block), block[-200:]
        for letters in {column for column, _ in filled}:
            columns = max(columns, reduce(lambda n, letter: 26 * n + letter - 64, letters[:9], 0))
        rows = max([rows, *map(int, {row[:18] for _, row in filled})])
    return columns, rows


def _cells(sheet: Any, merges: bool) -> list[list[Any]]:
    """A cell that is merged down several rows holds for each of them."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges or ()) if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def check_size(path: Path, size: int, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MOST_IMAGES:
        raise InputError(
            f"{path} holds over {MAX_BYTES / 1e9:g} GB or {MOST_IMAGES:,} rows, the limit for a "
            "label table."
        )


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        hint = " If it came from Git, fetch it with `git lfs pull`." * (path.stat().st_size < 200)
        raise InputError(f"Cannot read {path} as Parquet: {str(error)[:200]}{hint}") from None


def _parquet(path: Path) -> Grid:
    with open_parquet(path) as file:
        about = file.metadata
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_size(path, size, about.num_rows)
        return grid_of_columns(file.read().to_pydict())


def _json_lines(path: Path) -> Grid:
    records = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            if line.strip():
                records[number] = {**json.loads(line)}
        except ValueError, TypeError, RecursionError:
            raise InputError(f"{path}, line {number}: this is not one JSON object.") from None
    return _grid_of_records(records)


def _grid_of_records(records: dict[int, dict[str, Any]]) -> Grid:
    names = list({name: None for record in records.values() for name in record})
    yield 0, names
    for number, record in records.items():
        yield number, [cell_text(record.get(name)) for name in names]
