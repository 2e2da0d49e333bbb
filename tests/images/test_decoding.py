import io

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from pictures import picture
from regraft.errors import UnreadableImage
from regraft.images.decoding import decode, opened
from regraft.images.framing import Framing


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_the_size_from_the_header_is_the_upright_one(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    with opened(saved(picture("red", 0, (48, 40)), format, exif=exif)) as image:
        assert image.size == (40, 48)


def test_a_16_bit_tiff_whose_zero_is_white():
    content = saved(Image.fromarray(np.array([[0, 65535]], np.uint16)), "TIFF", tiffinfo={262: 0})
    assert np.asarray(decode(content)).tolist() == [[255, 0]]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(picture("red", 0), format, exif=exif)

    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))

    assert expected.size == ((40, 48) if orientation > 4 else (48, 40))
    assert difference(decode(content), expected) == 0


def test_unreadable_exif_is_not_fatal():
    content = saved(picture("red", 0), "JPEG", exif=b"Exif\x00\x00II*\x00\xff\xff\xff\x7fjunk")
    assert decode(content).size == (48, 40)


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_deep_grey_is_scaled_not_clipped(format, white):
    values = np.array([[0, white // 5, white]], np.uint16)
    assert np.asarray(decode(saved(Image.fromarray(values), format))).tolist() == [[0, 51, 255]]


def test_hidden_colours_stay_hidden():
    rgba = Image.fromarray(np.array([[[255, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 128]]], np.uint8))
    palette = Image.new("P", (1, 1))
    palette.putpalette([255, 0, 0])

    assert np.asarray(decode(saved(rgba, "PNG"))).tolist() == [[[255] * 3, [0] * 3, [127] * 3]]
    for format in ("PNG", "GIF"):
        assert decode(saved(palette, format, transparency=0)).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("format", ["HEIF", "AVIF", "WEBP", "BMP", "JPEG2000"])
def test_modern_formats_are_read_whatever_their_name(format, tmp_path):
    pillow_heif.register_heif_opener()
    (tmp_path / "a.jpg").write_bytes(saved(picture("green", 1), format, quality=95))
    assert difference(decode(tmp_path / "a.jpg"), picture("green", 1)) < 4


def test_cmyk_and_lab_keep_their_colours():
    original = picture("blue", 2)
    profiles = ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB")
    lab = ImageCms.applyTransform(original, ImageCms.buildTransform(*profiles, "RGB", "LAB"))

    assert difference(decode(saved(original.convert("CMYK"), "JPEG", quality=95)), original) < 3
    assert difference(decode(saved(lab, "TIFF")), original) < 3


@pytest.mark.parametrize("format", ["GIF", "TIFF", "WEBP", "PNG"])
def test_the_first_frame_is_used(format):
    first, second = picture("red", 0), picture("blue", 0)
    content = saved(first, format, save_all=True, append_images=[second])
    assert difference(decode(content), first) < 6


def test_a_48_megapixel_photo_is_decoded_small_and_looks_the_same():
    content = saved(picture("red", 3).resize((8000, 6000), Image.NEAREST), "JPEG")
    framing = Framing(96, 128)

    assert decode(content, framing.scale_needed).size == (1000, 750)
    assert difference(framing(content), framing.apply(decode(content))) < 1


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>not found</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (saved(picture("red", 0, (200, 200)), "JPEG")[:1500], "truncated"),
    ],
)
def test_a_bad_file_gives_its_reason(content, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode(content)


@given(st.sampled_from(["JPEG", "PNG", "GIF", "BMP"]), st.integers(30, 400), st.binary(max_size=4))
def test_damaged_bytes_give_a_picture_or_a_reason(format, place, junk):
    content = saved(picture("red", 0), format)
    try:
        outcome = decode(content[:place] + junk + content[place + len(junk) :]).mode
    except UnreadableImage as error:
        outcome = str(error)
    assert outcome


def test_arrays_are_taken_in_every_usual_form():
    pixels = np.asarray(picture("red", 0))
    for form in (pixels, pixels / 255, pixels.astype(int), pixels.transpose(2, 0, 1) / 255):
        assert difference(decode(form), pixels) == 0


def test_floats_that_overshoot_are_clipped_not_rescaled():
    assert np.asarray(decode(np.array([[-0.1, 0.2, 1.15]]))).tolist() == [[0, 51, 255]]
    assert np.asarray(decode(np.array([[-9.0, 51, 270]]))).tolist() == [[0, 51, 255]]


def test_a_normalised_array_is_refused_with_the_reason():
    with pytest.raises(UnreadableImage, match="normalised"):
        decode(np.asarray(picture("red", 0)) / 127.5 - 1)
