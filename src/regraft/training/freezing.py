"""A copy of a backbone that only runs forward, and faster for it."""

import copy
from dataclasses import replace

from timm.models import EfficientNet, MobileNetV3
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from regraft.networks.backbone import Backbone
from regraft.networks.hooks import watching
from regraft.training.devices import Device
from regraft.training.kernels import pack_linears, use_fast_attention


def scoring_device(backbone: Backbone, device: Device) -> Device:
    """fp32 for the mobile families: bf16 changes over 1% of their answers, and saves little."""
    is_mobile = isinstance(backbone.net, EfficientNet | MobileNetV3)
    return replace(device, precision="fp32") if is_mobile else device


def frozen_copy(backbone: Backbone, device: Device) -> Backbone:
    """Batch norms are folded into their convolutions, and weights are cast once, not each batch."""
    frozen = copy.deepcopy(backbone).eval().requires_grad_(False)
    if frozen.default_taps:  # a known family, in which nothing else reads a normalised convolution
        if not frozen.is_transformer:
            _fold_batch_norms(frozen)
        for layer in frozen.modules():
            if device.dtype and isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(device.dtype)
        use_fast_attention(frozen, device)
        pack_linears(device.place(frozen), device)
    return device.place(frozen)


def _fold_batch_norms(backbone: Backbone) -> None:
    layers = dict(backbone.named_modules())
    names = {layer: name for name, layer in layers.items()}
    latest: list[tuple[nn.Conv2d, Tensor]] = []
    pairs: list[tuple[nn.Conv2d, nn.BatchNorm2d]] = []

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            latest[:] = [(layer, output)]
        elif isinstance(layer, nn.BatchNorm2d) and latest and inputs[0] is latest[0][1]:
            pairs.append((latest[0][0], layer))

    with watching(names, watch):
        backbone.widths(())

    for convolution, norm in pairs:
        backbone.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
        backbone.set_submodule(names[norm], getattr(norm, "act", nn.Identity()))  # timm's hold one
