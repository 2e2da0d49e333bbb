"""A copy of a backbone that only runs forward, and faster for it."""

import copy
import platform
from dataclasses import replace

from timm.layers import Attention, Mlp
from timm.models import EfficientNet, MobileNetV3
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from regraft.networks.backbone import Backbone
from regraft.networks.layers import forward_hooks
from regraft.runtime import torch_private
from regraft.runtime.devices import Device

_TYPICAL_TOKENS = 2048  # in a batch; a hint for the layout of packed weights


def scoring_device(backbone: Backbone, device: Device) -> Device:
    """fp32 for the mobile families: bf16 changes over 1% of their answers, and saves little."""
    is_mobile = isinstance(backbone.net, EfficientNet | MobileNetV3)
    return replace(device, precision="fp32") if is_mobile else device


def frozen_copy(backbone: Backbone, device: Device, int8: bool = False) -> Backbone:
    """Batch norms are folded into their convolutions, and weights are cast once, not each batch."""
    frozen = copy.deepcopy(backbone).eval().requires_grad_(False)
    if int8 and frozen.is_transformer:
        from regraft.runtime.int8_blocks import with_int8_blocks  # which loads ONNX

        return device.place(with_int8_blocks(frozen))
    if frozen.default_taps:  # a known family, in which nothing else reads a normalised convolution
        if not frozen.is_transformer:
            _fold_batch_norms(frozen)
        for layer in frozen.modules():
            if device.dtype and isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(device.dtype)
        use_fast_attention(frozen, device)
        _pack_linears(device.place(frozen), device)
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

    with forward_hooks(names, watch):
        backbone.dry_run()

    for convolution, norm in pairs:
        backbone.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
        backbone.set_submodule(names[norm], getattr(norm, "act", nn.Identity()))  # timm's hold one


class _PackedLinear(nn.Module):
    """oneDNN's product, with the weights laid out for it once and not at each call."""

    def __init__(self, linear: nn.Linear, then_gelu: bool) -> None:
        super().__init__()
        self._packed = torch_private.pack_weight(linear.weight, _TYPICAL_TOKENS)
        self._bias = None if linear.bias is None else linear.bias.data
        self._then_gelu = then_gelu

    def forward(self, values: Tensor) -> Tensor:
        values = values.to(self._packed.dtype)
        return torch_private.packed_linear(values, self._packed, self._bias, self._then_gelu)


def _pack_linears(net: nn.Module, device: Device) -> None:
    """For a network that will only run forward. It can then be neither copied nor saved."""
    if not _has_fast_kernels(device):
        return
    for block in [layer for layer in net.modules() if type(layer) in (Attention, Mlp)]:
        for name, linear in list(block.named_children()):
            if type(linear) is nn.Linear:
                fuses = name == "fc1" and type(block.act).__name__ == "GELU"
                fuses = fuses and getattr(block.act, "approximate", "none") == "none"
                setattr(block, name, _PackedLinear(linear, fuses))
                if fuses:
                    block.act = nn.Identity()


def use_fast_attention(net: nn.Module, device: Device) -> None:
    """In bf16, two plain products take half the time of torch's fused attention."""
    for layer in net.modules():
        if type(layer) is Attention and _has_fast_kernels(device):
            vars(layer)["fused_attn"] = False


def _has_fast_kernels(device: Device) -> bool:
    """Only in bf16: in fp32, torch's own products are up to a tenth faster."""
    if device.accelerated or platform.machine() not in ("x86_64", "AMD64"):
        return False
    is_bf16 = device.precision == "bf16" and torch_private.onednn_has_bf16()
    return is_bf16 and torch_private.onednn_has_linear()
