"""An MLflow run, wherever MLflow's own settings send it. No image is sent."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import option
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import flattened
from regraft.recipe.schema import Recipe
from regraft.runs.run_folder import MLFLOW_RUN
from regraft.storage import read_text, write_text

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # it is read when MLflow is imported
# With MLflow's own values, a failing server holds the training up for four minutes or more.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")

import mlflow


class _Mlflow:
    def __init__(self) -> None:
        self._is_open = False
        try:
            mlflow.search_experiments(max_results=1)
        except Exception as error:  # those of its database drivers too
            raise InputError(
                f"MLflow cannot be reached. Check MLFLOW_TRACKING_URI, or leave {option('log')} "
                f"out. MLflow says: {error}"
            ) from None

    def start(self, folder: Path) -> None:
        record = folder / MLFLOW_RUN
        earlier = read_text(record) if record.is_file() else None
        start_run = partial(mlflow.start_run, nested=mlflow.active_run() is not None)
        run = None
        with suppress(mlflow.MlflowException):  # it was deleted, or logged to another server
            run = earlier and start_run(earlier)
        run, self._is_open = run or start_run(run_name=folder.name), True
        if run.info.run_id != earlier:  # a parameter cannot be logged again with another value
            write_text(record, run.info.run_id)
            mlflow.log_params(_parameters(read_recipe(folder)))
            mlflow.set_tag("regraft.folder", str(folder.absolute()))
        emit(Note(f"Logging to MLflow as run {run.info.run_id}."))

    def log(self, values: Mapping[str, float], step: int) -> None:
        mlflow.log_metrics(dict(values), step)

    def close(self, has_finished: bool) -> None:
        if self._is_open:
            mlflow.end_run("FINISHED" if has_finished else "FAILED")


def _parameters(recipe: Recipe) -> dict[str, Any]:
    """The needs by class are one value, as MLflow refuses many characters in a key."""
    needs = "decisions.min_recall"
    others = {key: value for key, value in flattened(recipe).items() if not key.startswith(needs)}
    return others | {needs: dict(recipe.decisions.min_recall)}


open_tracker = _Mlflow
