"""The standard metadata and labels of a `.tflite` file, which MediaPipe and Android Studio read.

The tables follow MediaPipe's `metadata_schema.fbs`. Each is a tuple of its fields in their order.
"""

import io
import zipfile
from collections.abc import Sequence

import flatbuffers
import numpy as np

from regraft.exporting.exporter import label_lines
from regraft.inference.onnx_runtime import LOGITS, NOVELTY, PIXELS, PROBABILITIES
from regraft.inference.spec import METADATA_KEY, ModelSpec

_LABELS = "labels.txt"
_FEATURES, _IMAGE, _NORMALISATION, _AXIS_LABELS = 1, 2, 1, 2  # the schema's numbers
_COLOUR_SPACES = {3: 1, 1: 2}  # by the number of channels
_MEANINGS = {
    PROBABILITIES: "Calibrated. The decision rule in the regraft metadata turns them into a label.",
    LOGITS: "The scores before softmax or sigmoid.",
    NOVELTY: "Over 1, the image is unknown and should get no label.",
}


def metadata_of(spec: ModelSpec, outputs: Sequence[str]) -> dict[str, bytes]:
    height, width, channels = spec.framing.shape
    image = _IMAGE, (_COLOUR_SPACES[channels],)
    as_they_are = _NORMALISATION, (np.zeros(1), np.ones(1))
    meaning = f"From 0 to 255, {width} wide and {height} high. Do not normalise them."
    pixels = PIXELS, meaning, None, image, [as_they_are], (np.full(1, 255), np.zeros(1))

    labels = {PROBABILITIES: [(_LABELS, None, _AXIS_LABELS)]}
    results = [
        (name, _MEANINGS[name], None, (_FEATURES, ()), None, None, labels.get(name))
        for name in outputs
    ]
    main = None, None, [pixels], results
    model = "Image classifier", "Made by Regraft.", None, [main], None, None, None, "1.0.0"
    builder = flatbuffers.Builder()
    builder.Finish(_written(model, builder), b"M001")
    return {
        "TFLITE_METADATA": bytes(builder.Output()),
        METADATA_KEY: spec.model_dump_json().encode(),
    }


def with_labels(content: bytes, spec: ModelSpec) -> bytes:
    """The files that metadata names are in an uncompressed zip archive after the model."""
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(_LABELS), label_lines(spec))
    return file.getvalue()


def _written(value: object, builder: flatbuffers.Builder) -> int:
    """The offset of a string, an array of floats, a list or a table. A table's ints are bytes."""
    match value:
        case str():
            return builder.CreateString(value)
        case np.ndarray():
            return builder.CreateNumpyVector(value.astype("<f4"))
        case list():
            return builder.CreateVectorOfTables([_written(item, builder) for item in value])

    assert isinstance(value, tuple)
    fields = {slot: field for slot, field in enumerate(value) if field is not None}
    offsets = {s: _written(f, builder) for s, f in fields.items() if not isinstance(f, int)}
    builder.StartObject(len(value))
    for slot, field in fields.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            builder.PrependInt8Slot(slot, field, 0)
    return builder.EndObject()
