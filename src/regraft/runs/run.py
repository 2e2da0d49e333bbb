"""Run: a finished run folder."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from regraft.errors import InputError
from regraft.events import Epoch
from regraft.images.decoding import Picture
from regraft.inference.predictor import Prediction, Predictor
from regraft.recipe.files import read_recipe
from regraft.recipe.schema import Recipe
from regraft.report.page import render
from regraft.runs.loading import open_classifier, open_predictor
from regraft.runs.run_folder import METRICS, RECIPE, REPORT, SCORES, read_history, read_scores
from regraft.scoring.metrics import Metrics
from regraft.scoring.task import Task
from regraft.storage import read_text, reading_stored

if TYPE_CHECKING:
    from torch import nn

    from regraft.networks.classifier import Classifier
    from regraft.report.figures import Figure


@dataclass(frozen=True)
class Run:
    """What `regraft.fit` returns. `Run("runs/photos-1")` opens an earlier one."""

    folder: Path
    module: "nn.Module | None" = field(default=None, repr=False)  # the user's own, if it had one

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder).expanduser())

    def __fspath__(self) -> str:
        return str(self.folder)

    @cached_property
    def metrics(self) -> Metrics:
        """How well the model does on the images that it was scored on."""
        with reading_stored(self.folder / METRICS):
            return Metrics(**json.loads(read_text(self.folder / METRICS)))

    @cached_property
    def recipe(self) -> Recipe:
        """Every setting, with those that the planner chose."""
        return read_recipe(self.folder / RECIPE)

    @cached_property
    def history(self) -> list[Epoch]:
        """An `Epoch` for the probe and for each epoch of training."""
        return read_history(self.folder)

    @cached_property
    def model(self) -> "Classifier":
        """An ordinary `nn.Module` from 0–255 pixels to logits, on the CPU, in evaluation mode."""
        return open_classifier(self.folder, self.module)

    def predict(
        self, pictures: Picture | Iterable[Picture], *, top: int | None = None
    ) -> list[Prediction]:
        """As `regraft.load(run).predict`."""
        return self._predictor.predict(pictures, top=top)

    def plot(
        self, kind: Literal["confusion", "curves", "reliability", "roc"] = "confusion"
    ) -> "Figure":
        """A matplotlib figure, which shows itself in a notebook and has `savefig`."""
        from regraft.report import charts, figures

        exclusive, classes = not self.metrics.multi_label, self.metrics.classes
        scores = read_scores(
            self.folder / SCORES, Task() if exclusive else Task("multi-label"), self.metrics.role
        )
        if kind == "confusion" and exclusive:
            return figures.confusion_figure(charts.Confusion.of(scores, classes))

        available = {
            "curves": charts.training_charts(self.history),
            "reliability": [charts.reliability_chart(scores)],
        }
        if exclusive and len(classes) == 2:
            available["roc"] = charts.two_class_charts(scores, classes)
        if not available.get(kind):
            kinds = ", ".join(
                ["confusion"] * exclusive + [k for k, found in available.items() if found]
            )
            raise InputError(f'This run has no "{kind}" plot. It has: {kinds}.')
        return figures.charts_figure(available[kind])

    def _repr_html_(self) -> str:
        return render("notebook.html", metrics=self.metrics, report=self.folder / REPORT)

    @cached_property
    def _predictor(self) -> Predictor:
        return open_predictor(self.folder, module=self.module)
