"""A Predictor on ONNX Runtime. Nothing here imports torch."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.errors import InputError
from regraft.inference.predictor import Predictor
from regraft.inference.spec import ModelSpec, read_spec
from regraft.parallel import cores
from regraft.scoring.task import Floats

PIXELS, NORMALISED = "pixels", "normalised_pixels"  # the input's name says what it takes
PROBABILITIES, LOGITS = "probabilities", "logits"


def open_session(model: Path | bytes, threads: int | None = None) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # only this is heeded from the import on
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or cores()
    options.log_severity_level = 3
    # A thread that spins between operators takes a core from decoding the next batch.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_predictor(model: Path | bytes) -> Predictor:
    """Run a file that `regraft export` wrote, for either ONNX target."""
    try:
        session = open_session(model)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{model!s:.200} is not a whole ONNX file: {error}") from None
    spec = read_spec(session.get_modelmeta().custom_metadata_map, model)

    def compute(pixels: NDArray[np.uint8]) -> Floats:
        if session.get_inputs()[0].name == PIXELS:
            return session.run([LOGITS], {PIXELS: channels_first(pixels)})[0]
        images = normalised(pixels, spec)
        return np.concatenate([session.run([LOGITS], {NORMALISED: one[None]})[0] for one in images])

    return Predictor(spec, compute)


def channels_first(pixels: NDArray[Any]) -> NDArray[np.float32]:
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), dtype=np.float32)


def normalised(pixels: NDArray[np.uint8], spec: ModelSpec) -> NDArray[np.float32]:
    return channels_first((pixels / 255 - spec.mean) / spec.std)
