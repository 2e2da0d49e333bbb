"""Every use of a private part of torch. A test fails if one of them moves."""

import torch
import torch.distributed as dist
from torch import Tensor, nn

BatchNorm = nn.modules.batchnorm._BatchNorm


def has_avx512_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def onednn_has_bf16() -> bool:
    """It says yes also where the processor only emulates it."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def onednn_has_linear() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def pack_weight(weight: Tensor, typical_rows: int) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, typical_rows)


def packed_linear(values: Tensor, packed: Tensor, bias: Tensor | None, then_gelu: bool) -> Tensor:
    after: tuple[object, ...] = ("gelu", [], "none") if then_gelu else ("none", [], "")
    return torch.ops.mkldnn._linear_pointwise(values, packed, bias, *after)


def changes_to(tensor: Tensor) -> int:
    """How often it has been changed in place."""
    return tensor._version


def abort_process_group() -> None:
    dist.distributed_c10d._abort_process_group()
