import numpy as np
import pytest
from PIL import Image

from pictures import picture, write_classes
from regraft.data.duplicates import crowded, find_duplicates, row_sets
from regraft.data.scan import scan
from regraft.data.sketches import SIDE, close_pairs
from regraft.data.sources import read_source
from regraft.images.framing import Framing


def textured(seed):
    coarse = np.random.default_rng(seed).integers(256, size=(24, 32, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((320, 240), Image.BICUBIC)


def found_in(folder):
    scanned = scan(read_source(folder), Framing(32, 32))
    duplicates = find_duplicates(scanned)
    names = [path.rpartition("/")[2].rpartition("\\")[2] for path in scanned.listing.paths]
    return tuple(
        sorted(sorted(names[row] for row in rows) for rows in row_sets(numbers))
        for numbers in (duplicates.copies, duplicates.groups)
    )


@pytest.fixture
def folder(tmp_path):
    return write_classes(tmp_path, {"red": 20, "blue": 20})


@pytest.mark.parametrize(("scale", "quality"), [(1, 60), (0.4, 85), (1.5, 75)])
def test_a_resized_or_resaved_copy_is_found_and_nothing_else(folder, scale, quality):
    textured(0).save(folder / "red" / "a.png")
    textured(0).resize((int(320 * scale), int(240 * scale))).save(
        folder / "red" / "b.jpg", quality=quality
    )
    assert found_in(folder) == ([["a.png", "b.jpg"]], [["a.png", "b.jpg"]])


def test_a_look_alike_with_another_label_is_reported_but_never_grouped(folder):
    textured(0).save(folder / "red" / "good.png")
    textured(0).save(folder / "blue" / "faulty.jpg", quality=90)
    assert found_in(folder) == ([["faulty.jpg", "good.png"]], [])


def test_a_small_fault_or_another_colour_makes_another_picture(folder):
    scratched = np.array(textured(0))
    scratched[100:110, 100:110] = 255
    textured(0).save(folder / "red" / "a.png")
    Image.fromarray(scratched).save(folder / "red" / "b.png")
    picture("red", 0).convert("L").save(folder / "red" / "grey.png")
    assert found_in(folder) == ([], [])


def test_many_parts_under_a_fixed_camera_are_not_one_picture(folder):
    for seed in range(30):
        noise = np.random.default_rng(seed).normal(0, 2, (240, 320, 3))
        Image.fromarray((textured(0) + noise).clip(0, 255).astype(np.uint8)).save(
            folder / "red" / f"part{seed}.bmp"
        )
    assert found_in(folder) == ([], [])


def test_many_copies_that_are_a_small_part_of_their_class_stay_together():
    chain = np.column_stack([np.arange(19), np.arange(1, 20)])
    assert not crowded(chain, np.zeros(1000, np.int64)).any()
    assert crowded(chain, np.arange(1000) // 50).sum() == 20


def test_pairs_to_confirm_stay_few_however_alike_the_pictures_are():
    sketches = np.random.default_rng(0).normal(100, 0.5, (3000, SIDE**2)) + np.arange(SIDE**2)
    assert 0 < len(close_pairs(sketches.astype(np.float16))) <= 3 * 3000
