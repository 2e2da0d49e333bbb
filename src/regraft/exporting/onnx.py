"""The `onnx` target, and a Classifier as an ONNX graph."""

import contextlib
import io
import logging
import warnings
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Protocol

import onnx
import torch
from torch import Tensor, nn

from regraft.errors import InputError
from regraft.exporting.exporter import Export, ExportJob
from regraft.exporting.folding import folded
from regraft.exporting.int8 import Rounding
from regraft.exporting.single_file import write_checked
from regraft.flags import usage
from regraft.inference.batches import Compute
from regraft.inference.onnx_runtime import (
    FEATURES,
    LOGITS,
    NORMALISED,
    NOVELTY,
    PIXELS,
    PROBABILITIES,
    onnx_predictor,
)
from regraft.inference.spec import METADATA_KEY
from regraft.networks.classifier import Classifier

EXPORTER_OPSET = 18  # the lowest that torch's exporter really writes, whatever it is asked for

_OUTPUTS = [PROBABILITIES, LOGITS, NOVELTY]


class _Whole(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.model, self.folded = classifier, folded(classifier)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, features = self.folded(self.model.normalise(pixels))
        layer = self.folded.novelty
        novelty = layer(features, pixels) if layer else torch.zeros_like(logits[:, 0])
        if self.model.spec.task.multi_label:
            return logits.sigmoid(), logits, novelty
        if logits.shape[1] == 1:
            return torch.cat([-logits, logits], dim=1).sigmoid(), logits, novelty
        return logits.softmax(1), logits, novelty


class _Bare(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.folded = folded(classifier)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        logits, features = self.folded(images)
        return (logits, features) if self.folded.novelty else (logits,)


def write(job: ExportJob) -> Export:
    content = whole_graph(job.classifier, job.opset or EXPORTER_OPSET).SerializeToString()
    return write_checked(job, "onnx", content, onnx_predictor, _rounding)


def runnable(classifier: Classifier) -> Compute:
    return onnx_predictor(whole_graph(classifier).SerializeToString()).compute


def _rounding() -> Rounding:
    from regraft.exporting.int8_layers import ROUNDING

    return ROUNDING


def whole_graph(classifier: Classifier, opset: int = EXPORTER_OPSET) -> onnx.ModelProto:
    """From any number of images of 0–255 pixels to probabilities, logits and novelty."""
    batch = ({0: torch.export.Dim("batch")},)
    return _traced(_Whole(classifier), classifier, opset, PIXELS, _OUTPUTS, batch)


def single_image_graph(classifier: Classifier, opset: int) -> onnx.ModelProto:
    """The same for one image, so that every shape is known."""
    return _traced(_Whole(classifier), classifier, opset, PIXELS, _OUTPUTS, None)


def bare_graph(classifier: Classifier) -> onnx.ModelProto:
    """From one normalised image to logits, and to the features that its novelty is from."""
    outputs = [LOGITS, FEATURES] if classifier.novelty else [LOGITS]
    return _traced(_Bare(classifier), classifier, EXPORTER_OPSET, NORMALISED, outputs, None)


def set_opset(model: onnx.ModelProto, opset: int) -> None:
    """Declare the opset, and the oldest file format that has it: older runtimes refuse newer."""
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", opset))
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)


class _Node(Protocol):
    @property
    def input(self) -> Iterable[Hashable]: ...
    @property
    def output(self) -> Iterable[Hashable]: ...


def leading_to[N: _Node](outputs: Iterable[Hashable], nodes: Sequence[N]) -> list[N]:
    """The nodes that these outputs depend on, in their order."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    return kept[::-1]


def _traced(
    module: nn.Module,
    classifier: Classifier,
    opset: int,
    input_name: str,
    output_names: list[str],
    dynamic_shapes: tuple[object, ...] | None,
) -> onnx.ModelProto:
    if sum(p.nbytes for p in classifier.parameters()) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError(
            f"{classifier.backbone.name} is over 2 GB, the most that one ONNX file holds."
        )

    height, width, channels = classifier.spec.framing.shape
    example = torch.zeros(2 if dynamic_shapes else 1, channels, height, width)
    try:
        with quiet():
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[input_name],
                output_names=output_names,
                dynamic_shapes=dynamic_shapes,
                opset_version=opset,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(
            f"torch cannot write {classifier.backbone.name} as ONNX: {cause}"
        ) from error

    assert program is not None
    model: onnx.ModelProto = program.model_proto
    written = {entry.domain: entry.version for entry in model.opset_import}[""]
    if written != opset:
        raise InputError(
            f"The installed torch cannot write opset {opset}. Use {usage(opset=written)}."
        )

    _tidy(model)
    set_opset(model, opset)
    onnx.helper.set_model_props(model, {METADATA_KEY: classifier.spec.model_dump_json()})
    return model


def _tidy(model: onnx.ModelProto) -> None:
    """Drop the exporter's notes, which hold paths of this machine, and complete each `Conv`."""
    graph = model.graph
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")

    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for node in graph.node:
        has_kernel = any(attribute.name == "kernel_shape" for attribute in node.attribute)
        if node.op_type == "Conv" and not has_kernel and node.input[1] in shapes:
            node.attribute.append(
                onnx.helper.make_attribute("kernel_shape", shapes[node.input[1]][2:])
            )


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The exporter and the quantiser talk of their own internals, some of it on stdout."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(level)
