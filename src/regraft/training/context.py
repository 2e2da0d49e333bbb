"""Context: what a stage is run with, and the one way that it scores a model."""

from dataclasses import dataclass, replace

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.pixels import Pixels
from regraft.errors import NotFinite
from regraft.inference.batches import batch_size, logits_and_novelty, with_novelty
from regraft.networks.classifier import Classifier
from regraft.recipe.plan import Plan
from regraft.runtime.devices import Device
from regraft.runtime.features import CHUNK_ROWS, Extractor, Features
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
    unlabelled: Catalog | None = None  # for a teacher to label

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
        head, layer = classifier.head, classifier.novelty

        def compute(features: Floats, rows: Rows) -> Floats:
            read = self.device.upload(features)
            logits = head(head.own_part(read)).detach().cpu().numpy()
            if layer is None:
                return with_novelty(logits)
            novelty = layer(read, self.device.images(self.pixels[rows]))
            return with_novelty(logits, novelty.cpu().numpy())

        within_memory = WithinMemory(compute, self.device.where)
        size = batch_size(self.plan.framing, self.device.accelerated) if layer else CHUNK_ROWS
        outputs = np.empty((len(rows), classifier.spec.outputs + 1), np.float32)
        for place, features in self.features(classifier, exact=True).chunks(rows, job):
            for batch in (slice(start, start + size) for start in range(0, len(features), size)):
                outputs[place][batch] = within_memory(features[batch], rows[place][batch])
        if not np.isfinite(outputs).all():
            raise NotFinite("The model's outputs are not numbers. Train with a lower train.lr.")

        logits, novelty = logits_and_novelty(outputs)
        scores = self.catalog.scores(rows, logits, role, classifier.spec.task)
        return replace(scores, novelty=novelty) if layer else scores

    def validate(self, classifier: Classifier) -> Scores | None:
        """Scores on the images that are set aside for choices, if there are any."""
        rows, role = self.catalog.choice_rows, Role.USED_FOR_CHOICES
        return self.score(classifier, rows, role, "Validating") if len(rows) else None

    def merit(self, scores: Scores) -> float:
        """The plan's metric, signed so that more is better."""
        return compute_metrics(scores, self.catalog.classes.names).merit(self.plan.metric)
