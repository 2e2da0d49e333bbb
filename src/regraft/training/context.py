"""Context: what a stage is run with, and the one way that it scores a model."""

from dataclasses import dataclass, replace

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.pixels import Pixels
from regraft.errors import NotFinite
from regraft.inference.batches import batch_size
from regraft.networks.classifier import Classifier
from regraft.networks.novelty import Novelty
from regraft.recipe.plan import Plan
from regraft.runtime.devices import Device
from regraft.runtime.features import Extractor, Features
from regraft.runtime.memory import WithinMemory
from regraft.runtime.torch_extractor import TorchExtractor
from regraft.scoring.metrics import compute_metrics
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Rows


@dataclass(frozen=True)
class Context:
    plan: Plan
    pixels: Pixels
    device: Device

    @classmethod
    def of(cls, plan: Plan, catalog: Catalog, device: Device) -> Context:
        return cls(plan, Pixels(catalog, plan.framing), replace(device, precision=plan.precision))

    @property
    def catalog(self) -> Catalog:
        return self.pixels.catalog

    def extractor(self, classifier: Classifier, exact: bool = False) -> Extractor:
        """Heads may learn from rounded features. A model is scored on `exact` ones."""
        return TorchExtractor(classifier, self.device, bool(self.plan.int8_features) and not exact)

    def features(self, classifier: Classifier, exact: bool = False) -> Features:
        return Features(self.extractor(classifier, exact), self.pixels, self.device.group)

    def score(self, classifier: Classifier, rows: Rows, role: Role, job: str) -> Scores:
        """With the novelty, once the classifier has one."""
        logits = np.empty((len(rows), classifier.spec.outputs), np.float32)
        novelty = np.empty(len(rows), np.float32)
        head = WithinMemory(
            lambda read: classifier.head(self.device.upload(read)).detach().cpu().numpy(),
            self.device.where,
        )
        for place, features in self.features(classifier, exact=True).chunks(rows, job):
            logits[place] = head(features[:, : classifier.head.width])
            if classifier.novelty:
                novelty[place] = self._novelty(classifier.novelty, features, rows[place])
        if not np.isfinite(logits).all():
            raise NotFinite("The model's outputs are not numbers. Train with a lower train.lr.")
        scores = self.catalog.scores(rows, logits, role, classifier.spec.task)
        return replace(scores, novelty=novelty) if classifier.novelty else scores

    def _novelty(self, layer: Novelty, features: Floats, rows: Rows) -> Floats:
        def compute(features: Floats, rows: Rows) -> Floats:
            given = self.device.upload(features), self.device.images(self.pixels[rows])
            return layer(*given).cpu().numpy()

        within_memory, size = (
            WithinMemory(compute, self.device.where),
            batch_size(self.plan.framing),
        )
        batches = (slice(start, start + size) for start in range(0, len(rows), size))
        return np.concatenate([within_memory(features[batch], rows[batch]) for batch in batches])

    def validate(self, classifier: Classifier) -> Scores | None:
        """Scores on the images that are set aside for choices, if there are any."""
        rows, role = self.catalog.choice_rows, Role.USED_FOR_CHOICES
        return self.score(classifier, rows, role, "Validating") if len(rows) else None

    def merit(self, scores: Scores) -> float:
        """The plan's metric, signed so that more is better."""
        return compute_metrics(scores, self.catalog.classes.names).merit(self.plan.metric)
