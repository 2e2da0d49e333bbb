"""A transformer's blocks in int8, on ONNX Runtime.

Their graphs are written out here, in a tenth of a second. Exporting and quantising the network
would take longer than a short run saves, and again for each size.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from regraft.inference.onnx_runtime import open_session
from regraft.networks.backbone import Backbone

_CONTRIB, _TOKENS = "com.microsoft", "tokens"
_LARGEST_WEIGHT = 63  # seven bits: without VNNI, a sum of two larger products can overflow


def with_int8_blocks(frozen: Backbone) -> Backbone:
    """Change a frozen copy of a transformer, in fp32 on the CPU.

    Unusual blocks are left. So are the first block, and the last layer of each in the first
    quarter: in DINOv2 these would make about half of the error.
    """
    blocks = frozen.net.blocks
    for index, block in enumerate(blocks):
        if index and _is_plain(block):
            blocks[index] = _Int8Block(block, rounds_last=index >= len(blocks) / 4)
    return frozen


def _is_plain(block: Any) -> bool:
    if type(block) is not Block or (type(block.attn), type(block.mlp)) != (Attention, Mlp):
        return False
    attention, mlp = block.attn, block.mlp
    extras = attention.q_norm, attention.k_norm, attention.norm, mlp.norm
    return (
        attention.gate is None
        and all(type(extra) is nn.Identity for extra in extras)
        and all(isinstance(norm, nn.LayerNorm) for norm in (block.norm1, block.norm2))
        and type(mlp.act).__name__ == "GELU"
        and getattr(mlp.act, "approximate", "none") == "none"
    )


class _Int8Block(nn.Module):
    """Each image is run alone, on one thread, so its rounding does not depend on its batch."""

    def __init__(self, block: Block, rounds_last: bool) -> None:
        super().__init__()
        self._session = open_session(_Graph(block, rounds_last).serialised(), threads=1)

    def forward(self, tokens: Tensor) -> Tensor:
        images = tokens.contiguous().numpy()[:, None]
        outputs = _threads(torch.get_num_threads()).map(self._run, images)
        return torch.from_numpy(np.concatenate(list(outputs)))

    def _run(self, tokens: Any) -> Any:
        return self._session.run(None, {_TOKENS: tokens})[0]


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)


class _Graph:
    def __init__(self, block: Any, rounds_last: bool) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        attention, mlp = block.attn, block.mlp

        stacked = self._linear(self._norm(_TOKENS, block.norm1), attention.qkv)
        parts = ["queries", "keys", "values"]
        self._nodes.append(helper.make_node("Split", [stacked], parts, axis=2, num_outputs=3))
        mixed = self._node(
            "MultiHeadAttention", *parts, domain=_CONTRIB, num_heads=attention.num_heads
        )
        tokens = self._node("Add", _TOKENS, self._linear(mixed, attention.proj, block.ls1))

        hidden = self._node("Gelu", self._linear(self._norm(tokens, block.norm2), mlp.fc1))
        last = self._linear(hidden, mlp.fc2, block.ls2, rounds_last)
        self._output = self._node("Add", tokens, last)

    def serialised(self) -> bytes:
        given, returned = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "count", "width"])]
            for name in (_TOKENS, self._output)
        )
        graph = helper.make_graph(self._nodes, "block", given, returned, self._constants)
        versions = [helper.make_opsetid("", 20), helper.make_opsetid(_CONTRIB, 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString()

    def _norm(self, values: str, norm: nn.LayerNorm) -> str:
        return self._node("LayerNormalization", values, norm.weight, norm.bias, epsilon=norm.eps)

    def _linear(
        self, values: str, linear: nn.Linear, then: nn.Module | None = None, rounds: bool = True
    ) -> str:
        gain = then.gamma if isinstance(then, LayerScale) else torch.ones(1)
        weight = linear.weight * gain[:, None]
        bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias * gain
        if not rounds:
            return self._node("Add", self._node("MatMul", values, weight.T), bias)
        steps = weight.abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT
        rounded = (weight / steps[:, None]).round().to(torch.int8).T
        inputs = values, rounded, steps, None, bias
        return self._node("DynamicQuantizeMatMul", *inputs, domain=_CONTRIB)

    def _node(self, operator: str, *inputs: str | Tensor | None, **attributes: Any) -> str:
        names = [self._constant(x) if isinstance(x, Tensor) else x or "" for x in inputs]
        output = f"output{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, values: Tensor) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(values.detach().numpy(), name))
        return name
