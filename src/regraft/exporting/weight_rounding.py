"""Rounding a graph's weights so that each layer's results change as little as they can.

Rounding each weight to the nearest step moves a channel the same way in every image, which a head
that looks for faint marks cannot bear. So each weight's error is made up for by the weights not
yet rounded (GPTQ, arXiv 2210.17323), and the bias takes out the mean error that is left.
A quantiser then finds the weights on its steps already.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from regraft.events import job
from regraft.inference.onnx_runtime import PIXELS, channels_first, open_session

type Array = NDArray[Any]

_PLACES = 64  # of each image, at which a layer's input is read
_BLOCK = 256  # weights make up for each other within so many; the work grows with its square
_DAMPING = 0.01


class RoundedWeights:
    """For a quantiser that gives each output channel whole weights from -`largest` to `largest`."""

    def __init__(
        self, model: onnx.ModelProto, nodes: Iterable[NodeProto], pixels: Array, largest: int
    ) -> None:
        constants = {tensor.name: tensor for tensor in model.graph.initializer}
        layers = [
            _Layer(node, *(numpy_helper.to_array(constants[name]) for name in node.input[1:]))
            for node in nodes
            if _can_round(node, constants)
        ]
        if layers:
            _observe(model, layers, pixels)
        self._model = model
        self._rounded = {layer.node.output[0]: layer.rounded(largest) for layer in layers}

    def applied(self, is_rounded: Callable[[NodeProto], bool]) -> onnx.ModelProto:
        """A copy in float, in which these layers have rounded weights and biases to match."""
        model = copy.deepcopy(self._model)
        for node in model.graph.node:
            if (result := node.output[0]) in self._rounded and is_rounded(node):
                names = f"{result}_weight", f"{result}_bias"  # layers may share the old ones
                node.input[1:] = names
                model.graph.initializer.extend(
                    map(numpy_helper.from_array, self._rounded[result], names, strict=True)
                )
        drop_unused_constants(model.graph)
        return model


def inner_values(
    model: onnx.ModelProto, names: list[str], pixels: Array, title: str
) -> Iterator[list[Array]]:
    """These tensors of the graph, for one image at a time."""
    watched = copy.deepcopy(model)
    watched.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = open_session(watched.SerializeToString())
    with job(title, len(pixels)) as advance:
        for image in pixels:
            yield session.run(names, {PIXELS: channels_first(image[None])})
            advance(1)


def drop_unused_constants(graph: onnx.GraphProto) -> None:
    used = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


class _Layer:
    """A convolution or a linear layer, with sums over what its weights were seen to multiply."""

    def __init__(self, node: NodeProto, weights: Array, bias: Array | float = 0.0) -> None:
        self.node, self._shape, self._bias = node, weights.shape, bias
        self._options = _attributes(node)
        groups, width = self._options.get("group", 1), weights[0].size
        self._weights = weights.reshape(groups, -1, width)
        self._blocks = np.array_split(np.arange(width), -(-width // _BLOCK))
        self._count, self._sum = 0, np.zeros((groups, width))
        self._products = [np.zeros((groups, len(b), len(b))) for b in self._blocks]

    def observe(self, given: Array, rng: np.random.Generator) -> None:
        rows = given if given.ndim == 2 else self._windows(given[0], rng)
        values = rows.reshape(len(rows), *self._sum.shape).transpose(1, 0, 2).astype(float, "C")
        self._count += len(rows)
        self._sum += values.sum(axis=1)
        for block, products in zip(self._blocks, self._products, strict=True):
            part = values[..., block[0] : block[-1] + 1]
            products += part.mT @ part

    def rounded(self, largest: int) -> tuple[Array, Array]:
        """The new weights and bias."""
        reach = np.abs(self._weights).max(axis=2, keepdims=True)
        step = np.where(reach > 0, reach / largest, 1)
        steps, mean = self._weights / step, self._sum / self._count
        is_largest = np.abs(self._weights) == reach  # it must stay so, as it sets the step
        for block, products in zip(self._blocks, self._products, strict=True):
            covariance = products / self._count - mean[:, block, None] * mean[:, None, block]
            variance = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / len(block)
            damping = (_DAMPING + len(block) / self._count) * variance + 1e-6
            covariance += damping * np.eye(len(block))
            steps[..., block] = _whole(
                steps[..., block], is_largest[..., block], covariance, largest
            )

        weights, means = np.multiply(steps, step, out=steps), mean[..., None].astype(np.float32)
        shift = ((weights - self._weights) @ means).ravel()
        return weights.reshape(self._shape), (self._bias - shift).astype(np.float32)

    def _windows(self, image: Array, rng: np.random.Generator) -> Array:
        """Of shape (places, channels, height, width), as the kernel sees them."""
        top, left, bottom, right = self._options.get("pads", [0] * 4)
        (down, across), apart = (self._options.get(k, [1, 1]) for k in ("strides", "dilations"))
        padded = np.pad(image, [(0, 0), (top, bottom), (left, right)])
        spans = [(side - 1) * gap + 1 for side, gap in zip(self._shape[2:], apart, strict=True)]
        every = sliding_window_view(padded, (len(padded), *spans))[0]
        windows: Array = every[::down, ::across, :, :: apart[0], :: apart[1]]
        places = rng.permutation(windows.shape[0] * windows.shape[1])[:_PLACES]
        return windows[np.unravel_index(places, windows.shape[:2])]


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {a.name: helper.get_attribute_value(a) for a in node.attribute}


def _can_round(node: NodeProto, constants: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type not in ("Conv", "Gemm") or not constants.keys() >= set(node.input[1:]):
        return False
    options = _attributes(node)
    if node.op_type == "Gemm":
        return bool(options.get("transB"))  # so that its weights have the outputs first
    is_padded_as_stated = options.get("auto_pad", b"NOTSET") == b"NOTSET"
    return is_padded_as_stated and len(constants[node.input[1]].dims) == 4


def _observe(model: onnx.ModelProto, layers: list[_Layer], pixels: Array) -> None:
    names, rng = [layer.node.input[0] for layer in layers], np.random.default_rng(0)
    for inputs in inner_values(model, names, pixels, "Rounding weights"):
        for layer, given in zip(layers, inputs, strict=True):
            layer.observe(given, rng)


def _whole(steps: Array, is_fixed: Array, covariance: Array, largest: int) -> Array:
    """Column by column. `steps` is of shape (groups, outputs, inputs)."""
    factor = np.linalg.cholesky(np.linalg.inv(covariance), upper=True)
    shares = (factor / np.diagonal(factor, axis1=1, axis2=2)[..., None]).astype(np.float32)
    whole, errors = steps.round(), np.zeros_like(steps)
    for j in range(steps.shape[2]):
        wanted = steps[..., j] - (errors[..., :j] @ shares[:, :j, j, None])[..., 0]
        nearest = wanted.round().clip(-largest, largest)
        whole[..., j] = np.where(is_fixed[..., j], whole[..., j], nearest)
        errors[..., j] = wanted - whole[..., j]
    return whole
