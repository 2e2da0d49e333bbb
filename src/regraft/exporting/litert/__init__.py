"""The `litert` target: a `.tflite` file for phones and small boards."""

from importlib.util import find_spec

from regraft.errors import InputError, missing_extra
from regraft.exporting.exporter import Export, ExportJob
from regraft.exporting.int8 import quantise
from regraft.exporting.onnx import single_image_graph
from regraft.exporting.parity import check_parity
from regraft.flags import option, usage
from regraft.inference.litert_runtime import litert_predictor
from regraft.inference.onnx_runtime import LOGITS, NOVELTY, PROBABILITIES
from regraft.networks.classifier import Classifier
from regraft.storage import atomic_write

_OPSET = 20  # the first with Gelu; LiteRT has no error function to build it from


def write(job: ExportJob) -> Export:
    if job.int8 and job.classifier.backbone.is_transformer:
        raise InputError(
            f"{job.classifier.backbone.name} is a transformer, and int8 for LiteRT covers only "
            f"convolutions. Export without {option('int8')}, or train with "
            f"{usage(model='resnet18.tv_in1k')}."
        )
    content, measured = litert_file(job.classifier), None
    difference = check_parity(job.classifier, litert_predictor(content).compute, job.samples)
    if job.int8 and job.images:
        from regraft.exporting.litert.int8 import ROUNDING

        content, measured = quantise(content, ROUNDING, job.images, job.samples)

    with atomic_write(job.path) as scratch:
        scratch.write_bytes(content)
    return Export(str(job.path), "litert", difference, len(job.samples), measured)


def litert_file(classifier: Classifier) -> bytes:
    if not (find_spec("ai_edge_litert") and find_spec("litert_quantizer")):
        raise missing_extra("litert", "A .tflite file")
    from regraft.exporting.litert.metadata import metadata_of, with_labels
    from regraft.exporting.litert.translation import Untranslatable, translated

    spec, source = classifier.spec, single_image_graph(classifier, _OPSET).graph
    outputs = [PROBABILITIES, LOGITS, NOVELTY] if spec.novelty else [PROBABILITIES, LOGITS]
    try:
        return with_labels(translated(source, outputs, metadata_of(spec, outputs)), spec)
    except Untranslatable as error:
        raise InputError(
            f"{classifier.backbone.name} needs {error}, so it cannot be exported for LiteRT. Train "
            f"with no {option('model')}, or a ResNet, MobileNet, EfficientNet, ConvNeXt or ViT."
        ) from None


check = litert_file
