"""Images of over 8 bits or three bands, and DICOM: one value range for a whole data set."""

import gzip
import io
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import regraft
from pictures import picture
from regraft.data.exposure import levels_for
from regraft.data.sources import read_source
from regraft.events import Note
from regraft.images.decoding import decode
from regraft.images.levels import Levels

IMAGES = [
    (colour, n, np.asarray(picture(colour, n))) for colour in ("red", "blue") for n in range(12)
]


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def dicom(values, patient="", kind="MONOCHROME2", bits=12, **fields):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, kind, bits)
    dataset.update({"PatientID": patient, "PatientName": "Secret^Name", **fields})
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def stretched(rgb):
    """To the whole range of 8 bits."""
    return np.uint8(((rgb - 60.0) * 1.6).clip(0, 255))


def written(encode, ending=".tif"):
    for colour, number, rgb in IMAGES:
        Path("d", colour).mkdir(parents=True, exist_ok=True)
        Path("d", colour, f"{number}{ending}").write_bytes(encode(stretched(rgb), number))
    return "d"


def with_hot_pixel(rgb, number):
    values = np.uint16(rgb[..., 0]) * 16
    values[number % 2 * 2 : 4, :4] = 60_000 + number
    return imagecodecs.png_encode(values)


def with_border(rgb, _):
    values = np.float32(rgb[..., 0]) / 12.75 - 25
    values[:2] = -9999
    return tiff(values, extratags=[(42113, "s", 0, "-9999", True)])


GREY = {
    "hot pixels": with_hot_pixel,
    "decibels, with no data": with_border,
    "white is zero": lambda rgb, _: tiff(~(np.uint16(rgb[..., 0]) * 257), photometric=0),
    "inverted and not": lambda rgb, n: dicom(
        np.uint16(~rgb[..., 0] if n % 2 else rgb[..., 0]) * 16, kind=f"MONOCHROME{2 - n % 2}"
    ),
    "rescaled in two ways": lambda rgb, n: dicom(
        np.int16(rgb[..., 0]) * 4 + 500 * (n % 2),
        RescaleSlope=2,
        RescaleIntercept=-1000 * (1 + n % 2),
    ),
    "radiographs of 10 and 14 bits": lambda rgb, n: dicom(
        np.uint16(rgb[..., 0]) << (6 if n % 2 else 2), bits=14 if n % 2 else 10, Modality="DX"
    ),
}
COLOUR = {
    "10 bits in a PNG": lambda rgb, _: imagecodecs.png_encode(np.uint16(rgb) * 4),
    "12 bits in planes": lambda rgb, _: tiff(
        np.uint16(rgb).transpose(2, 0, 1) * 16, photometric="rgb", planarconfig=2, compression="lzw"
    ),
    "floats": lambda rgb, _: tiff(np.float32(rgb) / 255, photometric="rgb"),
    "infrared as alpha": lambda rgb, _: tiff(np.dstack([rgb, rgb[..., 1] // 4 + 1])),
    "six bands": lambda rgb, _: tiff(np.dstack([rgb, ~rgb]), photometric=1, planarconfig=1),
    "pages": lambda rgb, _: tiff(np.dstack([rgb, ~rgb]).transpose(2, 0, 1), photometric=1),
    "DICOM": lambda rgb, _: dicom(rgb, kind="RGB", bits=8),
}


@pytest.mark.parametrize("kind", GREY | COLOUR)
def test_each_kind_gives_the_pixels_of_its_8_bit_copy(kind):
    listing = read_source(written((GREY | COLOUR)[kind]))
    levels = levels_for(listing, Levels())
    for colour, number, rgb in IMAGES:
        found = np.asarray(decode(f"d/{colour}/{number}.tif", levels=levels), int)
        expected = stretched(rgb)[..., 0] if kind in GREY else stretched(rgb)
        assert np.abs(found - expected)[6:].max() <= 2


def test_dicom_values_are_those_of_pydicom():
    values = np.random.default_rng(0).integers(-900, 900, (3, 8, 9), np.int16)
    dataset = pydicom.dcmread(io.BytesIO(dicom(values, RescaleSlope=0.5, RescaleIntercept=-24)))
    dataset.compress(pydicom.uid.RLELossless)
    dataset.save_as("a.dcm")
    expected = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)[2]
    found = np.asarray(decode("a.dcm", levels=Levels((-500, 500), (3,))))
    assert found == pytest.approx((expected + 500) * 0.255, abs=0.51)


def test_the_range_is_stored_and_patients_stay_together_unnamed(fit, events):
    def encode(rgb, n):
        return dicom(np.uint16(rgb[..., 0]) + 1000, f"Secret{n // 2}")

    run = fit(written(encode, ending=""), settings={"data.guess_groups": False})
    again = fit("d", start_from=run.folder).model.spec.framing.value_range
    stored = [path.read_bytes() for path in run.folder.rglob("*.*")]
    stored += [
        gzip.decompress((run.folder / "catalog.json.gz").read_bytes()),
        repr(events).encode(),
    ]

    assert run.model.spec.framing.value_range == again == (1000, 1255)
    assert [p.likeliest for p in regraft.predict(run.folder, "d")] == ["blue"] * 12 + ["red"] * 12
    assert len(set(read_source("d").groups)) == 6
    assert b"Secret" not in b"".join(stored)


def test_dropped_pages_and_flat_images_are_said(fit, events):
    data = written(lambda rgb, n: tiff(np.stack([rgb[..., 0]] * (1 + n % 2)), photometric=1))
    Image.new("L", (9, 9), 77).save("d/red/flat.png")
    fit(data)
    said = " ".join(event.text for event in events if isinstance(event, Note))
    assert "images that have more: 12," in said
    assert "nearly one value all over: " in said


def test_real_transparency_is_not_a_band():
    data = written(lambda rgb, _: tiff(np.dstack([rgb, np.uint8(rgb[..., 0] > 99) * 255])))
    assert levels_for(read_source(data), Levels()) == Levels()


@given(st.floats(-1e4, 1e4), st.floats(1e-3, 1e4))
def test_any_unit_gives_the_same_pixels(offset, scale):
    levels = np.arange(256.0).reshape(16, 16)
    found = decode(levels * scale + offset, levels=Levels((offset, offset + 255 * scale)))
    assert np.array_equal(found, levels)
