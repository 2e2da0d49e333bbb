"""The head: the new layers from features to logits."""

import copy
import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from regraft.inference.spec import ReadoutShape
from regraft.recipe import schema
from regraft.scoring.task import Floats, for_outputs


class Head(nn.Module):
    """Standardise with fixed statistics (the identity until a probe sets them), then the layers."""

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int, outputs: int, settings: schema.Head) -> None:
        super().__init__()
        self.width = width  # of the features that it reads
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.dropout = nn.Dropout(settings.dropout)

        widths = (width, *settings.hidden)
        hidden_init = "default" if settings.init == "zeros" else settings.init  # zeros cannot learn
        self.hidden = nn.ModuleList(_linear(a, b, hidden_init) for a, b in pairwise(widths))
        self.last = _linear(widths[-1], outputs, settings.init)

    def own_part(self, features: Tensor) -> Tensor:
        """What it reads of a backbone's features, which may have more for the novelty."""
        return features[:, : self.width]

    def forward(self, features: Tensor) -> Tensor:
        # Always fp32: standardising magnifies rounding, and these layers cost next to nothing.
        with torch.autocast(features.device.type, enabled=False):
            values = (features - self.centre) * self.scale
            for layer in self.hidden:
                values = layer(self.dropout(values)).relu()
            logits: Tensor = self.last(self.dropout(values))
        return logits

    @torch.no_grad()
    def folded(self) -> nn.Sequential:
        """The same function as plain layers, with the standardisation inside the first."""
        first, *others = copy.deepcopy([*self.hidden, self.last])
        assert isinstance(first, nn.Linear)
        first.weight.mul_(self.scale)
        first.bias.sub_(first.weight @ self.centre)
        return nn.Sequential(first, *(part for layer in others for part in (nn.ReLU(), layer)))

    @torch.no_grad()
    def rescale(self, temperature: float, shift: Floats) -> None:
        """Divide every logit by `temperature`, and add each class's `shift`, for good."""
        for parameter in self.last.parameters():
            parameter.div_(temperature)
        bias = self.last.bias
        bias.add_(torch.tensor(for_outputs(shift, len(bias)), dtype=bias.dtype, device=bias.device))


class PatchHead(Head):
    """Detectors look at each patch, and the layers get the strongest responses of each."""

    def __init__(self, shape: ReadoutShape, outputs: int, settings: schema.Head) -> None:
        super().__init__(shape.detectors, outputs, settings)
        self.width = shape.patches * shape.channels
        self.pooling = _Detectors(shape)

    def own_part(self, features: Tensor) -> Tensor:
        return features[:, -self.width :]

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(self.pooling(features))

    def folded(self) -> nn.Sequential:
        return nn.Sequential(copy.deepcopy(self.pooling), *super().folded())


class _Detectors(nn.Module):
    def __init__(self, shape: ReadoutShape) -> None:
        super().__init__()
        channels, count, self._strongest = shape.channels, shape.detectors, shape.strongest
        self.weight = nn.Parameter(torch.empty(channels, count).normal_(std=0.5 / channels**0.5))
        self.bias = nn.Parameter(torch.zeros(count))

    def forward(self, features: Tensor) -> Tensor:
        return strongest_responses(features, self.weight, self.bias, self._strongest)


def strongest_responses(features: Tensor, weight: Tensor, bias: Tensor, count: int) -> Tensor:
    """From each image's patches, flattened, to one number for each column of `weight`."""
    strongest, _ = strongest_patches(features.unflatten(1, (-1, len(weight))), weight, count)
    return (strongest.float().mean(2) + bias).relu()


def strongest_patches(patches: Tensor, weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Their responses and their places, each of shape (images, columns of `weight`, `count`)."""
    responses = (patches @ weight).mT
    strongest, places = responses.topk(min(count, responses.shape[2]))
    return strongest, places


def _linear(inputs: int, outputs: int, init: str) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    if init == "xavier":
        nn.init.xavier_uniform_(layer.weight)
    elif init == "kaiming":
        nn.init.normal_(layer.weight, std=math.sqrt(2 / inputs))
    elif init == "zeros":
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)
    return layer
