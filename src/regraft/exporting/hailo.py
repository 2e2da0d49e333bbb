"""The `hailo` target: a static graph of simple operators, and what its compiler needs beside it."""

from collections.abc import Iterator
from itertools import pairwise, zip_longest
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto
from onnx.helper import make_node

from regraft.errors import InputError
from regraft.exporting.exporter import Export, ExportJob, label_lines
from regraft.exporting.folding import folded
from regraft.exporting.onnx import bare_graph, set_opset
from regraft.exporting.parity import check_parity
from regraft.flags import option, usage
from regraft.inference.batches import logits_and_novelty
from regraft.inference.onnx_runtime import DETECTOR_FILE, normalised, onnx_predictor
from regraft.inference.predictor import Predictor
from regraft.networks.classifier import Classifier
from regraft.scoring.novelty import Detector
from regraft.storage import OUTPUT_MARKER, atomic_write, write_json, write_text

DEFAULT_OPSET, CALIBRATION_IMAGES = 11, 1024
_MOST_POOLED = 8  # places along a side, in one step. The chip's sums of many more lose precision.

# Each means the same in every opset from 11 to the exporter's, so the graph is valid in all.
OPERATORS = frozenset(
    {"Conv", "Gemm", "Add", "Sub", "Mul", "Concat", "Flatten", "MaxPool", "AveragePool"}
    | {"Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid"}
)

Shapes = dict[str, list[int]]


def write(job: ExportJob) -> Export:
    assert job.images
    classifier = _with_novelty_of_final_features(job.classifier)
    content = hailo_graph(classifier, job.opset or DEFAULT_OPSET).SerializeToString()
    with atomic_write(job.path) as scratch:
        predictor = _write_model(scratch, content, classifier)
        difference = check_parity(classifier, predictor.compute, job.samples)
        _write_beside(scratch, predictor, job.images.for_calibration(CALIBRATION_IMAGES))
    return Export(str(job.path), "hailo", difference, len(job.samples))


def _with_novelty_of_final_features(classifier: Classifier) -> Classifier:
    """For a run that is not for chips. Earlier depths that its head reads are refused later."""
    layer, architecture = classifier.novelty, classifier.spec.architecture
    if not (layer and layer.shape.taps) or architecture.taps or architecture.for_chips:
        return classifier
    width, (parts, centre, axes, _, roughest) = layer.shape.widths[0], layer.detector
    weight = float(layer.final_weight)
    final = Detector(parts[:1, :1], centre[:width], axes[:width], [weight], roughest)
    shape = layer.shape.model_copy(update={"taps": (), "widths": (width,)})
    other = classifier.without_novelty()
    other.set_novelty(shape, final, weight, classifier.spec.task.unknown_rate)
    return other


def hailo_graph(classifier: Classifier, opset: int = DEFAULT_OPSET) -> onnx.ModelProto:
    name = classifier.backbone.name
    advice = (
        f"Train with {usage(target='hailo')}, and no {option('model')}. Or name a ResNet, "
        "EfficientNet, MobileNet or VGG, such as efficientnet_lite0.ra_in1k."
    )
    if classifier.backbone.is_transformer:
        raise InputError(f"{name} is a transformer, which cannot be exported for Hailo. {advice}")
    if classifier.spec.architecture.taps and not classifier.spec.architecture.for_chips:
        raise InputError(
            "This run's head reads the inner feature maps in a way that the chip cannot, so it "
            f"cannot be exported for Hailo. Train again with {usage(target='hailo')}."
        )

    model = bare_graph(classifier)
    graph = model.graph
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}
    nodes = [simple for node in graph.node for simple in _simplified(node, shapes)]
    if others := sorted({node.op_type for node in nodes} - OPERATORS):
        raise InputError(
            f"{name} needs {', '.join(others)}, so it cannot be exported for Hailo. {advice}"
        )

    used = {name for node in nodes for name in node.input}
    weights = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(onnx.helper.make_graph(nodes, "model", graph.input, graph.output, weights))
    set_opset(model, opset)
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def _write_model(folder: Path, content: bytes, classifier: Classifier) -> Predictor:
    folder.mkdir()
    (folder / OUTPUT_MARKER).touch()
    (folder / "model.onnx").write_bytes(content)
    written = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert {node.op_type for node in written.graph.node} <= OPERATORS
    if novelty := folded(classifier).novelty:
        arrays = novelty.detector._asdict()
        np.savez(folder / DETECTOR_FILE, **{name: array.numpy() for name, array in arrays.items()})
    return onnx_predictor(folder / "model.onnx")


