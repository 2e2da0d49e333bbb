import os
import re
import shutil
import unicodedata
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest

from pictures import picture, write_classes, write_splits
from regraft.data.listing import Classes, Split
from regraft.data.names import named, read_class_names
from regraft.data.sources import read_source
from regraft.data.splits import with_trainable_classes
from regraft.errors import InputError
from regraft.recipe.schema import Data


def examples(folder, settings=None):
    listing = with_trainable_classes(read_source(folder, settings or Data()), Classes.of([]))
    columns = zip(listing.paths, listing.labels, listing.splits, strict=True)
    return sorted((Path(p).name, listing.classes.names[label], Split(s)) for p, label, s in columns)


@pytest.fixture
def clean(tmp_path):
    return write_splits(tmp_path / "clean", train=2, val=1, test=1)


@pytest.mark.parametrize(
    "names",
    [
        ("Train", "valid", "TEST"),
        ("training", "validation", "testing"),
        ("train_set", "Val", "seg_test/seg_test"),
    ],
)
def test_split_folders_go_by_their_usual_names_inside_a_wrapper(clean, tmp_path, names):
    for old, new in zip(("train", "val", "test"), names, strict=True):
        shutil.copytree(clean / old, tmp_path / "download" / "archive" / new)
    (tmp_path / "download" / "__MACOSX").mkdir()

    assert examples(tmp_path / "download") == examples(clean)


def test_splits_may_be_inside_the_classes(clean, tmp_path):
    for folder in clean.glob("*/*"):
        shutil.copytree(folder, tmp_path / "turned" / folder.name / folder.parent.name)
    assert examples(tmp_path / "turned") == examples(clean)


def test_labels_and_groups_can_come_from_file_names(clean, tmp_path):
    for path in clean.glob("*/*/*"):
        (tmp_path / "flat" / path.parts[-3]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "flat" / path.parts[-3])
    settings = Data(labels="^[a-z]+", group=r"(\d+)\.png")
    listing = read_source(tmp_path / "flat", settings)

    assert examples(tmp_path / "flat", settings) == examples(clean)
    assert set(listing.groups) == {"0", "1", "1000", "2000"}
    with pytest.raises(InputError, match="matches no file"):
        read_source(clean, Data(group="patient"))


def test_a_folder_for_each_patient_above_the_classes_is_not_guessed_at(tmp_path):
    for patient in ("patient1", "patient2"):
        write_classes(tmp_path / patient, {"red": 2, "blue": 2})
    with pytest.raises(InputError, match='either "patient1" or the "blue"') as refusal:
        read_source(tmp_path, Data())

    patterns = re.findall(r"\(\S+\$", str(refusal.value))
    inner, outer = (read_source(tmp_path, Data(labels=p)).classes.names for p in patterns)
    assert (inner, outer) == (("blue", "red"), ("patient1", "patient2"))


def test_train_is_a_class_among_vehicles(tmp_path):
    write_classes(tmp_path, {"red": 1, "blue": 1}, names={"red": "train", "blue": "bus"})
    assert read_source(tmp_path).classes.names == ("bus", "train")


def test_litter_is_ignored_and_images_are_found_anywhere_in_a_class(clean):
    before, red = examples(clean), clean / "train" / "red"
    for litter in (".ipynb_checkpoints/a.png", "red/._a.png", "red/.DS_Store", "red/Thumbs.db"):
        (clean / "train" / litter).parent.mkdir(exist_ok=True)
        (clean / "train" / litter).write_bytes(b"x")
    (red / "monday").mkdir()
    picture("red", 9).save(red / "monday" / "deep.JPG")
    (red / "notes.txt").write_text("x")

    assert examples(clean) == sorted([*before, ("deep.JPG", "red", Split.TRAIN)])
    assert [Path(s.path).name for s in read_source(clean).skipped] == ["notes.txt"]


@pytest.mark.skipif(os.name == "nt", reason="links need privileges")
def test_links_are_followed_but_not_in_circles(clean, tmp_path):
    before, red = examples(clean), clean / "train" / "red"
    elsewhere = write_classes(tmp_path / "elsewhere", {"red": 1}, first_seed=50) / "red"
    (red / "more").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(red)
    (red / "up").symlink_to(clean)
    (red / "self").symlink_to(red / "self")

    assert examples(clean) == sorted([*before, ("red50.png", "red", 1), ("self", "red", 1)])


def test_labels_do_not_shift_when_a_split_lacks_a_class_or_a_folder_is_empty(clean):
    before = examples(clean)
    shutil.rmtree(clean / "val" / "blue")
    (clean / "train" / "aaa").mkdir()

    assert examples(clean) == [e for e in before if e[1:] != ("blue", Split.VALIDATION)]


def test_a_class_that_train_lacks_is_refused_with_the_nearest(clean):
    (clean / "val" / "red").rename(clean / "val" / "reds")
    with pytest.raises(InputError, match=r'validation has .* "reds" \(did you mean "red"\?\)'):
        examples(clean)


def test_composed_and_decomposed_names_are_one_class(tmp_path):
    for split, form in (("train", "NFC"), ("test", "NFD")):
        names = {
            "red": unicodedata.normalize(form, "불량"),
            "blue": unicodedata.normalize(form, "é"),
        }
        write_classes(tmp_path / split, {"red": 1, "blue": 1}, names=names)
    assert read_source(tmp_path).classes.names == ("é", "불량")


def test_an_unlabelled_test_folder_is_named_and_never_a_class(tmp_path):
    write_classes(tmp_path, {"red": 1, "blue": 1, "green": 2}, names={"green": "test"})
    listing = read_source(tmp_path)

    assert listing.classes.names == ("blue", "red")
    assert "2 images have no labels" in listing.skipped[0].reason


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"1": "cat", "2": "dog"}'),
        ("a.json", '["cat", "dog"]'),
        ("a.json", '{"0": ["2", "dog"], "1": ["1", "cat"]}'),
        ("a.txt", "\ufeffcat\r\n\r\ndog\r\n"),
        ("a.txt", "2 dog\n1 cat\n"),
        ("a.csv", "id,name\n1,cat\n2,dog\n"),
    ],
)
def test_class_names_in_each_usual_form(name, text):
    Path(name).write_text(text, encoding="utf-8")
    classes = Classes.of(["1", "2"])
    assert named(classes, read_class_names(Path(name), classes)).names == ("cat", "dog")


def test_a_list_of_names_that_could_be_off_by_one_is_refused():
    Path("a.txt").write_text("name\ncat\ndog\n")
    with pytest.raises(InputError, match="not clear"):
        read_class_names(Path("a.txt"), Classes.of(["1", "2"]))


def test_two_labels_with_one_name_stay_two_classes():
    classes = named(Classes.of(["n1", "n2"]), {"n1": "crane", "n2": "crane"})
    assert classes.names == ("crane (n1)", "crane (n2)")


def test_each_folder_is_listed_once_and_again_by_the_next_read(photos, monkeypatch):
    monkeypatch.setattr(os, "scandir", listed := Mock(wraps=os.scandir))
    for reads in (1, 2):
        read_source(photos)
        assert set(Counter(call.args[0] for call in listed.call_args_list).values()) == {reads}
