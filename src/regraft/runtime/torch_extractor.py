"""The feature extractor that runs on torch."""

from functools import cached_property, partial
from importlib.metadata import version

import numpy as np
import timm
import torch
from numpy.typing import NDArray

from regraft.inference.batches import Compute, batch_size
from regraft.networks.classifier import Classifier
from regraft.networks.registry import CUSTOM
from regraft.runtime.devices import Device
from regraft.runtime.frozen import frozen_copy, scoring_device
from regraft.scoring.task import Floats
from regraft.storage import digest


class TorchExtractor:
    """An `Extractor` of a classifier's final features, and those of every tap that it may read."""

    def __init__(self, classifier: Classifier, device: Device, int8: bool = False) -> None:
        """`int8` is heeded for a transformer in fp32 on the CPU."""
        self._classifier, self._taps = device.place(classifier).eval(), classifier.readable_taps
        self._device = scoring_device(classifier.backbone, device)
        self._int8 = int8 and device.is_plain_cpu and classifier.backbone.is_transformer
        self.widths = classifier.backbone.widths(self._taps)
        self.batch_size = batch_size(classifier.spec.framing, device.accelerated)
        if self._int8:
            self.batch_size += -self.batch_size % torch.get_num_threads()  # an image for each
        is_published = not classifier.spec.architecture.tuned and classifier.backbone.name != CUSTOM
        self.cache_key = self._cache_key() if is_published else None

    def __call__(self, pixels: NDArray[np.uint8]) -> Floats:
        return self._compute(pixels)

    @cached_property
    def _compute(self) -> Compute:
        """Made on first use, as the cache may have every row."""
        frozen = frozen_copy(self._classifier.backbone, self._device, self._int8)
        features = partial(self._classifier.features, taps=self._taps, through=frozen)
        return self._device.computing(features)

    def _cache_key(self) -> object:
        spec, state = self._classifier.spec, self._classifier.backbone.state_dict()
        weights = [digest(tensor.cpu().flatten().numpy().data) for tensor in state.values()]
        layers = spec.architecture.model_dump(include={"name", "options", "vgg", "tile", "readout"})
        arithmetic = self._device.arithmetic, torch.__version__, timm.__version__
        rounding = self._int8 and version("onnxruntime")
        return layers, self._taps, weights, spec.mean, spec.std, arithmetic, rounding
