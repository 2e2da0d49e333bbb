"""Finding a table's header, and which of its columns holds what."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from regraft.data.listing import Split
from regraft.data.sources.grids import Grid
from regraft.data.sources.tree import split_named
from regraft.errors import InputError, did_you_mean
from regraft.recipe.schema import Data

# Usual names without case, spaces or punctuation; the earlier is preferred.
_IMAGE = (
    *("imagepath", "imgpath", "filepath", "filepaths", "path", "filename", "fname", "file"),
    *("imagefile", "imagefilename", "imagename", "imgname", "image", "images", "img", "photo"),
    *("picture", "imageid", "imgid", "idcode", "id", "name"),
)
_LABEL = (
    ("label", "labels", "target", "targets"),
    ("class", "classes", "classname", "labelname", "category", "categories"),
    ("tag", "tags", "genre", "genres", "species", "breed", "diagnosis", "y"),
    ("classid", "labelid", "categoryid"),
)
_SPLIT = ("split", "isvalid", "istest", "set", "subset", "dataset", "partition", "usage")
_GROUP = ("group", "groupid", "patientid", "patient", "subjectid", "lesionid", "partid", "caseid")
TRUE, FALSE = ("1", "1.0", "true", "yes", "x"), ("0", "0.0", "false", "no", "")

_TITLE_ROWS = 30


@dataclass(frozen=True)
class Table:
    """The rows under a header that names an image column, blank ones left out."""

    name: str
    header: list[str]
    numbers: list[int]
    rows: list[list[str]]

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of these names that there is."""
        keys = [simplified(heading) for heading in self.header]
        name = next((name for name in map(simplified, names) if name and name in keys), None)
        if name and keys.count(name) > 1:
            raise InputError(f'{self.name} has two columns named "{name}". Rename one.')
        return keys.index(name) if name else None

    def named(self, name: str) -> int:
        index = self.find([name])
        if index is None:
            raise InputError(
                f'{self.name} has no column "{name}"{did_you_mean(name, self.header)}.'
            )
        return index


@dataclass(frozen=True)
class Columns:
    """`labels` has one index, or several of one-hot columns, or none in a table without labels."""

    image: int
    labels: list[int]
    split: int | None
    group: int | None


def simplified(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def find_table(name: str, readings: Iterable[Grid], settings: Data) -> Table | None:
    """The first reading that has a header near its top."""
    wanted = {simplified(settings.image_column)} if settings.image_column else set(_IMAGE)
    for grid in readings:
        for _, header in islice(grid, _TITLE_ROWS):
            if sum(map(bool, header)) > 1 and wanted & set(map(simplified, header)):
                return _table(name, header, grid)
    return None


def find_columns(table: Table, settings: Data) -> Columns:
    image = table.find([settings.image_column] if settings.image_column else _IMAGE)
    assert image is not None, "this is how the header was found"
    group = table.find([settings.group] if settings.group else _GROUP)
    split = table.named(settings.split_column) if settings.split_column else _split_column(table)
    if settings.labels:
        return Columns(image, [table.named(settings.labels)], split, group)
    return Columns(image, _label_columns(table, taken={image, split, group}), split, group)


def splits_of(table: Table, index: int) -> list[Split]:
    flagged = {"isvalid": Split.VALIDATION, "istest": Split.TEST}.get(
        simplified(table.header[index])
    )
    splits = []
    for number, cell in zip(table.numbers, table.column(index), strict=True):
        if flagged and cell.lower() in TRUE + FALSE:
            splits.append(flagged if cell.lower() in TRUE else Split.TRAIN)
        elif cell and not split_named(cell):
            raise InputError(
                f'{table.name}, row {number}: "{cell}" in the column "{table.header[index]}" is '
                "not "
                "a split. Write train, validation or test."
            )
        else:
            splits.append(split_named(cell))
    return splits


def _table(name: str, header: list[str], grid: Grid) -> Table:
    numbers, rows = [], []
    for number, row in grid:
        if any(row[len(header) :]):
            raise InputError(
                f"{name}, row {number}: {len(row)} cells under {len(header)} headings. "
                "Put quotes around a cell that contains the separator."
            )

        if any(row) and row != header:
            numbers.append(number)
            rows.append(row + [""] * (len(header) - len(row)))
    return Table(name, header, numbers, rows)


def _split_column(table: Table) -> int | None:
    """Names such as `set` mean other things too, so their cells must look like splits."""
    index = table.find(_SPLIT)
    certain = index is None or simplified(table.header[index]) in _SPLIT[:3]
    return index if certain or any(map(split_named, set(table.column(index or 0)))) else None


def _label_columns(table: Table, taken: set[int | None]) -> list[int]:
    free = [
        i
        for i, heading in enumerate(table.header)
        if heading and i not in taken and any(table.column(i))
    ]
    free = [i for i in free if simplified(table.header[i]) not in (*_IMAGE, "unnamed0", "index")]
    flags = [i for i in free if all(cell.lower() in TRUE + FALSE for cell in set(table.column(i)))]
    for names in _LABEL:
        usual = [i for i in free if simplified(table.header[i]) in names]
        if len(usual) == 1 and (
            flags != free or names is _LABEL[0]
        ):  # else a class among one-hot ones
            return usual
        if len(usual) > 1:
            raise _which_column(table, usual)

    if len(free) < 2 or flags == free:
        return free
    raise _which_column(table, free)


def _which_column(table: Table, indices: Sequence[int]) -> InputError:
    choices = ", ".join(f'"{table.header[index]}"' for index in indices[:8])
    return InputError(
        f"Which column of {table.name} has the labels: {choices}? Say so with --labels COLUMN."
    )
