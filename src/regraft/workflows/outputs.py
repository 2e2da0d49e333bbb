"""The folders that Regraft writes, and the files in them."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from regraft.data.listing import Listing, Split
from regraft.data.pixels import Pixels
from regraft.errors import InputError
from regraft.events import Epoch, Event
from regraft.inference.predictor import describe
from regraft.inference.spec import ModelSpec
from regraft.inference.spreadsheet import LABEL_SEPARATOR, prediction_table
from regraft.scoring.metrics import Metrics
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Task, indicators
from regraft.storage import (
    OUTPUT_MARKER,
    PARTIAL_SUFFIX,
    read_text,
    remove,
    stored,
    whole,
    write_json,
    write_text,
)

RECIPE, CATALOG, MODEL = "recipe.toml", "catalog.json.gz", "model.safetensors"
HISTORY, PREDICTIONS, CHECKPOINTS = "history.jsonl", "predictions.csv", "checkpoints"
SCORES, UNSEEN, CHECKUP = "scores.npz", "choice-scores.npz", "inspect.json"
REQUEST, SEEN = "request.toml", "seen.npz"
SEARCH, TRIALS, COMPARISON = "search.json", "trials", "comparison.json"
SAMPLES = "samples.npy"  # a few framed training images, for checking exports
METRICS = "metrics.json"  # written last: a folder that has it is finished


def is_finished(folder: Path) -> bool:
    is_inspection = (folder / CHECKUP).is_file() and not (folder / CATALOG).exists()
    return is_inspection or (folder / METRICS).is_file() or (folder / COMPARISON).is_file()


def run_of(model_file: Path) -> Path | None:
    """The run folder that a model file lies in, if it does."""
    folder = model_file.parent
    folder = folder.parent if folder.name == CHECKPOINTS else folder
    return folder if (folder / CATALOG).is_file() else None


def check_free(folder: Path, advice: str = "Choose another --out.") -> None:
    """Refuse a folder in which something would be overwritten."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, and --out takes a folder.")
    if is_finished(folder):
        raise InputError(f"{folder} holds finished results, which are never overwritten. {advice}")
    if (folder / CATALOG).exists():
        raise InputError(
            f"{folder} holds an unfinished run. Add --resume to continue it, or choose another "
            "--out."
        )

    if not (folder / OUTPUT_MARKER).exists() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} has other files in it. Give a new or empty folder as --out.")


def numbered_folder(name: str, parent: Path = Path("runs")) -> Path:
    """Make `runs/NAME-1`, or the next number that is free."""
    stem = re.sub(r"[^\w-]+", "-", name).strip("-") or "data"
    for number in itertools.count(1):
        folder = parent / f"{stem}-{number}"
        if not folder.exists():
            try:
                folder.mkdir(parents=True)
            except FileExistsError:  # another run took it this instant
                continue
            except OSError as error:
                raise InputError(f"Cannot create {folder}: {error.strerror}. Give --out.") from None
            break
    return folder


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Hold a folder against other processes, and sweep up what a killed one left."""
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / OUTPUT_MARKER).touch()
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None

    try:
        for leftover in list(folder.rglob(f".*{PARTIAL_SUFFIX}")):
            remove(leftover)
        yield folder
    finally:
        lock.release()


class History:
    """The listener that keeps `history.jsonl`. An epoch that is repeated replaces its old line."""

    def __init__(self, folder: Path) -> None:
        self._path, self._epochs = folder / HISTORY, read_history(folder)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Epoch):
            earlier = (e for e in self._epochs if (e.stage, e.epoch) < (event.stage, event.epoch))
            self._epochs = [*earlier, event]
            write_text(self._path, "".join(json.dumps(asdict(e)) + "\n" for e in self._epochs))


def read_history(folder: Path) -> list[Epoch]:
    path = folder / HISTORY
    with stored(path):
        lines = read_text(path).splitlines() if path.is_file() else []
        return [Epoch(**json.loads(line)) for line in lines]


def read_samples(folder: Path) -> NDArray[np.uint8]:
    with stored(folder / SAMPLES):
        return np.load(folder / SAMPLES)


def read_scores(path: Path, task: Task, role: Role) -> Scores:
    with stored(path), np.load(path) as columns:
        return Scores(task, role, **columns)


def write_scores(path: Path, scores: Scores) -> None:
    with whole(path) as scratch, scratch.open("wb") as file:
        np.savez(
            file,
            rows=scores.rows,
            labels=scores.labels,
            logits=scores.logits,
            decisions=scores.decisions,
        )


def write_for_exports(folder: Path, pixels: Pixels, unseen: Scores | None) -> None:
    rows = pixels.catalog.rows(Split.TRAIN)
    with whole(folder / SAMPLES) as scratch, scratch.open("wb") as file:
        np.save(file, pixels[np.unique(rows[np.linspace(0, len(rows) - 1, 16).astype(int)])])
    if unseen:
        write_scores(folder / UNSEEN, unseen)


def write_results(
    folder: Path, spec: ModelSpec, listing: Listing, scores: Scores, metrics: Metrics
) -> None:
    paths = [listing.paths[row] for row in scores.rows]
    truths = indicators(scores.labels, len(spec.classes))
    write_scores(folder / SCORES, scores)
    with prediction_table(folder / PREDICTIONS, spec, paths, "true") as add:
        for path, truth, *answer in zip(
            paths, truths, scores.probabilities, scores.decisions, strict=True
        ):
            true_names = LABEL_SEPARATOR.join(spec.classes[i] for i in truth.nonzero()[0])
            add(describe(spec, path, *answer), true_names)
    write_json(folder / METRICS, metrics.model_dump())