def _write_beside(folder: Path, predictor: Predictor, calibration: NDArray[np.uint8]) -> None:
    """The compiled file will keep no names or preprocessing, so they are written beside it."""
    spec, pixels = predictor.spec, calibration[:1]
    logits, novelty = logits_and_novelty(predictor.compute(pixels))
    mean, std = ([round(255 * value, 4) for value in values] for values in (spec.mean, spec.std))

    np.save(folder / "calibration.npy", calibration)
    np.savez(
        folder / "test_vector.npz",
        pixels=pixels,
        normalised_pixels=normalised(pixels, spec),
        logits=logits,
        novelty=novelty,
        probabilities=spec.task.probabilities(logits),
        decision=spec.task.decide(spec.task.probabilities(logits)),
    )
    write_text(folder / "model_script.alls", f"normalization1 = normalization({mean}, {std})\n")
    write_text(folder / "labels.txt", label_lines(spec))
    write_json(folder / "model.json", spec.model_dump(mode="json"))


def _simplified(node: NodeProto, shapes: Shapes) -> Iterator[NodeProto]:
    """The same computation in `OPERATORS` where there is a way; otherwise the node as it is."""
    source, target = node.input[0], node.output[0]
    before, after = shapes.get(source, []), shapes.get(target, [])
    pools_all = len(before) == 4 and after in (before[:2], [*before[:2], 1, 1])

    if node.op_type in ("ReduceMean", "GlobalAveragePool") and pools_all:
        pooled = target if len(after) == 4 else f"{target}_pooled"
        yield from _in_steps("AveragePool", source, pooled, before[2:])
        if pooled != target:
            yield make_node("Flatten", [pooled], [target], f"{node.name}_flatten")
    elif node.op_type == "MaxPool" and pools_all and _kernel_of(node) == before[2:]:
        yield from _in_steps("MaxPool", source, target, before[2:])
    elif node.op_type == "Reshape" and len(after) == 2 and after[0] == 1:
        yield make_node("Flatten", [source], [target], node.name)
    elif node.op_type == "HardSwish":  # from opset 14 only
        yield make_node(
            "HardSigmoid", [source], [f"{target}_gate"], f"{node.name}_gate", alpha=1 / 6
        )
        yield make_node("Mul", [source, f"{target}_gate"], [target], node.name)
    else:
        yield node


def _kernel_of(node: NodeProto) -> list[int]:
    return list(onnx.helper.get_node_attr_value(node, "kernel_shape"))


def _in_steps(operator: str, source: str, target: str, sides: list[int]) -> Iterator[NodeProto]:
    """Pool a whole map. Each step divides the sides evenly, so the result is exact."""
    kernels = list(zip_longest(*map(_factors, sides), fillvalue=1)) or [(1, 1)]
    names = [source, *(f"{target}_step{step}" for step in range(1, len(kernels))), target]
    for (before, after), kernel in zip(pairwise(names), kernels, strict=True):
        yield make_node(operator, [before], [after], after, kernel_shape=kernel, strides=kernel)


def _factors(side: int) -> Iterator[int]:
    """None is over `_MOST_POOLED`, unless it is a prime."""
    while side > 1:
        divisors = [number for number in range(2, side + 1) if side % number == 0]
        yield (factor := max((d for d in divisors if d <= _MOST_POOLED), default=divisors[0]))
        side //= factor


check = hailo_graph
