"""A Predictor on LiteRT. Nothing here imports torch."""

import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from regraft.errors import InputError, missing_extra
from regraft.inference.batches import with_novelty
from regraft.inference.onnx_runtime import LOGITS, NOVELTY, PIXELS
from regraft.inference.predictor import Predictor
from regraft.inference.spec import METADATA_KEY, ModelSpec, read_spec
from regraft.parallel import cores
from regraft.scoring.task import Floats

SIGNATURE = "serving_default"


def litert_predictor(model: Path | bytes) -> Predictor:
    """Run a `.tflite` file that `regraft export` wrote. It takes one image at a time."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        raise missing_extra("litert", "A .tflite file") from None

    content, name = (
        (model, "The export") if isinstance(model, bytes) else (model.read_bytes(), model)
    )
    try:
        interpreter = Interpreter(model_content=content, num_threads=cores())
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not a whole .tflite file: {error}") from None
    spec = spec_in(content, name)
    run = interpreter.get_signature_runner(SIGNATURE)

    def compute(pixels: NDArray[np.uint8]) -> Floats:
        each = [run(**{PIXELS: image[None].astype(np.float32)}) for image in pixels]
        novelty = np.concatenate([one[NOVELTY][0] for one in each]) if spec.novelty else 0.0
        return with_novelty(np.concatenate([one[LOGITS] for one in each]), novelty)

    return Predictor(spec, compute)


def spec_in(content: bytes, source: object = None) -> ModelSpec:
    from ai_edge_litert.schema_py_generated import Model

    model, found = Model.GetRootAs(content), {}
    with suppress(struct.error, ValueError):  # a damaged entry is as good as none
        for entry in map(model.Metadata, range(model.MetadataLength())):
            if entry.Name() == METADATA_KEY.encode():
                found[METADATA_KEY] = bytes(model.Buffers(entry.Buffer()).DataAsNumpy()).decode()
    return read_spec(found, source)
