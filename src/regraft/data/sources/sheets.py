"""Sheets: the tables of a data set, each with the columns that are to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from regraft.data.listing import Split
from regraft.data.sources.box_columns import BoxColumns, find_box_columns, refuse_unclear_boxes
from regraft.data.sources.columns import (
    Columns,
    Found,
    Table,
    find_columns,
    find_image_column,
    usual_label_columns,
)
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import setting
from regraft.recipe.schema import Data


@dataclass(frozen=True)
class Sheet:
    table: Table
    root: Path
    split: Split
    columns: Columns
    boxes: BoxColumns | None

    @classmethod
    def of(cls, found: Found, settings: Data, labels: list[int] | None = None) -> Sheet:
        table = found[0]
        boxes = find_box_columns(table, image := find_image_column(table, settings))
        if settings.boxes is not False and not boxes:
            refuse_unclear_boxes(table, image)
        taken = [*boxes.indices, *boxes.frame] if boxes else []
        columns = find_columns(table, settings, labels, taken)
        _refuse_predictions(table, columns)
        return cls(*found, columns, boxes)

    def describe(self, settings: Data) -> str:
        table, columns = self.table, self.columns
        roles = {
            "images": columns.image,
            "labels": columns.labels[0],
            "splits": columns.split,
            "groups": columns.group,
        }
        names = {role: table.header[index] for role, index in roles.items() if index is not None}
        uses = {role: f'"{name}"' for role, name in names.items() if name}
        if others := [f'"{table.header[index]}"' for index in columns.labels[1:]]:
            uses["labels"] = f"the columns {', '.join([uses['labels'], *others])}"
        about = table.about or "; ".join(f"{role} from {name}" for role, name in uses.items())
        crops = f" Each box is an example; for whole images, add {setting('data.boxes', False)}."
        return f"{table.name}: {about}.{crops * bool(self.boxes and settings.boxes is not False)}"

    def other_headings(self) -> list[str]:
        """Of the columns whose values are neither all different nor only yes and no."""
        table, columns = self.table, self.columns
        used = {columns.image, *columns.labels, columns.split, columns.group}
        used.update([*self.boxes.indices, *self.boxes.frame] if self.boxes else ())
        return [
            name
            for index, name in enumerate(table.header)
            if name and index not in used and not table.is_flag(index)
            if len(set(table.column(index))) < len(table.rows)
        ]


def labelled_sheets(found: Sequence[Found], settings: Data) -> list[Sheet]:
    """The training table says which columns are labels. A held-out one without them has none."""
    leads = [entry for entry in found if entry[2] == Split.TRAIN] or list(found)
    if len(leads) > 1:
        names = ", ".join(table.name for table, *_ in leads)
        raise InputError(f"There are several label tables ({names}). Give the one to use as DATA.")

    lead = Sheet.of(leads[0], settings)
    headings = [lead.table.header[index] for index in lead.columns.labels]
    sheets = [lead]
    for table, root, split in (entry for entry in found if entry is not leads[0]):
        labels = [index for name in headings if (index := table.find([name])) is not None]
        labels = labels or usual_label_columns(table, range(len(table.header)))
        if split and len(labels) == len(headings) and any(any(table.column(i)) for i in labels):
            sheets.append(Sheet.of((table, root, split), settings, labels))
        else:
            why = "it lacks the labels of" if split else "its name is not a split's, beside"
            emit(Note(f"Not using {table.name}: {why} {lead.table.name}."))

    is_grouped = lead.columns.group is not None
    if ungrouped := [sheet for sheet in sheets if (sheet.columns.group is not None) != is_grouped]:
        raise InputError(
            f"Only one of {lead.table.name} and {ungrouped[0].table.name} has the column of "
            "groups, so a group could be on both sides unseen. Give both that column, under one "
            "name."
        )
    return sheets


def _refuse_predictions(table: Table, columns: Columns) -> None:
    """A model that is scored against a model's guesses looks better than it is."""
    is_ours = "confidence" in table.header and any(
        h.startswith(("p(", "probabilities")) for h in table.header
    )
    if is_ours and table.header[columns.labels[0]] in ("label", "labels"):
        raise InputError(
            f"{table.name} holds a model's predictions, and nothing can be scored against those. "
            'Check and correct the labels, and then delete the "confidence" column to say so.'
        )
