"""Finding a table's header, and which of its columns holds what."""

import re
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from regraft.data.items import Item, LazyItems
from regraft.data.listing import Split
from regraft.data.sources.grids import Grid
from regraft.data.sources.tree import has_image_name, split_named
from regraft.errors import InputError, did_you_mean
from regraft.flags import usage
from regraft.recipe.schema import Data

# Usual names without case, spaces or punctuation; the earlier is preferred.
_IMAGE = (
    *("imagepath", "imgpath", "filepath", "filepaths", "path", "filename", "fname", "file"),
    *("imagefile", "imagefilename", "imagename", "imgname", "image", "images", "img", "photo"),
    *("picture", "imageid", "imgid", "idcode", "id", "name"),
)
_IMAGE_ENDINGS = "path", "filename"
_LABEL = (
    ("label", "labels", "target", "targets"),
    ("class", "classes", "classname", "labelname", "category", "categories"),
    ("tag", "tags", "genre", "genres", "species", "breed", "diagnosis"),
    ("classid", "labelid", "categoryid", "cls"),
)
_FLAGGED_SPLITS = {  # what yes and no mean
    "isvalid": (Split.VALIDATION, Split.TRAIN),
    "istest": (Split.TEST, Split.TRAIN),
    "istrain": (Split.TRAIN, Split.TEST),
}
_SPLIT = ("split", *_FLAGGED_SPLITS)
_GROUP = ("group", "groupid", "patientid", "patient", "subjectid", "lesionid", "partid", "caseid")
TRUE, FALSE = ("1", "1.0", "true", "yes", "x"), ("0", "0.0", "false", "no", "")

_TITLE_ROWS = 30


