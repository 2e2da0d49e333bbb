"""A Classifier as exports have it: the same function, with constants folded into the weights."""

import copy
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from regraft.networks.classifier import Classifier
from regraft.networks.novelty import Novelty
from regraft.networks.readout import Readout


class Folded(nn.Module):
    """From normalised images to the logits, and to the features that `novelty` reads."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.backbone, self.novelty = classifier.backbone, classifier.novelty
        self.head: nn.Module = classifier.head.folded()
        self._own_part, self._taps = classifier.head.own_part, classifier.taps_in_use

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = torch.cat(self.backbone(images, self._taps), dim=1)
        return self.head(self._own_part(features)), features


def folded(classifier: Classifier) -> Folded:
    if not (classifier.spec.architecture.for_chips and classifier.taps_in_use):
        return Folded(classifier)
    readout = classifier.backbone.readout
    if readout and readout.shape.patches:
        return _PatchesOnAChip(classifier, readout)
    return _DepthsOnAChip(classifier, readout)


class _PatchesOnAChip(Folded):
    """Whitening and the detectors are one convolution, and a maximum follows it."""

    @torch.no_grad()
    def __init__(self, classifier: Classifier, readout: Readout) -> None:
        super().__init__(classifier)
        detectors, *layers = self.head.children()
        weight, bias = detectors.get_parameter("weight"), detectors.get_parameter("bias")
        convolution = _pointwise(readout.centre, readout.projection @ weight, bias)
        self.head = nn.Sequential(convolution, nn.ReLU(), _Largest(), *layers)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        found = self.backbone.readout_map(self.backbone.maps(images, self._taps)[1])
        return self.head(found), torch.cat(self.backbone.mean_and_spread(found), dim=1)


class _Largest(nn.Module):
    def forward(self, found: Tensor) -> Tensor:
        return F.max_pool2d(found, found.shape[2:]).flatten(1)


class _DepthsOnAChip(Folded):
    """Each part of the features has its own linear layer, so that each has its own scale in int8.

    A position head's grid has its channels first, as a convolution gives them.
    """

    @torch.no_grad()
    def __init__(self, classifier: Classifier, readout: Readout | None) -> None:
        super().__init__(classifier)
        first, *layers = self.head.children()
        widths = classifier.backbone.widths(classifier.spec.architecture.taps)
        weights = list(first.get_parameter("weight").split(widths, dim=1))
        self.head = head = nn.ModuleDict({"rest": nn.Sequential(*layers)})
        if readout:
            weights[-1] = _channels_first(weights[-1].T, readout.shape.channels).T
            head["grid"] = _pointwise(readout.centre, readout.projection)
        if readout and self.novelty and (grid := self.novelty.shape.grid):
            kept = self.novelty.shape.widths[-1] // grid[0]
            head["strongest"] = _pointwise(readout.centre, readout.projection[:, -kept:])
            self.novelty = _with_channels_first(self.novelty, kept)
        bias = first.get_parameter("bias") / len(weights)
        head["parts"] = nn.ModuleList(_linear(weight, bias) for weight in weights)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        backbone, head = self.backbone, dict(self.head.named_children())
        final, tapped = backbone.maps(images, self._taps)
        read = parts = backbone.averages(final, tapped)
        if backbone.readout:
            cells = backbone.readout.cells(backbone.readout_map(tapped))
            read = [*parts, head["grid"](cells).flatten(1)]
            parts += [head["strongest"](cells).flatten(1)] if "strongest" in head else []
        layers = zip(head["parts"].children(), read, strict=False)
        total = reduce(torch.add, (layer(part) for layer, part in layers))
        return head["rest"](total), torch.cat(parts, dim=1)


def _with_channels_first(novelty: Novelty, channels: int) -> Novelty:
    changed, grid = copy.deepcopy(novelty), slice(-novelty.shape.widths[-1], None)
    changed.shape = novelty.shape.model_copy(update={"grid": None})
    for name in ("centre", "axes"):
        changed.get_buffer(name)[grid] = _channels_first(novelty.get_buffer(name)[grid], channels)
    return changed


def _channels_first(values: Tensor, channels: int) -> Tensor:
    """Along the first axis, which has each cell's channels together."""
    return values.unflatten(0, (-1, channels)).transpose(0, 1).flatten(0, 1)


def _pointwise(centre: Tensor, projection: Tensor, shift: Tensor | float = 0) -> nn.Conv2d:
    """`(channels - centre) @ projection + shift`, at each place."""
    layer = nn.Conv2d(len(projection), projection.shape[1], 1, device="meta")
    layer.weight = nn.Parameter(projection.T[:, :, None, None].contiguous())
    layer.bias = nn.Parameter(shift - centre @ projection)
    return layer


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = nn.Parameter(weight.contiguous()), nn.Parameter(bias.clone())
    return layer
