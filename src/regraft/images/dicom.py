"""DICOM, through pydicom. Nothing but the pixels and a digest of the patient's id leaves here."""

import warnings
from functools import cache
from typing import Any, BinaryIO

import numpy as np

from regraft.errors import missing_extra
from regraft.images.levels import Values
from regraft.images.rasters import Raster

EXTENSIONS = frozenset({".dcm", ".dicom", ".ima"})

_PREAMBLE = 128
_RADIOGRAPHS = ("CR", "DX", "MG", "RF", "XA")  # whose values span their bits, and have no unit


def is_dicom(stream: BinaryIO) -> bool:
    stream.seek(_PREAMBLE)
    return stream.read(4) == b"DICM"


def patient_of(stream: BinaryIO) -> str:
    stream.seek(0)
    header = _pydicom().dcmread(stream, stop_before_pixels=True, specific_tags=["PatientID"])
    return str(header.get("PatientID") or "").strip()


def raster_of_dicom(stream: BinaryIO) -> Raster:
    """Each frame is a page."""
    stream.seek(0)
    dataset = _pydicom().dcmread(stream, defer_size="4 KB")
    if "Rows" not in dataset:
        raise ValueError("this DICOM file holds no image")
    is_palette = dataset.PhotometricInterpretation == "PALETTE COLOR"
    shown = 3 if is_palette else int(dataset.SamplesPerPixel)
    size, frames = (dataset.Columns, dataset.Rows), int(dataset.get("NumberOfFrames") or 1)
    is_byte = dataset.BitsAllocated == 8 and not dataset.PixelRepresentation
    is_deep = not is_palette and (not is_byte or _is_rescaled(dataset))

    def read() -> Values:
        values = (_colours(dataset) if is_palette else _measurements(dataset)).reshape(
            frames, size[1], size[0], shown
        )
        return np.moveaxis(values, 0, 2).reshape(size[1], size[0], -1)

    return Raster(size, frames * shown, is_deep, read, shown)


def _colours(dataset: Any) -> Values:
    colours = _pydicom().pixels.apply_color_lut(dataset.pixel_array, dataset)[..., :3]
    return (colours >> 8 * (colours.itemsize - 1)).astype(np.uint8)


def _measurements(dataset: Any) -> Values:
    """With higher values always brighter."""
    values, top = dataset.pixel_array, 2 ** dataset.get("BitsStored", 32) - 1
    is_unsigned = values.dtype.kind == "u"
    ends = np.array([0, top] if is_unsigned else [-(top + 1) // 2, top // 2], values.dtype)
    if _is_rescaled(dataset):
        rescale = _pydicom().pixels.apply_modality_lut
        values, ends = (rescale(x, dataset).astype(np.float32) for x in (values, ends))
    if dataset.get("Modality") in _RADIOGRAPHS and values.dtype != np.uint8:
        low, high = np.sort(ends).astype(np.float32)
        values, ends = (values - low) * (65535 / (high - low)), np.array([0, 65535], np.float32)
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    return ends[0] + ends[1] - values if is_inverted else values


def _is_rescaled(dataset: Any) -> bool:
    line = dataset.get("RescaleSlope") or 1, dataset.get("RescaleIntercept") or 0
    return bool(dataset.get("ModalityLUTSequence")) or line != (1, 0)


@cache
def _pydicom() -> Any:
    try:
        import pydicom.pixels
    except ImportError:
        raise missing_extra("dicom", "Reading DICOM") from None

    warnings.filterwarnings("ignore", module="pydicom")  # they quote fields, such as a name
    return pydicom
