"""A Predictor on ONNX Runtime. Nothing here imports torch."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.errors import InputError
from regraft.inference.batches import Compute, with_novelty
from regraft.inference.predictor import Predictor
from regraft.inference.spec import ModelSpec, read_spec
from regraft.parallel import cores
from regraft.scoring.novelty import Detector, roughness
from regraft.scoring.task import Floats
from regraft.storage import reading_stored

PIXELS, NORMALISED = "pixels", "normalised_pixels"  # the input's name says what it takes
PROBABILITIES, LOGITS, NOVELTY, FEATURES = "probabilities", "logits", "novelty", "features"
DETECTOR_FILE = "novelty.npz"  # beside a graph for a chip, whose host computes the novelty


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

    if session.get_inputs()[0].name != PIXELS:
        assert isinstance(model, Path)
        return Predictor(spec, _as_on_a_chip(session, spec, model.with_name(DETECTOR_FILE)))
    names = [LOGITS, NOVELTY] if spec.novelty else [LOGITS]
    return Predictor(
        spec, lambda pixels: with_novelty(*session.run(names, {PIXELS: channels_first(pixels)}))
    )


def _as_on_a_chip(session: Any, spec: ModelSpec, detector_file: Path) -> Compute:
    detector = None
    if spec.novelty:
        with reading_stored(detector_file), np.load(detector_file) as arrays:
            detector = Detector(**arrays)

    def compute(pixels: NDArray[np.uint8]) -> Floats:
        each = [session.run(None, {NORMALISED: one[None]}) for one in normalised(pixels, spec)]
        logits, *features = map(np.concatenate, zip(*each, strict=True))
        if detector is None:
            return with_novelty(logits)
        read = features[0][:, : len(detector.centre)]
        return with_novelty(logits, detector.novelty(read, roughness(channels_first(pixels))))

    return compute


def channels_first(pixels: NDArray[Any]) -> NDArray[np.float32]:
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), dtype=np.float32)


def normalised(pixels: NDArray[np.uint8], spec: ModelSpec) -> NDArray[np.float32]:
    return channels_first((pixels / 255 - spec.mean) / spec.std)
