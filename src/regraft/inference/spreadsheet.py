"""Predictions as CSV that programs and spreadsheets read alike."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from regraft.errors import InputError
from regraft.flags import option
from regraft.inference.predictor import Prediction
from regraft.inference.spec import ModelSpec
from regraft.storage import atomic_write

LABEL_SEPARATOR = "; "

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
    path: Path, spec: ModelSpec, paths: Iterable[object], last_column: str
) -> Iterator[Callable[[Prediction, str], None]]:
    """Give a function that adds a prediction's row, with its cell for `last_column`.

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
        writer.writerow(
            ["path", answer, "confidence", last_column, *(f"p({c})" for c in spec.classes)]
        )
        yield lambda prediction, last: writer.writerow(_row(prediction, last, spec.classes))


def _row(prediction: Prediction, last: str, classes: Sequence[str]) -> list[str | float]:
    answer = prediction.label or LABEL_SEPARATOR.join(prediction.labels or ())
    figures = [prediction.confidence, *map(prediction.probabilities.get, classes)]
    confidence, *probabilities = ("" if figure is None else round(figure, 6) for figure in figures)
    return [_text(prediction.path or ""), _text(answer), confidence, _text(last), *probabilities]


def _text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
