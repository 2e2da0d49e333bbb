"""From a static ONNX graph on one image to the content of a `.tflite` file."""

from collections.abc import Mapping, Sequence

import onnx

from regraft.exporting.litert.graph import Graph, Tensor, constant
from regraft.exporting.litert.operators import OPERATORS, Node
from regraft.exporting.litert.values import TO_LAST, ChannelsLast, Values
from regraft.exporting.onnx import leading_to
from regraft.inference.onnx_runtime import LOGITS

# These begin the names of results: of the convolutions and all between them, and of the other
# operators from the pixels to the logits.
CONVOLUTIONS, AROUND_THEM = "convolutions/", "to_logits/"

_AFTER_A_CONVOLUTION = "Relu", "Clip", "HardSwish", "Add", "MaxPool"


class Untranslatable(Exception):
    """The message names the ONNX operator."""


def translated(
    source: onnx.GraphProto, outputs: Sequence[str], metadata: Mapping[str, bytes]
) -> bytes:
    """The input has its channels last, and each output is of shape (1, values)."""
    values, name = Values(source), source.input[0].name
    pixels = Tensor(name, tuple(values.shapes[name][axis] for axis in TO_LAST))
    values.set(name, ChannelsLast(pixels))

    scopes = {node.output[0]: AROUND_THEM for node in leading_to([LOGITS], source.node)}
    scopes |= dict.fromkeys(_of_the_convolutions(source), CONVOLUTIONS)
    for node in leading_to(outputs, source.node):
        values.graph.scope = scopes.get(node.output[0], "")
        if node.op_type not in OPERATORS:
            raise Untranslatable(node.op_type)
        try:
            found = OPERATORS[node.op_type](Node(node, values))
        except NotImplementedError:
            raise Untranslatable(f"an unusual {node.op_type}") from None
        for output, result in zip(
            node.output, found if isinstance(found, list) else [found], strict=True
        ):
            values.set(output, result)

    values.graph.scope = ""
    results = {output: values.plain(output) for output in outputs}
    rows = {key: _as_output(tensor, values.graph) for key, tensor in results.items()}
    return values.graph.serialised({name: pixels}, rows, metadata)


def _as_output(tensor: Tensor, graph: Graph) -> Tensor:
    """Through an operator of its own, which stays in float when the one before it is in int8."""
    shape = 1, tensor.shape[-1]
    return graph.add("RESHAPE", [tensor, constant(shape)], shape)


def _of_the_convolutions(source: onnx.GraphProto) -> set[str]:
    """The results from the first convolution to the activation after the last."""
    convolved = [node.output[0] for node in source.node if node.op_type == "Conv"]
    before = {node.output[0] for node in leading_to(convolved, source.node)}
    inner = set[str]()
    for node in source.node:
        is_between = node.output[0] in before and inner.intersection(node.input)
        follows = node.op_type in _AFTER_A_CONVOLUTION and node.input[0] in inner
        if node.op_type == "Conv" or is_between or follows:
            inner.update(node.output)
    return inner
