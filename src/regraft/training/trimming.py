"""Leaving out of training the weights that can never meet a pixel.

On a 1 × 1 map a padded 3 × 3 convolution uses only its centre. At 32 pixels that is two thirds
of ResNet-18's weights, and moving them is most of the time of a small batch's step.
"""

from typing import Any

import torch
from torch import Tensor, nn

from regraft.networks.backbone import Backbone
from regraft.networks.layers import forward_hooks

Window = tuple[slice, ...]


def trim(backbone: Backbone) -> dict[str, Window]:
    """Cut such kernels down in place. Returns the part of each full weight that remains."""
    input_sizes: dict[nn.Module, set[Any]] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        is_one_place = output.shape[2:] == (1, 1)
        input_sizes.setdefault(layer, set()).add(inputs[0].shape[2:] if is_one_place else None)

    plain = {n: m for n, m in backbone.named_modules() if type(m) is nn.Conv2d and _is_plain(m)}
    with forward_hooks(plain.values(), record):
        backbone.dry_run()

    windows = {}
    for name, layer in plain.items():
        size, *others = input_sizes.get(layer) or {None}
        if size is not None and not others:
            pads = map(int, layer.padding)
            spans = (slice(pad, pad + side) for pad, side in zip(pads, size, strict=True))
            window = windows[f"{name}.weight"] = (slice(None), slice(None), *spans)
            layer.weight = nn.Parameter(
                layer.weight.detach()[window].clone(memory_format=torch.contiguous_format)
            )
            layer.padding, layer.kernel_size = (0, 0), tuple(layer.weight.shape[2:])
    return windows


@torch.no_grad()
def copy_back(trimmed: Backbone, windows: dict[str, Window], full: Backbone) -> None:
    """Put the state of a trimmed copy into the backbone that it was made from."""
    state = full.state_dict()
    for name, value in trimmed.state_dict().items():
        state[name][windows.get(name, ())].copy_(value)


def _is_plain(layer: nn.Conv2d) -> bool:
    padded = not isinstance(layer.padding, str) and any(layer.padding)
    return padded and layer.padding_mode == "zeros" and layer.dilation == (1, 1)
