import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from pictures import picture
from regraft.images.framing import Framing

sides = st.integers(1, 400)


@given(st.integers(30, 400), st.integers(30, 400))
def test_crop_equals_torchvisions_resize_and_centre_crop(width, height):
    image = picture("red", 0, (width, height))
    expected = transforms.Compose([transforms.Resize(64), transforms.CenterCrop(56)])(image)

    framed = Framing(56, 56, "crop", 0.875, interpolation="bilinear")(image)

    assert np.abs(framed.astype(int) - np.asarray(expected)).max() <= 1


@given(sides, sides, sides, sides, st.sampled_from(["stretch", "pad", "crop"]), st.booleans())
def test_any_picture_gets_the_frames_shape(width, height, rows, columns, fit, grey):
    framing = Framing(rows, columns, fit, 0.9, (0.1, 0.5, 0.2, 1.0), channels=1 if grey else 3)
    framed = framing(Image.new("RGB", (width, height), "white"))

    assert (framed.shape, framed.dtype) == (framing.shape, np.uint8)
    assert framed.max() == 255


@pytest.mark.parametrize("framing", [Framing(32, 32), Framing(32, 32, "pad")])
def test_a_subject_at_the_edge_of_a_wide_picture_is_kept(framing):
    wide = np.zeros((100, 400, 3), np.uint8)
    wide[:, -30:] = 255
    assert framing(wide)[16, -1].min() > 200


def test_a_region_takes_that_part():
    halves = np.repeat(np.array([0, 200], np.uint8), 50)[:, None].repeat(80, axis=1)
    assert np.unique(Framing(8, 8, region=(0, 0.5, 1, 1))(halves)).tolist() == [200]