@dataclass(frozen=True)
class Table:
    """A row for each image or box. Every source of labels but class folders becomes one."""

    name: str
    header: list[str]
    numbers: Sequence[int]  # that the user sees beside the rows
    rows: list[list[str]]
    places: Sequence[str] | None = None  # where each row is from, if its number does not say
    items: Sequence[Item] | None = None  # if it holds the images that its first column names
    declared: tuple[str, ...] = ()  # the headings whose labels were picked from a list, not typed
    has_opinions: bool = False  # whether several rows for an image are from several people
    about: str = ""  # how it is read, if its headings are not the user's

    def where(self, row: int) -> str:
        return self.places[row] if self.places else f"{self.name}, row {self.numbers[row]}"

    def without(self, rows: Set[int]) -> Table:
        kept = [row for row in range(len(self.rows)) if row not in rows]
        return replace(
            self,
            numbers=[self.numbers[row] for row in kept],
            rows=[self.rows[row] for row in kept],
            places=self.places and [self.places[row] for row in kept],
            items=self.items and LazyItems(self.items.__getitem__, kept),
        )

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of these names that there is."""
        keys = [simplified(heading) for heading in self.header]
        name = next((name for name in map(simplified, names) if name and name in keys), None)
        if name and keys.count(name) > 1:
            raise InputError(f'{self.name} has two columns named "{name}". Rename one.')
        return keys.index(name) if name else None

    def is_flag(self, index: int) -> bool:
        return all(cell.lower() in TRUE + FALSE for cell in set(self.column(index)))

    def named(self, name: str) -> int:
        index = self.find([name])
        if index is None:
            raise InputError(
                f'{self.name} has no column "{name}"{did_you_mean(name, self.header)}.'
            )
        return index


# A table, the folder that its paths start from, and the split that its name gives it.
Found = tuple[Table, Path, Split]


@dataclass(frozen=True)
class Columns:
    """`labels` has one index, or those of several one-hot columns."""

    image: int
    labels: list[int]
    split: int | None
    group: int | None


def simplified(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def find_table(name: str, grid: Grid, settings: Data) -> Table | None:
    """None if there is no header near the top."""
    wanted = (simplified(settings.image_column),) if settings.image_column else _IMAGE
    for _, header in islice(grid, _TITLE_ROWS):
        keys = [simplified(heading) for heading in header if heading]
        if len(keys) > 1 and any(key in wanted or key.endswith(_IMAGE_ENDINGS) for key in keys):
            return _table(name, header, grid)
    return None


def find_columns(
    table: Table, settings: Data, labels: list[int] | None = None, taken: Sequence[int] = ()
) -> Columns:
    """`taken` are those that have another use."""
    if not table.rows:
        raise InputError(f"{table.name} has no rows of labels.")
    if labels is None and settings.labels:
        whole = table.find([settings.labels])
        labels = (
            [whole] if whole is not None else list(map(table.named, settings.labels.split(",")))
        )

    image = find_image_column(table, settings)
    taken = image, *taken, *(labels or ())
    others = [i for i, name in enumerate(table.header) if name and i not in taken]
    group = _group_column(table, others, settings.group)
    split = (
        table.named(settings.split_column)
        if settings.split_column
        else _split_column(table, others)
    )
    labels = labels or _label_columns(table, [i for i in others if i not in (group, split)])
    return Columns(image, labels, split, group)


def splits_of(table: Table, index: int) -> list[Split]:
    flagged = _FLAGGED_SPLITS.get(simplified(table.header[index]))
    splits = []
    for row, cell in enumerate(table.column(index)):
        if flagged and cell.lower() in TRUE + FALSE:
            splits.append(flagged[cell.lower() in FALSE])
        elif cell and not split_named(cell):
            raise InputError(
                f'{table.where(row)}: "{cell}" in the column "{table.header[index]}" is not '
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


def find_image_column(table: Table, settings: Data) -> int:
    """One whose cells look like image files goes before one that only has a usual name."""
    if table.items:
        return 0
    if settings.image_column:
        return table.named(settings.image_column)

    def rank(index: int) -> tuple[bool, int]:
        key = simplified(table.header[index])
        by_name = _IMAGE.index(key) if key in _IMAGE else len(_IMAGE)
        has_files = any(has_image_name(row[index]) for row in table.rows[:20])
        return not has_files, -1 if key.endswith(_IMAGE_ENDINGS) else by_name

    return min(range(len(table.header)), key=rank)


def _group_column(table: Table, free: list[int], asked: str | None) -> int | None:
    if asked:  # with any other character it is a pattern
        return (
            table.find([asked])
            if re.fullmatch(r"[\w -]+", asked) or asked in table.header
            else None
        )

    usual = [i for i in free if simplified(table.header[i]) in _GROUP]
    usual = [i for i in usual if not table.is_flag(i) or simplified(table.header[i]).endswith("id")]
    if len(usual) > 1:
        raise _which_column(table, usual, "the groups to keep together", usage(group="COLUMN"))
    return usual[0] if usual else None


def _split_column(table: Table, free: list[int]) -> int | None:
    """By its name, or else by holding only the names of splits."""
    by_name = table.find(_SPLIT)
    if by_name in free:
        return by_name
    return next(
        (
            i
            for i in free
            if (cells := set(table.column(i)) - {""}) and all(map(split_named, cells))
        ),
        None,
    )


def has_groups(table: Table, settings: Data) -> bool:
    return table.find([settings.group] if settings.group else _GROUP) is not None


def usual_label_columns(table: Table, among: Sequence[int]) -> list[int]:
    """Those with the most usual of the names that labels have."""
    for names in _LABEL:
        if usual := [index for index in among if simplified(table.header[index]) in names]:
            return usual
    return []


def _label_columns(table: Table, free: list[int]) -> list[int]:
    if len(usual := usual_label_columns(table, free)) > 1:
        raise _which_column(table, usual, "the labels", usage(labels="COLUMN"))
    if usual:
        return usual

    free = [i for i in free if table.header[i] in table.declared] or free
    keys = {i: simplified(table.header[i]) for i in free}
    free = [i for i in free if table.is_flag(i) or keys[i] not in (*_IMAGE, "unnamed0", "index")]
    if not free:
        raise InputError(f"{table.name} has no column of labels.")
    if len(free) > 1 and not all(map(table.is_flag, free)):
        how = f"{usage(labels='COLUMN')}, or {usage(labels='A,B,C')} for one-hot ones"
        raise _which_column(table, free, "the labels", how)
    return free


def _which_column(table: Table, indices: Sequence[int], what: str, how: str) -> InputError:
    choices = ", ".join(f'"{table.header[index]}"' for index in indices[:8])
    return InputError(f"Which column of {table.name} has {what}: {choices}? Say so with {how}.")
