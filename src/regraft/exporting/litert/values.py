"""The values of an ONNX graph as LiteRT tensors, in whichever order of axes an operator needs.

ONNX has a map's channels first and LiteRT has them last. A map is transposed only when it is asked
for in the order that it lacks, so a chain of convolutions has no transposes.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from regraft.exporting.litert.graph import Graph, Shape, Tensor, constant

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


@dataclass(frozen=True)
class ChannelsLast:
    """A result that has its channels last."""

    tensor: Tensor


class Values:
    def __init__(self, source: onnx.GraphProto) -> None:
        self.graph = Graph()
        self.producers = {name: node for node in source.node for name in node.output}
        self.uses = Counter(name for node in source.node for name in node.input)
        self.uses.update(value.name for value in source.output)
        self._plain = {
            t.name: constant(numpy_helper.to_array(t), t.name) for t in source.initializer
        }
        self._arrays = {tensor.name: tensor for tensor in source.initializer}
        self._last: dict[str, Tensor] = {}
        self.shapes: dict[str, Shape] = {
            value.name: tuple(side.dim_value for side in value.type.tensor_type.shape.dim)
            for value in (*source.input, *source.value_info, *source.output)
        } | {name: tensor.shape for name, tensor in self._plain.items()}

    def set(self, name: str, result: Tensor | ChannelsLast) -> None:
        if isinstance(result, ChannelsLast):
            self._last[name] = result.tensor
        else:
            self._plain[name] = self.graph.reshaped(result, self.shapes[name])

    def is_constant(self, name: str) -> bool:
        return name in self._arrays

    def has_channels_last(self, name: str) -> bool:
        return name in self._last and not self.is_constant(name)

    def array(self, name: str) -> NDArray[Any]:
        """Of a value that LiteRT needs to be constant."""
        if name not in self._arrays:
            raise NotImplementedError
        return numpy_helper.to_array(self._arrays[name])

    def plain(self, name: str) -> Tensor:
        if name not in self._plain:
            self._plain[name] = self.graph.transposed(self._last[name], TO_FIRST)
        return self._plain[name]

    def last(self, name: str) -> Tensor:
        """With its channels last. One of fewer axes first gets more, as in broadcasting."""
        if name not in self._last:
            shape = np.broadcast_shapes(self.shapes[name], (1, 1, 1, 1))
            whole = self.graph.reshaped(self.plain(name), shape)
            self._last[name] = self.graph.transposed(whole, TO_LAST)
        return self._last[name]
