"""Features: a frozen backbone's outputs for the rows of a Catalog, a bounded number at a time."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import timm
import torch

from regraft.data.cache import RowStore
from regraft.data.pixels import Pixels
from regraft.data.scan import pixel_store
from regraft.events import job
from regraft.inference.batches import Compute, batch_size, forward_batches
from regraft.networks.classifier import Classifier
from regraft.networks.zoo import CUSTOM
from regraft.scoring.task import Floats, Rows
from regraft.storage import digest
from regraft.team import team
from regraft.training.devices import Device
from regraft.training.freezing import frozen_copy, scoring_device

CHUNK_ROWS = 8192


class Features:
    """The final features and those of every readable tap, cached while weights are published.

    The members of a team each compute a share, and all get the whole.
    """

    def __init__(
        self, classifier: Classifier, pixels: Pixels, device: Device, mirrored: bool = False
    ) -> None:
        self._mirrored = mirrored
        self._classifier, self._pixels = device.place(classifier).eval(), pixels
        self._device = scoring_device(classifier.backbone, device)
        self.widths = classifier.backbone.widths(classifier.readable_taps)
        is_published = not classifier.spec.architecture.tuned and classifier.backbone.name != CUSTOM
        self._store = self._published_store() if is_published else None

    def mirrored(self) -> "Features":
        """Those of the same images with left and right swapped."""
        return Features(self._classifier, self._pixels, self._device, mirrored=True)

    def of(self, rows: Rows, name: str) -> Floats:
        """An array of shape (rows, width). Computing it is reported as the job `name`."""
        features = np.empty((len(rows), sum(self.widths)), np.float32)
        for place, chunk in self.chunks(rows, name):
            features[place] = chunk
        return features

    def chunks(self, rows: Rows, name: str) -> Iterator[tuple[slice, Floats]]:
        """Each chunk's place among `rows`, and its features."""
        places = [slice(start, start + CHUNK_ROWS) for start in range(0, len(rows), CHUNK_ROWS)]
        chunks = (np.arange(place.start, min(place.stop, len(rows))) for place in places)
        shares = [chunk[team().share_of(len(chunk))] for chunk in chunks]
        cached = self._store and self._store.find(self._pixels.catalog.digests[rows])
        missing = cached.missing if cached else np.ones(len(rows), bool)

        with job(name, sum(int(missing[share].sum()) for share in shares)) as advance:
            for place, share in zip(places, shares, strict=True):
                if cached:
                    features, new = cached.take(share)
                else:
                    features = np.empty((len(share), sum(self.widths)), np.float32)
                    new = np.arange(len(share))
                self._fill(features, new, rows[share], advance)
                yield place, team().joined(features)

    def _fill(
        self, features: Floats, new: Rows, rows: Rows, advance: Callable[[int], None]
    ) -> None:
        if not len(new):
            return
        size = batch_size(self._pixels.framing, self._device.accelerated)
        batches = forward_batches(self._compute, self._pixels, rows[new], size, advance)
        if self._store is None:
            features[new] = np.concatenate([outputs for _, outputs in batches])
            return

        with self._store.writing(len(new)) as writer:
            for done, outputs in batches:
                features[new[done]] = outputs
                for index in new[done]:
                    writer.add(self._pixels.catalog.digests[rows[index]], features[index])

    @cached_property
    def _compute(self) -> Compute:
        classifier, taps = self._classifier, self._classifier.readable_taps
        backbone = frozen_copy(classifier.backbone, self._device)
        return self._device.computing(
            lambda pixels: classifier.features(
                pixels.flip(3) if self._mirrored else pixels, taps, backbone
            )
        )

    def _published_store(self) -> RowStore:
        spec, state = self._classifier.spec, self._classifier.backbone.state_dict()
        weights = [digest(tensor.cpu().numpy().tobytes()) for tensor in state.values()]
        layers = spec.architecture.model_dump(include={"name", "options", "vgg"})
        network = layers, self._classifier.readable_taps, weights
        arithmetic = self._device.arithmetic, torch.__version__, timm.__version__
        inputs = pixel_store(spec.framing).folder.name, spec.mean, spec.std, self._mirrored
        return RowStore("features", (network, arithmetic, inputs), np.float32, (sum(self.widths),))
