"""Each ONNX operator that the usual networks need, in LiteRT's.

A function raises NotImplementedError for a use that LiteRT has no match for.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import onnx
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding

from regraft.exporting.litert.graph import Shape, Tensor, constant, options
from regraft.exporting.litert.values import TO_FIRST, TO_LAST, ChannelsLast, Values

type Result = Tensor | ChannelsLast

_ARITHMETIC = "ADD", "SUB", "MUL", "DIV"  # have options
_TAKE_AN_ACTIVATION = "Conv", "Add", "Gemm"


class Node:
    """An ONNX node while it is translated. It keeps to the order of axes that its inputs have."""

    def __init__(self, node: onnx.NodeProto, values: Values) -> None:
        self.inputs, self.outputs, self.values = list(node.input), list(node.output), values
        self.graph, self.shape = values.graph, values.shapes[node.output[0]]
        self._attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        self.is_last = any(map(values.has_channels_last, self.inputs))

    def attribute(self, name: str, default: Any = None) -> Any:
        return self._attributes.get(name, default)

    def has(self, index: int) -> bool:
        return any(self.inputs[index : index + 1])

    def array(self, index: int) -> Any:
        return self.values.array(self.inputs[index])

    def plain(self, index: int = 0) -> Tensor:
        return self.values.plain(self.inputs[index])

    def last(self, index: int = 0) -> Tensor:
        return self.values.last(self.inputs[index])

    def given(self, index: int = 0) -> Tensor:
        return self.last(index) if self.is_last else self.plain(index)

    def axis(self, axis: int) -> int:
        """Its place in what `given` gives."""
        axis %= len(self.values.shapes[self.inputs[0]])
        return TO_LAST.index(axis) if self.is_last else axis

    def result(self, tensor: Tensor) -> Result:
        return ChannelsLast(tensor) if self.is_last else tensor

    def unary(self, code: str, tensor: Tensor, settings: Any = None) -> Tensor:
        return self.graph.add(code, [tensor], tensor.shape, settings)

    def binary(self, code: str, left: Tensor, right: Tensor | float) -> Tensor:
        right = right if isinstance(right, Tensor) else constant(float(right))
        settings = options(code.title()) if code in _ARITHMETIC else None
        shape = np.broadcast_shapes(left.shape, right.shape)
        return self.graph.add(code, [left, right], shape, settings)

    def reduced(self, code: str, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        shape = [1 if axis in axes else side for axis, side in enumerate(tensor.shape)]
        settings = options("Reducer", keepDims=True)
        return self.graph.add(code, [tensor, constant(axes)], shape, settings)


def _unary(code: str, node: Node) -> Result:
    return node.result(node.unary(code, node.given()))


def _binary(code: str, node: Node) -> Result:
    return node.result(node.binary(code, node.given(0), node.given(1)))


def _divide(node: Node) -> Result:
    """LiteRT cannot divide in int8."""
    if (values := node.given(1).values) is None:
        return _binary("DIV", node)
    return node.result(node.binary("MUL", node.given(0), constant(1 / values)))


def _power(node: Node) -> Result:
    base, exponent = node.given(), node.array(1).item()
    if exponent == 0.5:
        return node.result(node.unary("SQRT", base))
    return node.result(
        node.binary("MUL", base, base) if exponent == 2 else node.binary("POW", base, exponent)
    )


def _activation(code: str, node: Node) -> Result:
    """Inside the operator before it, where int8 then spends no levels on what is cut off."""
    tensor, before = node.given(), node.values.producers.get(node.inputs[0])
    if before and before.op_type in _TAKE_AN_ACTIVATION and node.values.uses[node.inputs[0]] == 1:
        operator = next(one for one in reversed(node.graph.operators) if tensor in one.output)
        if hasattr(operator.options, "fusedActivationFunction"):
            operator.options.fusedActivationFunction = getattr(ActivationFunctionType, code)
            return node.result(tensor)
    return node.result(node.unary(code, tensor))


def _clip(node: Node) -> Result:
    low, high = (node.array(index).item() if node.has(index) else None for index in (1, 2))
    if (low, high) == (0, 6):
        return _activation("RELU6", node)
    tensor = node.given()
    for code, limit in (("MAXIMUM", low), ("MINIMUM", high)):
        tensor = tensor if limit is None else node.binary(code, tensor, limit)
    return node.result(tensor)


def _hard_sigmoid(node: Node) -> Result:
    scaled = node.binary("MUL", node.given(), 6 * node.attribute("alpha", 0.2))
    shifted = node.binary("ADD", scaled, 6 * node.attribute("beta", 0.5))
    node.graph.operators[-1].options.fusedActivationFunction = ActivationFunctionType.RELU6
    return node.result(node.binary("MUL", shifted, 1 / 6))


def _leaky_relu(node: Node) -> Result:
    settings = options("LeakyRelu", alpha=node.attribute("alpha", 0.01))
    return node.result(node.unary("LEAKY_RELU", node.given(), settings))


def _gelu(node: Node) -> Result:
    settings = options("Gelu", approximate=node.attribute("approximate") == b"tanh")
    return node.result(node.unary("GELU", node.given(), settings))


def _softmax(node: Node) -> Result:
    _check_last_axis(node)
    return node.unary("SOFTMAX", node.plain(), options("Softmax", beta=1.0))


def _layer_norm(node: Node) -> Result:
    _check_last_axis(node)
    tensor, axes = node.plain(), [len(node.shape) - 1]
    centred = node.binary("SUB", tensor, node.reduced("MEAN", tensor, axes))
    variance = node.reduced("MEAN", node.binary("MUL", centred, centred), axes)
    factor = node.unary("RSQRT", node.binary("ADD", variance, node.attribute("epsilon", 1e-5)))
    scaled = node.binary("MUL", node.binary("MUL", centred, factor), node.plain(1))
    return node.binary("ADD", scaled, node.plain(2)) if node.has(2) else scaled


def _batch_norm(node: Node) -> Result:
    scale, shift, mean, variance = map(node.array, range(1, 5))
    scale = scale / np.sqrt(variance + node.attribute("epsilon", 1e-5))
    scaled = node.binary("MUL", _map_of(node), constant(scale))
    return ChannelsLast(node.binary("ADD", scaled, constant(shift - mean * scale)))


def _check_last_axis(node: Node) -> None:
    if node.attribute("axis", -1) not in (-1, len(node.shape) - 1):
        raise NotImplementedError


def _reduce(code: str, node: Node) -> Result:
    rank = len(node.values.shapes[node.inputs[0]])
    axes = sorted(axis % rank for axis in (node.array(1).tolist() if node.has(1) else range(rank)))
    found = node.reduced(code, node.given(), sorted(map(node.axis, axes)))
    if not node.is_last:
        return found
    return ChannelsLast(found) if len(node.shape) == 4 else node.graph.transposed(found, TO_FIRST)


def _map_of(node: Node) -> Tensor:
    if len(node.shape) != 4:
        raise NotImplementedError
    return node.last()


def _windows(node: Node, kernel: Sequence[int]) -> tuple[Any, Any, dict[str, int]]:
    """The padding before and after each side that the output needs; and the strides as options."""
    if node.attribute("auto_pad", b"NOTSET") != b"NOTSET" or len(node.shape) != 4:
        raise NotImplementedError
    strides, sides = node.attribute("strides", (1, 1)), node.last().shape[1:3]
    reach = (np.array(kernel) - 1) * node.attribute("dilations", 1) + 1
    before = np.array(node.attribute("pads", (0, 0))[:2])
    after = (np.array(node.shape[2:]) - 1) * strides + reach - sides - before
    return before, after.clip(0), {"strideH": strides[0], "strideW": strides[1]}


def _padded(node: Node, tensor: Tensor, before: Any, after: Any, value: float = 0) -> Tensor:
    """`before` and `after` are for each axis, or else for the height and width."""
    amounts = np.column_stack([before, after])
    if not amounts.any():
        return tensor
    amounts = amounts if len(amounts) == len(tensor.shape) else np.pad(amounts, ((1, 1), (0, 0)))
    shape = (tensor.shape + amounts.sum(axis=1)).tolist()
    if value:
        return node.graph.add("PADV2", [tensor, constant(amounts), constant(value)], shape)
    return node.graph.add("PAD", [tensor, constant(amounts)], shape)


def _last_shape(node: Node) -> Shape:
    return tuple(node.shape[axis] for axis in TO_LAST)


def _convolution(node: Node) -> Result:
    weight = node.array(1)
    before, after, settings = _windows(node, weight.shape[2:])
    tensor, dilations = node.last(), node.attribute("dilations", (1, 1))
    settings |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
    # LiteRT's own padding gives one output for each stride, and puts the odd pixel after.
    steps = -(-np.array(tensor.shape[1:3]) // node.attribute("strides", 1))
    if tuple(steps) == node.shape[2:] and np.array_equal(before, (before + after) // 2):
        settings["padding"] = Padding.SAME
    else:
        tensor, settings["padding"] = _padded(node, tensor, before, after), Padding.VALID

    bias, channels = node.array(2) if node.has(2) else np.zeros(len(weight)), tensor.shape[3]
    if 1 < node.attribute("group", 1) == channels:
        code, weight = "DEPTHWISE_CONV_2D", weight.transpose(1, 2, 3, 0)
        chosen = options("DepthwiseConv2D", depthMultiplier=len(bias) // channels, **settings)
    else:
        code, weight, chosen = "CONV_2D", weight.transpose(TO_LAST), options("Conv2D", **settings)
    inputs = [tensor, constant(weight, "weight"), constant(bias, "bias")]
    return ChannelsLast(node.graph.add(code, inputs, _last_shape(node), chosen))


def _pooled(code: str, node: Node, outside: float) -> Tensor:
    if np.any(np.array(node.attribute("dilations", 1)) != 1):
        raise NotImplementedError
    before, after, strides = _windows(node, kernel := node.attribute("kernel_shape"))
    window = {"filterHeight": kernel[0], "filterWidth": kernel[1], "padding": Padding.VALID}
    padded = _padded(node, node.last(), before, after, outside)
    return node.graph.add(code, [padded], _last_shape(node), options("Pool2D", **window, **strides))


def _max_pool(node: Node) -> Result:
    """Padding with zeros is quicker, and suits int8, but is right only where nothing is lower."""
    before = node.values.producers.get(node.inputs[0])
    lowest = 0 if before and before.op_type == "Relu" else float(np.finfo(np.float32).min)
    return ChannelsLast(_pooled("MAX_POOL_2D", node, lowest))


def _average_pool(node: Node) -> Result:
    """A window that is cut off by the edge is scaled up to the mean of what it covers."""
    tensor, shares = _pooled("AVERAGE_POOL_2D", node, 0), []
    pads, counts_pads = node.attribute("pads", (0,) * 4), node.attribute("count_include_pad", 0)
    for axis, kernel in enumerate(node.attribute("kernel_shape")):
        starts = np.arange(node.shape[2 + axis]) * node.attribute("strides", (1, 1))[axis]
        low = 0 if counts_pads else pads[axis]
        high = pads[axis] + node.last().shape[1 + axis] + counts_pads * pads[2 + axis]
        shares.append(((starts + kernel).clip(max=high) - starts.clip(min=low)) / kernel)
    if ((covered := np.outer(*shares)) < 1).any():
        tensor = node.binary("MUL", tensor, constant(1 / covered[None, :, :, None]))
    return ChannelsLast(tensor)


def _pad(node: Node) -> Result:
    before, after = np.split(node.array(1), 2)
    if node.attribute("mode", b"constant") != b"constant" or node.has(3) or node.array(1).min() < 0:
        raise NotImplementedError
    order = list(TO_LAST if node.is_last else range(len(before)))
    value = node.array(2).item() if node.has(2) else 0
    return node.result(_padded(node, node.given(), before[order], after[order], value))


def _linear(node: Node, weight: Any, bias: Any) -> Tensor:
    """`weight` is of shape (outputs, inputs)."""
    tensor, settings = node.plain(), options("FullyConnected", keepNumDims=True)
    inputs = [tensor, constant(weight, node.inputs[1]), constant(bias, "bias")]
    return node.graph.add("FULLY_CONNECTED", inputs, (*tensor.shape[:-1], len(weight)), settings)


def _gemm(node: Node) -> Result:
    if node.attribute("transA") or {node.attribute(name, 1) for name in ("alpha", "beta")} != {1}:
        raise NotImplementedError
    weight = node.array(1) if node.attribute("transB") else node.array(1).T
    return _linear(node, weight, node.array(2) if node.has(2) else np.zeros(len(weight)))


def _matrix_product(node: Node) -> Result:
    if node.values.is_constant(node.inputs[1]) and node.array(1).ndim <= 2:
        weight = np.atleast_2d(node.array(1).T)
        return _linear(node, weight, np.zeros(len(weight)))
    inputs = [node.plain(0), node.plain(1)]
    return node.graph.add("BATCH_MATMUL", inputs, node.shape, options("BatchMatMul"))


def _transpose(node: Node) -> Result:
    order = tuple(node.attribute("perm"))
    if order == TO_FIRST and not node.is_last:
        return ChannelsLast(node.plain())
    return node.graph.transposed(node.given(), [node.axis(axis) for axis in order])


def _concatenate(node: Node) -> Result:
    inputs = [node.given(index) for index in range(len(node.inputs))]
    settings = options("Concatenation", axis=node.axis(node.attribute("axis")))
    shape = _last_shape(node) if node.is_last else node.shape
    return node.result(node.graph.add("CONCATENATION", inputs, shape, settings))


def _sliced(node: Node, slices: dict[int, slice]) -> Result:
    tensor, slices = node.given(), {node.axis(axis): part for axis, part in slices.items()}
    ranges = [range(side)[slices.get(axis, slice(None))] for axis, side in enumerate(tensor.shape)]
    if any(part.step < 0 for part in ranges):
        raise NotImplementedError
    limits = map(constant, zip(*((r.start, r.stop, r.step) for r in ranges), strict=True))
    shape, settings = [len(part) for part in ranges], options("StridedSlice")
    return node.result(node.graph.add("STRIDED_SLICE", [tensor, *limits], shape, settings))


def _slice(node: Node) -> Result:
    starts, stops = node.array(1).tolist(), node.array(2).tolist()
    axes = node.array(3).tolist() if node.has(3) else range(len(starts))
    steps = node.array(4).tolist() if node.has(4) else [1] * len(starts)
    parts = map(slice, starts, stops, steps, strict=True)
    return _sliced(node, dict(zip(axes, parts, strict=True)))


def _split(node: Node) -> list[Result]:
    axis = node.attribute("axis", 0)
    stops = np.cumsum([node.values.shapes[name][axis] for name in node.outputs]).tolist()
    return [_sliced(node, {axis: part}) for part in starmap(slice, pairwise([0, *stops]))]


def _gather(node: Node) -> Result:
    tensor = node.plain()
    axis = node.attribute("axis", 0) % len(tensor.shape)
    indices = constant(node.array(1) % tensor.shape[axis])
    return node.graph.add("GATHER", [tensor, indices], node.shape, options("Gather", axis=axis))


def _gather_rows(node: Node) -> Result:
    """Only as a patch head uses it: the same index for all channels."""
    expansion = node.values.producers.get(node.inputs[1])
    if not expansion or expansion.op_type != "Expand" or node.attribute("axis") != 1:
        raise NotImplementedError
    indices = node.values.plain(expansion.input[0])
    if indices.shape != (*node.shape[:2], 1):
        raise NotImplementedError
    inputs = [node.plain(), node.graph.reshaped(indices, node.shape[:2])]
    return node.graph.add("GATHER", inputs, node.shape, options("Gather", axis=1, batchDims=1))


def _expand(node: Node) -> Result:
    return node.graph.add("BROADCAST_TO", [node.plain(), constant(node.shape)], node.shape)


def _top_k(node: Node) -> list[Result]:
    _check_last_axis(node)
    if not node.attribute("largest", 1):
        raise NotImplementedError
    largest = node.graph.add("TOPK_V2", [node.plain(), constant(node.shape[-1])], node.shape)
    places = Tensor("places", node.shape, is_index=True)
    node.graph.operators[-1].output = [largest, places]
    return [largest, places]


_UNARY = {"Sqrt": "SQRT", "Sigmoid": "LOGISTIC", "Tanh": "TANH", "HardSwish": "HARD_SWISH"}
_UNARY |= {"Neg": "NEG", "Abs": "ABS", "Exp": "EXP"}
_BINARY = {"Add": "ADD", "Sub": "SUB", "Mul": "MUL", "Min": "MINIMUM", "Max": "MAXIMUM"}
_REDUCING = {"ReduceMean": "MEAN", "ReduceSum": "SUM", "ReduceMax": "REDUCE_MAX"}

OPERATORS: dict[str, Callable[[Node], Result | list[Result]]] = {
    **{name: partial(_unary, code) for name, code in _UNARY.items()},
    **{name: partial(_binary, code) for name, code in _BINARY.items()},
    **{name: partial(_reduce, code) for name, code in _REDUCING.items()},
    # Every result is brought to its shape afterwards.
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"), Node.plain),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "Concat": _concatenate,
    "Conv": _convolution,
    "Div": _divide,
    "Expand": _expand,
    "Gather": _gather,
    "GatherElements": _gather_rows,
    "Gelu": _gelu,
    "Gemm": _gemm,
    "HardSigmoid": _hard_sigmoid,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": _leaky_relu,
    "MatMul": _matrix_product,
    "MaxPool": _max_pool,
    "Pad": _pad,
    "Pow": _power,
    "Relu": partial(_activation, "RELU"),
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "TopK": _top_k,
    "Transpose": _transpose,
}
