"""Class activation maps: how much each place in an image adds to a class's logit.

In a convolutional network, the last feature map and the tapped ones are each weighted by the
positive part of the logit's gradient, and averaged (LayerCAM, Jiang et al. 2021). The gradient
runs through every depth that the head reads, and the finer maps sharpen the coarse last one.

In a transformer, each pooled patch token's share of the logit is exact. A class token has no place
of its own, so its share is traced back through its block's attention to the patches that it read.

A position or patch head reads each place by itself, so that place's share is the map.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from timm.models import ConvNeXt
from torch import Tensor, nn

from regraft.networks.classifier import Classifier
from regraft.networks.layers import forward_hooks
from regraft.networks.registry import CUSTOM


def heat_maps(classifier: Classifier, pixels: Tensor, classes: Tensor) -> Tensor:
    """For each image and its class, a map from 0 to 1 of shape (images, height, width)."""
    backbone, images = classifier.backbone, classifier.normalise(pixels)
    find = _of_transformer if backbone.is_transformer else _of_maps
    if backbone.name == CUSTOM:
        find = _of_module
    if backbone.readout:
        find = _of_readout
    with torch.enable_grad():
        parts = list(find(classifier, images, classes))

    if not parts:
        raise ValueError("none of its layers gives a feature map")

    _, right, _, bottom = backbone.tiling.padding
    height, width = images.shape[2:]
    total = torch.zeros(len(images), 1, height + bottom, width + right, device=images.device)
    for part in parts:
        total += F.interpolate(part.detach().float()[:, None], total.shape[2:], mode="bilinear")

    # Fine maps mark a thing's edges, not the thing.
    if find is _of_maps and backbone.default_taps:
        total = _blurred(total, 2 * round(math.sqrt(height * width) / 12) + 1)
    return _above_average(total[:, 0, :height, :width])


def _blurred(maps: Tensor, side: int) -> Tensor:
    for kernel in ((side, 1), (1, side)):
        maps = F.avg_pool2d(maps, kernel, 1, (kernel[0] // 2, kernel[1] // 2))
    return maps


def _above_average(evidence: Tensor) -> Tensor:
    """Scaled so that each image's peak is 1."""
    evidence = (evidence - evidence.mean((1, 2), keepdim=True)).relu()
    return evidence / evidence.amax((1, 2), keepdim=True).clamp(min=1e-12)


def _margin(classifier: Classifier, parts: list[Tensor], classes: Tensor) -> Tensor:
    """The summed logits of the classes, less what would raise every class alike."""
    logits = classifier.head(classifier.head.own_part(torch.cat(parts, dim=1)))
    if logits.shape[1] == 1:
        return (logits[:, 0] * (2 * classes - 1)).sum()
    if not classifier.spec.task.multi_label:
        logits = logits - logits.mean(1, keepdim=True)
    return logits.gather(1, classes[:, None]).sum()


def _gradients(
    classifier: Classifier, images: Tensor, classes: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """The last map and each tapped one, with the gradient that reaches it through pooling."""
    taps = classifier.spec.architecture.taps
    with torch.no_grad():
        final, tapped = classifier.backbone.maps(images, taps)
    maps = [found.detach().clone().requires_grad_() for found in (final, *tapped)]
    margin = _margin(classifier, classifier.backbone.pool(maps[0], maps[1:]), classes)
    return list(zip(maps, torch.autograd.grad(margin, maps), strict=True))


def _of_maps(classifier: Classifier, images: Tensor, classes: Tensor) -> Iterator[Tensor]:
    backbone, taps = classifier.backbone, classifier.readable_taps
    final, tapped = backbone.maps(images.requires_grad_(), taps)
    margin = _margin(classifier, backbone.pool(final, tapped), classes)

    if isinstance(backbone.net, ConvNeXt):
        # Its later stages gather evidence in a few cells that say nothing of where it came from.
        (gradient,) = torch.autograd.grad(margin, tapped[0])
        usual = tapped[0].flatten(2).median(2).values[..., None, None]
        yield ((tapped[0] - usual) * gradient).relu().sum(1)
        return

    maps = [*tapped[:2], final]
    for found, gradient in zip(maps, torch.autograd.grad(margin, maps), strict=True):
        product = found.float() * gradient.relu()
        if product.ndim == 4:
            channels = 3 if getattr(backbone.net, "output_fmt", None) == "NHWC" else 1
            yield _above_average(product.sum(channels))
        elif product.ndim == 3:  # tokens of a square image, after any that stand for all of it
            side = math.isqrt(product.shape[1])
            yield product.sum(2)[:, -side * side :].unflatten(1, (side, side))


def _of_readout(classifier: Classifier, images: Tensor, classes: Tensor) -> Iterator[Tensor]:
    backbone, readout = classifier.backbone, classifier.backbone.readout
    assert readout
    with torch.no_grad():
        final, tapped = backbone.maps(images, classifier.spec.architecture.taps)
        found = backbone.readout_map(tapped)
        pooled, places = backbone.pool(final, tapped)[:-1], readout.whitened(found)

    margin = _margin(classifier, [*pooled, readout.flattened(places.requires_grad_())], classes)
    (gradient,) = torch.autograd.grad(margin, places)
    if not readout.shape.patches:  # what every image has in a place is no evidence
        places = places - classifier.head.centre[-places[0].numel() :].view_as(places[0])
    shares = (places * gradient).sum(3).repeat_interleave(readout.shape.cell, 1)
    yield shares.repeat_interleave(readout.shape.cell, 2)[:, : found.shape[2], : found.shape[3]]


def _of_transformer(classifier: Classifier, images: Tensor, classes: Tensor) -> Iterator[Tensor]:
    net = classifier.backbone.net
    blocks = [net.blocks[index] for index in (-1, *classifier.spec.architecture.taps)]
    inputs: dict[nn.Module, Tensor] = {}
    with forward_hooks(blocks, lambda block, given, _: inputs.update({block: given[0]})):
        pairs = _gradients(classifier, images, classes)

    prefix = net.num_prefix_tokens
    for block, (tokens, gradient) in zip(blocks, pairs, strict=True):
        product = (tokens * gradient).sum(2)
        if prefix and gradient[:, 0].any():
            product = product + _read_by_class_token(net, block, inputs[block], gradient[:, 0])
        yield product[:, prefix:].unflatten(1, net.patch_embed.grid_size)


def _read_by_class_token(net: Any, block: Any, tokens: Tensor, gradient: Tensor) -> Tensor:
    """Run the block again, and give what each token's value added to the class token."""
    if not hasattr(getattr(block, "attn", None), "qkv"):
        return torch.zeros_like(tokens[..., 0])

    seen: list[Tensor] = []

    def cut(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        seen.append(output.detach().requires_grad_())
        return seen[0]

    with block.attn.qkv.register_forward_hook(cut):
        class_token = net.norm(block(tokens))[:, 0]
    (slope,) = torch.autograd.grad((class_token * gradient).sum(), seen)
    return (seen[0] * slope).chunk(3, dim=2)[2].sum(2)


def _of_module(classifier: Classifier, images: Tensor, classes: Tensor) -> Iterator[Tensor]:
    """The user's own network is known only by the last spatial map that one of its layers gives."""
    seen: list[Tensor] = []

    def keep(_: nn.Module, __: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and output[0, 0].numel() > 1:
            seen[:] = [output]

    with forward_hooks(classifier.backbone.net.modules(), keep):
        margin = _margin(classifier, classifier.backbone(images.requires_grad_()), classes)
    for found in seen:
        yield (found * torch.autograd.grad(margin, found)[0]).sum(1)
