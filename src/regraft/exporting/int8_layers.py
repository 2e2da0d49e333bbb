"""Turning a graph's heavy layers to int8, with ONNX Runtime's static quantiser."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, numpy_helper
from onnxruntime import quantization

from regraft.errors import InputError
from regraft.exporting.int8 import NOVELTY_WEIGHTS, Rounding
from regraft.exporting.onnx import leading_to, quiet
from regraft.exporting.weight_rounding import RoundedWeights, drop_unused_constants, inner_values
from regraft.inference.onnx_runtime import (
    LOGITS,
    PIXELS,
    channels_first,
    onnx_predictor,
)
from regraft.scoring.task import Floats

_BETWEEN_CONVOLUTIONS = ("Relu", "Clip", "MaxPool", "Add")  # in float they would break up the chain
_SHARES_IN_FLOAT = (0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85)
_LARGEST_WEIGHT = 64  # with `reduce_range`
_OF_THE_HEAD = re.compile(r"^folded\.head\.|\.readout\.")


@dataclass(frozen=True)
class _Channels:
    """For each channel of a tensor, its largest magnitude and its mean square."""

    largest: Floats
    power: Floats

    @property
    def noise(self) -> float:
        """How coarse one scale for the whole tensor is for its typical channel."""
        alive = self.power[self.power > 0]
        return float(self.largest.max() ** 2 / np.quantile(alive, 0.25)) if len(alive) else 0.0


class Quantiser:
    """Calibrates once; then writes the graph with any number of its noisiest layers in float."""

    def __init__(self, model: onnx.ModelProto, pixels: NDArray[np.uint8], scratch: Path) -> None:
        self._model, self._pixels, self._scratch = model, pixels, scratch
        self._weights = {tensor.name: tensor for tensor in self._model.graph.initializer}
        nodes = self._candidates()
        self._activations = _activations_of(nodes, model.graph)
        tensors = {name for node in nodes for name in self._tensors(node)}
        channels = self._observe(tensors, nodes[0].op_type == "MatMul")
        for node in nodes:
            if node.op_type == "MatMul":
                self._smooth(node, channels)
        drop_unused_constants(self._model.graph)
        self._rounded = RoundedWeights(self._model, nodes, pixels, _LARGEST_WEIGHT)

        self._noise = {
            node.name: max(channels[t].noise for t in self._tensors(node)) for node in nodes
        }
        weighted = (node.name for node in nodes if node.op_type not in _BETWEEN_CONVOLUTIONS)
        self.layers = sorted(weighted, key=lambda name: -self._noise[name])

    def quantised(self, in_float: int) -> bytes:
        """The graph with the first `in_float` of `layers` left as they are."""
        # Whatever else touches a tensor as noisy as theirs must stay in float too.
        limit = self._noise[self.layers[in_float - 1]] if in_float else np.inf
        chosen = {
            *self.layers[in_float:],
            *(n for n, noise in self._noise.items() if noise < limit),
        }
        for name, activation in self._activations.items():
            chosen = chosen | {activation.name} if name in chosen else chosen - {activation.name}
        batches = self._batches()
        target = self._scratch / "int8.onnx"
        with quiet():
            quantization.quantize_static(
                self._rounded.applied(lambda node: node.name in chosen),
                target,
                SimpleNamespace(get_next=lambda: next(batches, None)),
                op_types_to_quantize=["Conv", "MatMul", "Gemm", *_BETWEEN_CONVOLUTIONS],
                nodes_to_quantize=sorted(chosen),
                per_channel=True,
                reduce_range=True,  # 8-bit weights overflow on x86 processors without VNNI
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
                calibration_cache_path=self._scratch / "ranges.json",
            )
        return target.read_bytes()

    def _candidates(self) -> list[NodeProto]:
        """A transformer's products with weights; or else the convolutions. Only the backbone's."""
        nodes = leading_to([LOGITS], self._model.graph.node)
        nodes = [node for node in nodes if not any(map(_OF_THE_HEAD.search, node.input))]
        if products := [n for n in nodes if n.op_type == "MatMul" and n.input[1] in self._weights]:
            return products

        chosen = []
        produced: set[str] = set()
        for node in nodes:
            inputs = [name for name in node.input if name and name not in self._weights]
            follows = node.op_type in _BETWEEN_CONVOLUTIONS and produced.issuperset(inputs)
            if follows or node.op_type in ("Conv", "Gemm"):
                chosen.append(node)
                produced.update(node.output)
        if not chosen:
            raise InputError("This network has no convolutions or linear layers to turn to int8.")
        return chosen

    def _tensors(self, node: NodeProto) -> list[str]:
        """Those that quantising this node would round."""
        inputs = [name for name in node.input if name and name not in self._weights]
        result = self._activations.get(node.name, node).output[0]
        return inputs if node.op_type == "MatMul" else [*inputs, result]

    def _batches(self) -> Iterator[dict[str, NDArray[np.float32]]]:
        return ({PIXELS: channels_first(image[None])} for image in self._pixels)

    def _observe(self, wanted: set[str], channels_last: bool) -> dict[str, _Channels]:
        names = sorted(wanted)
        found = dict.fromkeys(names, _Channels(np.zeros(1), np.zeros(1)))
        for values in inner_values(self._model, names, self._pixels, "Calibrating"):
            for name, value in zip(names, values, strict=True):
                rows = (
                    value.reshape(-1, value.shape[-1])
                    if channels_last
                    else value.reshape(value.shape[1], -1).T
                )
                found[name] = _Channels(
                    np.maximum(found[name].largest, np.abs(rows).max(axis=0)),
                    found[name].power + np.square(rows).mean(axis=0) / len(self._pixels),
                )
        return found

    def _smooth(self, node: NodeProto, channels: dict[str, _Channels]) -> None:
        """Move half of each channel's range into the weights (SmoothQuant, arXiv 2211.10438)."""
        graph, seen = self._model.graph, channels[node.input[0]]
        weight = numpy_helper.to_array(self._weights[node.input[1]])
        ratio = np.maximum(seen.largest, 1e-5) / np.maximum(np.abs(weight).max(axis=1), 1e-5)
        scale = np.sqrt(ratio).astype(np.float32)

        factor, smoothed, scaled = (f"{node.name}_{part}" for part in ("factor", "input", "weight"))
        for name, values in ((factor, 1 / scale), (scaled, weight * scale[:, None])):
            graph.initializer.append(numpy_helper.from_array(values, name))
            self._weights[name] = graph.initializer[-1]
        position = next(index for index, other in enumerate(graph.node) if other.name == node.name)
        graph.node.insert(
            position, onnx.helper.make_node("Mul", [node.input[0], factor], [smoothed], smoothed)
        )
        node.input[:] = smoothed, scaled
        channels[smoothed] = _Channels(seen.largest / scale, seen.power / scale**2)


