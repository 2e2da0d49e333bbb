"""The folders that Regraft writes, and the files in them."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from regraft.data.lineage import Seen
from regraft.data.listing import Listing, Split
from regraft.data.pixels import Pixels
from regraft.errors import InputError, did_you_mean
from regraft.events import Epoch, Event, LearningRate, Note, emit
from regraft.flags import option, usage
from regraft.inference.predictor import describe
from regraft.inference.spec import ModelSpec
from regraft.inference.spreadsheet import LABEL_SEPARATOR, prediction_table
from regraft.parallel import thread_map
from regraft.recipe.files import as_toml, read_recipe
from regraft.recipe.overrides import with_overrides
from regraft.recipe.targets import RUNNABLE, TARGETS
from regraft.recipe.trial_record import TrialRecord
from regraft.scoring.metrics import Metrics
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Task, indicators
from regraft.storage import (
    OUTPUT_MARKER,
    PARTIAL_SUFFIX,
    PathLike,
    atomic_write,
    file_digest,
    read_text,
    reading_stored,
    remove,
    write_json,
    write_text,
)

RECIPE, CATALOG, MODEL = "recipe.toml", "catalog.json.gz", "model.safetensors"
HISTORY, PREDICTIONS, CHECKPOINTS = "history.jsonl", "predictions.csv", "checkpoints"
SCORES, UNSEEN, CHECKUP = "scores.npz", "choice-scores.npz", "inspect.json"
REQUEST, SEEN, PLANNING = "request.toml", "seen.npz", "planning.json"
SEARCH, TRIALS, COMPARISON = "search.json", "trials", "comparison.json"
REPORT, ONNX = "report.html", TARGETS["onnx"].file_name
EXPORTED = "exported.json"  # the digests of MODEL and ONNX, if that is an exact export of it
TENSORBOARD, MLFLOW_RUN = "tensorboard", "mlflow-run.txt"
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


def model_file(model: PathLike) -> Path | None:
    """The file that MODEL stands for, or None if it can only be the name of a published model."""
    path = Path(model).expanduser()
    if path.is_file():
        return path
    if (path / "config.json").is_file():  # a folder that timm saved
        return None
    if (path / MODEL).is_file():
        return path / MODEL
    if (path / CATALOG).is_file():
        raise InputError(
            f"{path} has not finished training. Continue it with fit and "
            f"{usage(out=path, resume=True)}."
        )
    if path.is_dir():
        raise InputError(f"{path} is not a run folder: it has no {MODEL}.")

    if len(path.parts) > 1 or path.suffix in (".safetensors", ".pt", ".pth", *RUNNABLE):
        hint = did_you_mean(str(path), map(str, path.parent.glob("*")))
        raise InputError(f'There is no run folder or model file "{path}"{hint}.')
    return None


def record_exact_export(folder: Path) -> None:
    write_json(folder / EXPORTED, _digests(folder))


def exact_export(model: Path) -> Path | None:
    """The ONNX file that can stand in for a run's model file: neither has changed since."""
    folder = model.parent
    with suppress(OSError, ValueError):
        if model.name == MODEL and json.loads(read_text(folder / EXPORTED)) == _digests(folder):
            return folder / ONNX
    return None


def _digests(folder: Path) -> dict[str, str]:
    names = MODEL, ONNX
    return dict(zip(names, thread_map(lambda name: file_digest(folder / name), names), strict=True))


def check_free(folder: Path, can_build_on: bool = False) -> None:
    """Refuse a folder in which something would be overwritten."""
    out = option("out")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, and {out} takes a folder.")
    if is_finished(folder):
        or_build = f", or build on it with {usage(start_from=folder)}" * can_build_on
        raise InputError(
            f"{folder} holds finished results, which are never overwritten. Choose another "
            f"{out}{or_build}."
        )
    if (folder / CATALOG).exists():
        raise InputError(
            f"{folder} holds an unfinished run. Add {usage(resume=True)} to continue it, or "
            f"choose another {out}."
        )

    if not (folder / OUTPUT_MARKER).exists() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} has other files in it. Give a new or empty folder as {out}.")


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
                raise InputError(
                    f"Cannot create {folder}: {error.strerror}. Give {option('out')}."
                ) from None
            break
    return folder


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """Hold a folder against other processes, and sweep up what a killed one left."""
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / OUTPUT_MARKER).touch()
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait, or choose another {option('out')}."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None

    try:
        for leftover in list(folder.rglob(f".*{PARTIAL_SUFFIX}")):
            remove(leftover)
        yield folder
    finally:
        lock.release()


