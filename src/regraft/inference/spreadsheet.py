"""Predictions as CSV that programs and spreadsheets read alike."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from regraft.errors import InputError
from regraft.flags import option
from regraft.inference.predictor import Prediction
from regraft.inference.spec import ModelSpec
from regraft.storage import atomic_write, spreadsheet_text

LABEL_SEPARATOR = "; "


def check_table_path(path: Path) -> None:
    """Only an earlier table of predictions is overwritten: never labels, nor a photo."""
    if path.suffix.lower() != ".csv":
        raise InputError(f'{option("csv")} takes the name of a .csv file to write, not "{path}".')
    if path.exists():
        with path.open("rb") as file:
            if b'"confidence","error"' not in file.read(100):
                raise InputError(f"{option('csv')} would overwrite {path}. Give a new file name.")


@contextmanager
def prediction_table(
    path: Path, spec: ModelSpec, paths: Iterable[object], extra_column: str
) -> Iterator[Callable[[Prediction, str], None]]:
    """Give a function that adds a prediction's row, with its cell for `extra_column`.

    Excel reads UTF-8 only after a byte-order mark, which trips plain readers, so the file has one
    just when the class names or `paths` need it.
    """
    plain = all(str(text).isascii() for texts in (spec.classes, paths) for text in texts)
    encoding = "utf-8" if plain else "utf-8-sig"
    with (
        atomic_write(path) as scratch,
        scratch.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        answer = "labels" if spec.task.multi_label else "label"
        check, each = ("likeliest", "unknown", "novelty"), (f"p({c})" for c in spec.classes)
        writer.writerow(["path", answer, "confidence", extra_column, *check, *each])
        yield lambda prediction, extra: writer.writerow(_row(prediction, extra, spec.classes))


def _row(prediction: Prediction, extra: str, classes: Sequence[str]) -> list[str | float]:
    answer = prediction.label or LABEL_SEPARATOR.join(prediction.labels or ())
    unknown = str(prediction.unknown).lower() if prediction.error is None else None
    cells = [prediction.path, answer, prediction.confidence, extra]
    cells += [prediction.likeliest, unknown, prediction.novelty]
    return [_cell(value) for value in (*cells, *map(prediction.probabilities.get, classes))]


def _cell(value: str | float | None) -> str | float:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return "" if value is None else round(value, 6)
