"""The `litert` target: a `.tflite` file for phones and small boards."""

from functools import partial
from importlib.util import find_spec

import onnx

from regraft.errors import InputError, missing_extra
from regraft.exporting.exporter import Export, ExportJob
from regraft.exporting.int8 import Rounding
from regraft.exporting.onnx import single_image_graph
from regraft.exporting.single_file import write_checked
from regraft.flags import option, usage
from regraft.inference.batches import Compute
from regraft.inference.litert_runtime import litert_predictor
from regraft.inference.onnx_runtime import LOGITS, NOVELTY, PROBABILITIES
from regraft.inference.spec import ModelSpec
from regraft.networks.classifier import Classifier

_OPSET = 20  # the first with Gelu; LiteRT has no error function to build it from


def write(job: ExportJob) -> Export:
    if job.int8 and job.classifier.backbone.is_transformer:
        raise InputError(
            f"{job.classifier.backbone.name} is a transformer, and int8 for LiteRT covers only "
            f"convolutions. Export without {option('int8')}, or train with "
            f"{usage(max_megabytes=20)}."
        )
    source, translate = _source_of(job.classifier), partial(_translated, job.classifier.spec)

    def rounding() -> Rounding:
        from regraft.exporting.litert import int8

        return int8.rounding(source, translate)

    return write_checked(job, "litert", translate(source), litert_predictor, rounding)


def runnable(classifier: Classifier) -> Compute:
    return litert_predictor(litert_file(classifier)).compute


def litert_file(classifier: Classifier) -> bytes:
    return _translated(classifier.spec, _source_of(classifier))


def _source_of(classifier: Classifier) -> onnx.ModelProto:
    if not (find_spec("ai_edge_litert") and find_spec("litert_quantizer")):
        raise missing_extra("litert", "A .tflite file")
    return single_image_graph(classifier, _OPSET)


def _translated(spec: ModelSpec, source: onnx.ModelProto) -> bytes:
    from regraft.exporting.litert.metadata import metadata_of, with_labels
    from regraft.exporting.litert.translation import Untranslatable, translated

    outputs = [PROBABILITIES, LOGITS, NOVELTY] if spec.novelty else [PROBABILITIES, LOGITS]
    try:
        return with_labels(translated(source.graph, outputs, metadata_of(spec, outputs)), spec)
    except Untranslatable as error:
        raise InputError(
            f"{spec.architecture.name} needs {error}, so it cannot be exported for LiteRT. Train "
            f"with no {option('model')}, or a ResNet, MobileNet, EfficientNet, ConvNeXt or ViT."
        ) from None


check = litert_file
