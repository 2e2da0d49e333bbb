"""Workspace: what every stage of a run works with."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import timm
import torch

from regraft.data.cache import RowStore
from regraft.data.catalog import Catalog
from regraft.data.pixels import Pixels
from regraft.data.scan import pixel_store
from regraft.errors import RegraftError
from regraft.inference.batches import batch_size, forward, forward_batches
from regraft.networks.classifier import Classifier
from regraft.networks.zoo import CUSTOM
from regraft.recipe.schema import Recipe
from regraft.scoring.metrics import measure
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Rows
from regraft.storage import digest
from regraft.training.devices import Device
from regraft.training.freezing import frozen_copy, scoring_device


@dataclass(frozen=True)
class Workspace:
    recipe: Recipe
    catalog: Catalog
    pixels: Pixels
    device: Device

    def features(self, classifier: Classifier, rows: Rows, job: str) -> Floats:
        """The final features and those of every default tap, cached while weights are published."""
        taps = classifier.readable_taps
        size = batch_size(self.pixels.framing, self.device.accelerated)
        self.device.place(classifier).eval()
        device = scoring_device(classifier.backbone, self.device)
        backbone = cache(lambda: frozen_copy(classifier.backbone, device))  # if need be
        compute = device.computing(
            lambda pixels: torch.cat(backbone()(classifier.normalise(pixels), taps), dim=1)
        )
        if classifier.spec.architecture.tuned or classifier.backbone.name == CUSTOM:
            return forward(compute, self.pixels, rows, size, job)

        store = self._feature_store(classifier, taps)
        digests = self.catalog.digests[rows]
        cached = store.find(digests)
        features, new = cached.take(), np.flatnonzero(cached.missing)
        with store.writing(len(new)) as writer:
            for done, outputs in forward_batches(compute, self.pixels, rows[new], size, job):
                features[new[done]] = outputs
                for position in new[done]:
                    writer.add(digests[position], features[position])
        return features

    def score(self, classifier: Classifier, rows: Rows, role: Role, job: str) -> Scores:
        features = self.features(classifier, rows, job)[:, : len(classifier.head.centre)]
        with torch.inference_mode():
            logits = classifier.head(self.device.upload(features)).cpu().numpy()
        if not np.isfinite(logits).all():
            raise RegraftError(
                "The model's outputs are not numbers. Train again with a lower train.lr."
            )
        return Scores.of(classifier.spec.task, role, rows, self.catalog.labels[rows], logits)

    def merit(self, scores: Scores) -> float:
        """The recipe's metric, signed so that more is better."""
        assert self.recipe.metric
        return measure(scores, self.catalog.classes.names).merit(self.recipe.metric)

    def frequency_offsets(self, rows: Rows, outputs: int) -> Floats:
        """What balancing takes out of the logits of a model trained on these rows."""
        if not self.recipe.balance:
            return np.zeros(outputs)
        return self.catalog.task.frequency_offsets(self.catalog.labels[rows], outputs)

    def _feature_store(self, classifier: Classifier, taps: tuple[int, ...]) -> RowStore:
        spec, backbone = classifier.spec, classifier.backbone
        weights = [
            digest(t.cpu().contiguous().numpy().tobytes()) for t in backbone.state_dict().values()
        ]
        network = (
            spec.architecture.name,
            spec.architecture.options,
            spec.architecture.vgg,
            taps,
            weights,
        )
        arithmetic = str(self.device), torch.__version__, timm.__version__
        inputs = pixel_store(spec.framing).folder.name, spec.mean, spec.std
        return RowStore(
            "features", (network, arithmetic, inputs), np.float32, (sum(backbone.widths(taps)),)
        )
