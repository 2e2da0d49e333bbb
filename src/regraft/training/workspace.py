"""Workspace: what every stage of a run works with."""

from dataclasses import dataclass

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.pixels import Pixels
from regraft.errors import RegraftError
from regraft.networks.classifier import Classifier
from regraft.recipe.schema import Recipe
from regraft.scoring.metrics import measure
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Rows
from regraft.training.devices import Device
from regraft.training.features import Features


@dataclass(frozen=True)
class Workspace:
    recipe: Recipe
    catalog: Catalog
    pixels: Pixels
    device: Device

    @classmethod
    def of(cls, recipe: Recipe, catalog: Catalog, device: Device) -> "Workspace":
        return cls(recipe, catalog, Pixels(catalog, recipe.input.framing), device)

    def features(self, classifier: Classifier) -> Features:
        return Features(classifier, self.pixels, self.device)

    def score(self, classifier: Classifier, rows: Rows, role: Role, job: str) -> Scores:
        logits = np.empty((len(rows), classifier.spec.outputs), np.float32)
        for place, features in self.features(classifier).chunks(rows, job):
            read = self.device.upload(features[:, : len(classifier.head.centre)])
            logits[place] = classifier.head(read).detach().cpu().numpy()
        if not np.isfinite(logits).all():
            raise RegraftError(
                "The model's outputs are not numbers. Train again with a lower train.lr."
            )
        return self.scores(logits, rows, role, classifier)

    def scores(
        self, logits: Floats, rows: Rows, role: Role, of: Classifier | None = None
    ) -> Scores:
        """With the thresholds `of` a classifier, or else with none."""
        task = of.spec.task if of else self.catalog.task
        return Scores.of(task, role, rows, self.catalog.labels[rows], logits)

    def merit(self, scores: Scores) -> float:
        """The recipe's metric, signed so that more is better."""
        assert self.recipe.metric
        return measure(scores, self.catalog.classes.names).merit(self.recipe.metric)

    def frequency_offsets(self, rows: Rows, outputs: int) -> Floats:
        """What balancing takes out of the logits of a model trained on these rows."""
        if not self.recipe.balance:
            return np.zeros(outputs)
        return self.catalog.task.frequency_offsets(self.catalog.labels[rows], outputs)
