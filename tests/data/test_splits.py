import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pictures import write_classes, write_splits
from regraft.data.folds import stratified_group_split
from regraft.data.lineage import Lineage, Seen
from regraft.data.listing import Split
from regraft.data.related.relating import find_related
from regraft.data.scan import scan
from regraft.data.sources import read_source
from regraft.data.splits import make_catalog
from regraft.images.framing import Framing
from regraft.recipe.files import read_recipe
from regraft.recipe.schema import Data
from regraft.runs.run_folder import read_seen
from regraft.scoring.scores import Role


def split(folder, recipe="finetune", lineage=None):
    """The Catalog, and what a run that starts from it would inherit."""
    scanned, lineage = scan(read_source(folder), Framing(16, 16)), lineage or Lineage()
    catalog = make_catalog(
        scanned, find_related(scanned, Data(guess_groups=False)), read_recipe(recipe), lineage
    )
    Seen.of(scanned, catalog, lineage, None).save(Path("seen.npz"))
    return catalog, Lineage(catalog.classes, read_seen(Path()), learned=True)


def catalog_of(folder, recipe="finetune"):
    return split(folder, recipe)[0]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1), st.integers(0, 9))
def test_a_group_is_never_divided_and_no_part_is_needlessly_empty(rows, seed):
    labels, groups = np.array(rows).T
    parts = stratified_group_split(labels, groups, [0.6, 0.2, 0.2], seed)

    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
    assert len(set(parts)) == min(3, len(set(groups)))


@given(st.lists(st.integers(1, 200), min_size=2, max_size=6), st.integers(0, 9))
def test_each_class_is_split_in_proportion(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    parts = stratified_group_split(labels, np.arange(len(labels)), [0.8, 0.2], seed)
    held = np.bincount(labels[parts == 1], minlength=len(counts))

    if max(counts) > 1:
        assert np.abs(held - 0.2 * np.array(counts)).max() < 1
        assert ((held > 0) == (np.array(counts) > 1)).all()


@pytest.mark.parametrize(
    ("splits", "recipe", "chooses_on", "reports_on", "role"),
    [
        (["train"], "probe", Split.NONE, Split.TRAIN, Role.OUT_OF_FOLD),
        (["train"], "finetune", Split.CHOICE, Split.TEST, Role.HELD_OUT),
        (["train", "val"], "probe", Split.NONE, Split.VALIDATION, Role.HELD_OUT),
        (["train", "val"], "finetune", Split.CHOICE, Split.VALIDATION, Role.HELD_OUT),
        (
            ["train", "val"],
            "resnet-finetune",
            Split.VALIDATION,
            Split.VALIDATION,
            Role.USED_FOR_CHOICES,
        ),
        (["train", "test"], "resnet-finetune", Split.CHOICE, Split.TEST, Role.HELD_OUT),
        (["train", "test"], "cifar10", Split.NONE, Split.TEST, Role.HELD_OUT),
        (["train", "val", "test"], "finetune", Split.VALIDATION, Split.TEST, Role.HELD_OUT),
    ],
)
def test_what_is_chosen_on_and_what_is_reported(
    tmp_path, splits, recipe, chooses_on, reports_on, role
):
    catalog = catalog_of(write_splits(tmp_path, **dict.fromkeys(splits, 8)), recipe)
    assert (catalog.chooses_on, catalog.reports_on, catalog.role) == (chooses_on, reports_on, role)


def test_a_training_copy_of_a_held_out_image_is_left_out_and_listed(tmp_path):
    write_splits(tmp_path, train=4, test=2)
    shutil.copy(tmp_path / "test/red/red1000.png", tmp_path / "train/red/copy.png")

    catalog = catalog_of(tmp_path, "probe")
    (skipped,) = catalog.listing.skipped

    assert (len(catalog.rows(Split.TRAIN)), len(catalog.rows(Split.TEST))) == (12, 6)
    assert skipped.path.endswith("copy.png")
    assert "red1000.png, which is in test" in skipped.reason


def test_copies_stay_on_one_side_of_a_made_split(tmp_path):
    for path in list(write_classes(tmp_path, {"red": 15, "blue": 15}).glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    catalog = catalog_of(tmp_path)

    assert len(set(zip(catalog.digests, catalog.listing.splits, strict=True))) == 30
    assert (len(catalog.rows(Split.TEST)), catalog.listing.skipped) == (12, ())


def test_old_pictures_keep_their_split_even_after_a_run_without_them(tmp_path):
    first, lineage = split(write_classes(tmp_path / "a", {"red": 20, "blue": 20}))
    _, lineage = split(write_classes(tmp_path / "b", {"red": 9, "blue": 9}, 100), lineage=lineage)
    for path in write_classes(tmp_path / "c", {"red": 30, "blue": 30, "green": 10}).glob("red/*"):
        Image.open(path).save(path, "JPEG", quality=90)
    third, _ = split(tmp_path / "c", lineage=lineage)

    before, now = (
        {Path(p).name: s for p, s in zip(c.listing.paths, c.listing.splits, strict=True)}
        for c in (first, third)
    )
    assert before.items() < now.items()
    assert third.classes.names == ("blue", "red", "green")
    assert third.listing.counts(third.rows(Split.TEST)).tolist() == [6, 6, 2]
