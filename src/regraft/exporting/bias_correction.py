"""Bias correction: taking out the mean error that rounded weights add (arXiv 1906.04721).

A layer's inputs are far from zero on average, so its rounding errors do not cancel. They move each
channel by the same amount in every image, which a head that looks for faint marks cannot bear.
"""

import copy
from collections.abc import Callable, Iterable

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, numpy_helper

from regraft.events import job
from regraft.inference.onnx_runtime import PIXELS, channels_first, open_session


class BiasCorrection:
    """For a quantiser that gives each output channel whole weights from -`largest` to `largest`."""

    def __init__(
        self,
        model: onnx.ModelProto,
        pixels: NDArray[np.uint8],
        largest: int,
        nodes: Iterable[NodeProto],
    ) -> None:
        self._model, self._largest = model, largest
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        layers = [node for node in nodes if self._can_correct(node)]
        self._shifts = self._measured(layers, pixels) if layers else {}

    def applied(self, is_rounded: Callable[[NodeProto], bool]) -> onnx.ModelProto:
        """A copy in float, in which these layers have rounded weights and biases to match."""
        model = copy.deepcopy(self._model)
        for node in model.graph.node:
            if node.name in self._shifts and is_rounded(node):
                bias = self._values(node.input[2]) if node.input[2:] else 0
                new = _rounded(self._values(node.input[1]), self._largest)
                _set_constants(model, node, new, bias - self._shifts[node.name])
        drop_unused_constants(model.graph)
        return model

    def _can_correct(self, node: NodeProto) -> bool:
        is_linear = node.op_type == "Gemm" and any(
            a.name == "transB" and a.i for a in node.attribute
        )
        has_own_weights = all(name in self._constants for name in node.input[1:])
        return (node.op_type == "Conv" or is_linear) and has_own_weights

    def _measured(
        self, layers: list[NodeProto], pixels: NDArray[np.uint8]
    ) -> dict[str, NDArray[np.float32]]:
        """Each layer gets a twin whose weights are its rounding errors."""
        watched, sums = copy.deepcopy(self._model), {}
        for layer in layers:
            twin, weights = copy.deepcopy(layer), self._values(layer.input[1])
            twin.name = twin.output[0] = f"{layer.name}_error"
            _set_constants(watched, twin, _rounded(weights, self._largest) - weights)
            watched.graph.node.append(twin)
            watched.graph.output.append(onnx.ValueInfoProto(name=twin.name))
            sums[layer.name] = np.zeros(len(weights), np.float32)

        session, names = open_session(watched.SerializeToString()), [f"{n}_error" for n in sums]
        with job("Correcting biases", len(pixels)) as advance:
            for image in pixels:
                errors = session.run(names, {PIXELS: channels_first(image[None])})
                for total, error in zip(sums.values(), errors, strict=True):
                    total += error.reshape(len(error), len(total), -1).mean(axis=(0, 2))
                advance(1)
        return {name: total / len(pixels) for name, total in sums.items()}

    def _values(self, name: str) -> NDArray[np.float32]:
        return numpy_helper.to_array(self._constants[name])


def drop_unused_constants(graph: onnx.GraphProto) -> None:
    used = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


def _rounded(weights: NDArray[np.float32], largest: int) -> NDArray[np.float32]:
    reach = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True)
    step = np.where(reach > 0, reach / largest, 1)
    return (np.round(weights / step) * step).astype(np.float32)


def _set_constants(model: onnx.ModelProto, node: NodeProto, *values: NDArray[np.float32]) -> None:
    """Under new names, as layers may share a constant."""
    names = [f"{node.name}_{part}" for part in ("weight", "bias")[: len(values)]]
    model.graph.initializer.extend(map(numpy_helper.from_array, values, names, strict=True))
    node.input[1:] = names