def _activations_of(nodes: list[NodeProto], graph: onnx.GraphProto) -> dict[str, NodeProto]:
    """By a node's name, the activation that alone reads its result.

    The two are rounded as one. Alone, the node would spend its steps on values that are cut off.
    """
    reads = Counter(name for node in graph.node for name in node.input)
    after = {node.input[0]: node for node in nodes if node.op_type in ("Relu", "Clip")}
    return {
        n.name: after[n.output[0]]
        for n in nodes
        if n.output[0] in after and reads[n.output[0]] == 1
    }


def _tries(content: bytes, pixels: NDArray[np.uint8]) -> Iterator[tuple[str, bytes]]:
    with tempfile.TemporaryDirectory() as scratch:
        quantiser = Quantiser(onnx.load_model_from_string(content), pixels, Path(scratch))
        layers = len(quantiser.layers)
        for in_float in sorted({int(share * layers) for share in _SHARES_IN_FLOAT}):
            yield f"{layers - in_float} of {layers} layers", quantiser.quantised(in_float)


def _with_novelty_scaled(content: bytes, factor: float) -> bytes:
    model = onnx.load_model_from_string(content)
    (weights,) = (t for t in model.graph.initializer if t.name.endswith(NOVELTY_WEIGHTS))
    scaled = factor * numpy_helper.to_array(weights)
    weights.CopyFrom(numpy_helper.from_array(scaled, weights.name))
    return model.SerializeToString()


ROUNDING = Rounding(onnx_predictor, _tries, _with_novelty_scaled)
