"""Study: the record of a search. It has what was asked for, and each trial so far."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from regraft.recipe.space import Space
from regraft.storage import read_text, reading_stored, write_json

Method = Literal["hyperopt", "random"]
Status = Literal["running", "done", "stopped", "failed"]


DIED = "Its process died, perhaps for want of memory."
MOST_AT_ONCE = 8  # on CPUs, by default: HyperOpt learns nothing from trials that are still running


class Trial(BaseModel):
    """`merit` is the recipe's metric on validation, signed so that more is better.

    A trial is `stopped` when it falls behind the others. Only one that is `done` can win.
    """

    number: int
    settings: dict[str, Any]
    status: Status = "running"
    merit: float | None = None
    loss: float | None = None  # on validation; it breaks ties
    merits: list[float] = []  # by epoch
    seconds: float = 0.0
    kept: str = ""  # which epoch that is, in a sentence
    error: str | None = None

    @property
    def shown_settings(self) -> list[str]:
        return [
            value if isinstance(value, str) else json.dumps(value)
            for value in self.settings.values()
        ]


class Study(BaseModel):
    format: Literal[1] = 1
    space: Space
    method: Method
    count: int
    trials: list[Trial] = []

    @classmethod
    def load(cls, path: Path) -> Study:
        with reading_stored(path):
            return cls.model_validate_json(read_text(path))

    def resumed(self, count: int | None) -> Study:
        """To go on with, up to `count` trials. One whose process died is run again."""
        for trial in self.trials:
            if trial.error == DIED:  # no fault of its settings
                trial.status, trial.error = "running", None
        return self.model_copy(update={"count": count or self.count})

    def save(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json", exclude_none=True))

    @property
    def best(self) -> Trial | None:
        return next((trial for trial in ranked(self.trials) if trial.status == "done"), None)


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Best first, and those that are done before the rest."""
    return sorted(
        trials,
        key=lambda t: (t.status != "done", t.merit is None, -(t.merit or 0), t.loss or 0, t.number),
    )


def shown_merit(merit: float | None, metric: str) -> str:
    if merit is None:
        return "–"
    return f"{-merit:.4f}" if metric == "loss" else f"{merit:.2%}"


def as_table(trials: Sequence[Trial], metric: str) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """Headings and rows, for a terminal or a page."""
    keys = [key.removeprefix("train.").replace("_", " ") for key in trials[0].settings]
    headings = "Trial", "Status", *keys, "Epochs", "Time", metric.replace("_", " ").capitalize()
    return headings, [
        (
            str(trial.number),
            trial.status,
            *trial.shown_settings,
            str(len(trial.merits) or "–"),
            f"{trial.seconds:.0f}s",
            shown_merit(trial.merit, metric),
        )
        for trial in trials
    ]
