"""A graph of LiteRT's built-in operators, and its file. LiteRT's own schema classes write it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, NDArray

from regraft.exporting.onnx import leading_to
from regraft.inference.litert_runtime import SIGNATURE

type Shape = tuple[int, ...]

_SCHEMA_VERSION = 3
_LAST_SHORT_CODE = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


@dataclass(eq=False)
class Tensor:
    name: str
    shape: Shape
    is_index: bool = False  # int32, where all others are float32
    values: NDArray[Any] | None = None  # of a constant


@dataclass
class Operator:
    code: str  # as in `schema.BuiltinOperator`
    input: Sequence[Tensor]  # named as in an ONNX node
    output: Sequence[Tensor]
    options: Any


def options(kind: str, **values: object) -> Any:
    """An instance of the schema's `KINDOptions`."""
    return getattr(schema, f"{kind}OptionsT")(**values)


def constant(values: ArrayLike, name: str = "constant") -> Tensor:
    array = np.asarray(values)
    is_index = array.dtype.kind == "i"
    return Tensor(name, array.shape, is_index, array.astype("<i4" if is_index else "<f4"))


@dataclass
class Graph:
    scope: str = ""  # begins the name of each result that is added, for the quantiser to go by
    operators: list[Operator] = field(default_factory=list)

    def add(
        self, code: str, inputs: Sequence[Tensor], shape: Sequence[int], options: Any = None
    ) -> Tensor:
        result = Tensor(f"{self.scope}{code.lower()}", tuple(shape), inputs[0].is_index)
        self.operators.append(Operator(code, inputs, [result], options))
        return result

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        if tensor.values is not None:
            return constant(tensor.values.reshape(shape), tensor.name)
        return self.add("RESHAPE", [tensor, constant(np.array(shape, int))], shape)

    def transposed(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        if tensor.values is not None:
            return constant(tensor.values.transpose(order), tensor.name)
        shape = [tensor.shape[axis] for axis in order]
        moved = [axis for axis in order if tensor.shape[axis] > 1]
        if moved == sorted(moved):
            return self.reshaped(tensor, shape)
        return self.add("TRANSPOSE", [tensor, constant(order)], shape)

    def serialised(
        self,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        metadata: Mapping[str, bytes],
    ) -> bytes:
        """With only the operators that the outputs need."""
        operators = leading_to(outputs.values(), self.operators)
        used = (tensor for one in operators for tensor in (*one.input, *one.output))
        index = {t: i for i, t in enumerate(dict.fromkeys((*inputs.values(), *used)))}
        names = {tensor: name for name, tensor in (*inputs.items(), *outputs.items())}
        codes, buffers = sorted({one.code for one in operators}), [schema.BufferT()]

        def buffer(content: bytes) -> int:
            buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
            return len(buffers) - 1

        def written(tensor: Tensor) -> Any:
            return schema.TensorT(
                shape=list(tensor.shape),
                type=schema.TensorType.INT32 if tensor.is_index else schema.TensorType.FLOAT32,
                buffer=0 if tensor.values is None else buffer(tensor.values.tobytes()),
                name=names.get(tensor, f"{tensor.name}:{index[tensor]}"),
                hasRank=True,
            )

        def by_name(tensors: Mapping[str, Tensor]) -> list[Any]:
            return [schema.TensorMapT(name, index[tensor]) for name, tensor in tensors.items()]

        main = schema.SubGraphT(
            tensors=[written(tensor) for tensor in index],
            inputs=[index[tensor] for tensor in inputs.values()],
            outputs=[index[tensor] for tensor in outputs.values()],
            operators=[_written(one, codes.index(one.code), index) for one in operators],
            name="main",
        )
        model = schema.ModelT(
            version=_SCHEMA_VERSION,
            operatorCodes=[_operator_code(code) for code in codes],
            subgraphs=[main],
            metadata=[schema.MetadataT(name, buffer(data)) for name, data in metadata.items()],
            buffers=buffers,
            signatureDefs=[schema.SignatureDefT(by_name(inputs), by_name(outputs), SIGNATURE)],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def _operator_code(name: str) -> Any:
    code = getattr(schema.BuiltinOperator, name)
    return schema.OperatorCodeT(deprecatedBuiltinCode=min(code, _LAST_SHORT_CODE), builtinCode=code)


def _written(operator: Operator, code: int, index: Mapping[Tensor, int]) -> Any:
    kind = type(operator.options).__name__.removesuffix("T") if operator.options else "NONE"
    return schema.OperatorT(
        opcodeIndex=code,
        inputs=[index[tensor] for tensor in operator.input],
        outputs=[index[tensor] for tensor in operator.output],
        builtinOptionsType=getattr(schema.BuiltinOptions, kind),
        builtinOptions=operator.options,
    )