@contextmanager
def new_folder(out: Path | None, name: str) -> Iterator[Path]:
    """Hold `out`, or else the next `runs/NAME-N`, for results that are written in one go."""
    with locked(out or numbered_folder(name)) as folder:
        check_free(folder)  # again, now that no other run can begin here
        yield folder


def record(folder: Path, event: Event) -> None:
    """The listener that keeps the history, and writes a learning rate down before it is used."""
    if isinstance(event, Epoch):  # one that is repeated replaces its old line
        place = event.stage, event.epoch
        epochs = [*(e for e in read_history(folder) if (e.stage, e.epoch) < place), event]
        write_text(folder / HISTORY, "".join(json.dumps(asdict(e)) + "\n" for e in epochs))
    elif isinstance(event, LearningRate):
        path = folder / "rate-test.csv"
        emit(Note(f"Learning rate: {event.rate:g}, from the range test in {path}."))
        rows = "".join(f"{rate:.3g},{loss:.5g}\n" for rate, loss in event.curve)
        write_text(path, "rate,loss\n" + rows)
        recipe = with_overrides(read_recipe(folder), {f"stages.{event.stage}.lr": event.rate})
        write_text(folder / RECIPE, as_toml(recipe))


def read_history(folder: Path) -> list[Epoch]:
    path = folder / HISTORY
    with reading_stored(path):
        lines = read_text(path).splitlines() if path.is_file() else []
        return [Epoch(**json.loads(line)) for line in lines]


def read_trials(folder: Path) -> TrialRecord | None:
    path = folder / PLANNING
    with reading_stored(path):
        return TrialRecord.model_validate_json(read_text(path)) if path.is_file() else None


def read_samples(folder: Path) -> NDArray[np.uint8]:
    with reading_stored(folder / SAMPLES):
        return np.load(folder / SAMPLES)


def read_scores(path: Path, task: Task, role: Role) -> Scores:
    with reading_stored(path), np.load(path) as columns:
        return Scores(task, role, **columns)


def read_seen(folder: Path) -> Seen:
    return Seen.load(folder / SEEN, folder / CATALOG)


def read_unseen(folder: Path, task: Task) -> Scores | None:
    path = folder / UNSEEN
    return read_scores(path, task, Role.USED_FOR_CHOICES) if path.is_file() else None


def write_scores(path: Path, scores: Scores) -> None:
    names = "rows", "labels", "logits", "decisions", "novelty"
    columns = {name: column for name in names if (column := getattr(scores, name)) is not None}
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **columns)


def write_for_exports(folder: Path, pixels: Pixels, unseen: Scores | None) -> None:
    rows = pixels.catalog.rows(Split.TRAIN)
    with atomic_write(folder / SAMPLES) as scratch, scratch.open("wb") as file:
        np.save(file, pixels[np.unique(rows[np.linspace(0, len(rows) - 1, 16).astype(int)])])
    if unseen:
        write_scores(folder / UNSEEN, unseen)


def write_results(
    folder: Path, spec: ModelSpec, listing: Listing, scores: Scores, metrics: Metrics
) -> None:
    paths = [listing.paths[row] for row in scores.rows]
    truths = indicators(scores.labels, len(spec.classes))
    novelty = np.zeros(len(paths)) if scores.novelty is None else scores.novelty
    write_scores(folder / SCORES, scores)
    with prediction_table(folder / PREDICTIONS, spec, paths, "true") as add:
        for index, (path, truth) in enumerate(zip(paths, truths, strict=True)):
            true_names = LABEL_SEPARATOR.join(spec.classes[i] for i in truth.nonzero()[0])
            answer = scores.probabilities[index], scores.decisions[index], float(novelty[index])
            add(describe(spec, path, *answer), true_names)
    write_json(folder / METRICS, metrics.model_dump())
