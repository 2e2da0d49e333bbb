"""Faster ways to compute a transformer's layers on an x86 processor. The results are the same."""

import platform

import torch
from timm.layers import Attention, Mlp
from torch import Tensor, nn

from regraft.training.devices import Device

_TYPICAL_TOKENS = 2048  # in a batch; a hint for the layout of packed weights


class _PackedLinear(nn.Module):
    """oneDNN's product, with the weights laid out for it once and not at each call."""

    def __init__(self, linear: nn.Linear, then_gelu: bool) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _TYPICAL_TOKENS)
        self._bias = None if linear.bias is None else linear.bias.data
        self._after: tuple[object, ...] = ("gelu", [], "none") if then_gelu else ("none", [], "")

    def forward(self, values: Tensor) -> Tensor:
        values = values.to(self._packed.dtype)
        return torch.ops.mkldnn._linear_pointwise(values, self._packed, self._bias, *self._after)


def pack_linears(net: nn.Module, device: Device) -> None:
    """For a network that will only run forward. It can then be neither copied nor saved."""
    if not _suits(device):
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
        if type(layer) is Attention and _suits(device) and device.precision == "bf16":
            vars(layer)["fused_attn"] = False


def _suits(device: Device) -> bool:
    if device.accelerated or platform.machine() not in ("x86_64", "AMD64"):
        return False
    if not (
        torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    ):
        return False
    is_bf16 = device.precision == "bf16" and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return is_bf16 or device.precision == "fp32"
