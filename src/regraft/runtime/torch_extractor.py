"""The feature extractor that runs on torch."""

from functools import cached_property, partial
from importlib.metadata import version

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from torch.utils.weak import WeakIdKeyDictionary

from regraft.inference.batches import Compute, batch_size
from regraft.networks.classifier import Classifier
from regraft.networks.registry import CUSTOM
from regraft.runtime import torch_private
from regraft.runtime.devices import Device
from regraft.runtime.frozen import frozen_copy, scoring_device
from regraft.scoring.task import Floats
from regraft.storage import digest

_ROUNDING = 2  # raise it when other layers are run in int8
_digests = WeakIdKeyDictionary()


class TorchExtractor:
    """An `Extractor` of a classifier's final features, and those of every tap that it may read."""

    def __init__(self, classifier: Classifier, device: Device, int8: bool = False) -> None:
        """`int8` is heeded for a transformer in fp32 on the CPU."""
        self._classifier, self._taps = device.place(classifier).eval(), classifier.readable_taps
        self._device = scoring_device(classifier.backbone, device)
        self._int8 = int8 and device.is_plain_cpu and classifier.backbone.is_transformer
        self.widths = classifier.backbone.widths(self._taps)
        self.batch_size = batch_size(classifier.spec.framing, device.accelerated)
        if device.is_plain_cpu and classifier.backbone.is_transformer:
            # It is as fast on a few images for each thread, and a short batch then wastes less.
            self.batch_size = torch.get_num_threads() * max(self.batch_size // 3, 1)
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
        spec, state = self._classifier.spec, self._classifier.backbone.state_dict(keep_vars=True)
        weights = [_digest_of(tensor) for tensor in state.values()]
        layers = spec.architecture.model_dump(exclude={"taps", "head", "tuned"})
        arithmetic = self._device.arithmetic, torch.__version__, timm.__version__
        rounding = self._int8 and (_ROUNDING, version("onnxruntime"))
        return layers, self._taps, weights, spec.mean, spec.std, arithmetic, rounding


def _digest_of(tensor: torch.Tensor) -> bytes:
    """Hashed again only after a change."""
    changes = torch_private.changes_to(tensor)
    if _digests.get(tensor, (None,))[0] != changes:
        _digests[tensor] = changes, digest(tensor.detach().cpu().flatten().numpy().data)
    return _digests[tensor][1]
