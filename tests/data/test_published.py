"""Lists, exports, folders that are not classes, and odd cells."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import regraft
from pictures import picture, write_classes
from regraft.data.listing import Split
from regraft.data.sources import lists, read_source
from regraft.data.sources.oddities import lone_values
from regraft.events import Note
from regraft.recipe.schema import Data

COLOURS = ("blue", "green", "red")
IMAGES = [(colour, f"{colour}{n}") for colour in COLOURS for n in range(12)]


@pytest.fixture
def images():
    return write_classes(Path("d/images"), dict.fromkeys(COLOURS, 12))


def write(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines), "utf-8")
    return path


def labelled(listing):
    pairs = zip(listing.paths, listing.labels, strict=True)
    return sorted((listing.classes.keys[label], Path(path).stem) for path, label in pairs)


def said(events):
    return " ".join(event.text for event in events if isinstance(event, Note))


@pytest.mark.parametrize(
    "line",
    ["{c}/{n}", "images/{c}/{n}.png", "{c}/{n}.png {i}", "{n}.png\t{c}\t0\t9", "{n}.png,{c}"],
)
def test_lists_give_labels_and_splits(images, line):
    lines = [line.format(c=c, n=n, i=COLOURS.index(c)) for c, n in IMAGES]
    write("d/meta/train.txt", lines[1::2])
    write("d/meta/test_list.txt", ["", *lines[::2]])
    listing = read_source("d")

    assert labelled(listing) == sorted(IMAGES)
    assert listing.splits.tolist() == [Split.TRAIN] * 18 + [Split.TEST] * 18
    assert len(read_source("d/meta/train.txt")) == 18


def test_a_list_of_held_out_images_leaves_the_others_to_train_on(images):
    write(images / "val.txt", [f"{c}/{n}.png" for c, n in IMAGES[::4]])
    write(images / "training.txt", ["Epoch 1: loss = 0.5"])
    assert np.bincount(read_source(images).splits).tolist() == [0, 27, 0, 9]


@pytest.mark.parametrize("name", ["test_predictions.txt", "test.txt", "train.txt"])
def test_a_list_never_changes_the_labels_of_class_folders(images, name):
    write(images / name, [f"{c}/{n}.png red" for c, n in IMAGES[::4]])
    listing = read_source(images)
    assert (labelled(listing), listing.splits.max()) == (sorted(IMAGES), Split.NONE)


def test_lists_that_divide_train_leave_the_test_folder_alone(photos):
    shutil.copytree(photos, "d")
    shutil.copytree(photos / "test/red", "d/train/red/more")
    paths = [path.relative_to("d").as_posix() for path in sorted(Path("d/train").rglob("*.png"))]
    write("d/train.txt", paths[::2])
    write("d/val.txt", paths[1::2])
    assert np.bincount(read_source("d").splits).tolist() == [0, 33, 0, 33, 18]


NAME = st.from_regex(r"[a-zé]{1,5}( [a-z0-9]{1,3})?", fullmatch=True)


@given(NAME, NAME, NAME, st.sampled_from([" ", "\t", ",", "; "]), st.sampled_from(["png", "JPEG"]))
def test_a_line_of_a_list_is_parsed_back(folder, name, label, separator, ending):
    path = f"{folder}/{name}.{ending}"
    assert lists.parse_line(f"{path}{separator}{label}") == (path, [label])
    assert lists.parse_line(f"{path} 3 14") == (path, ["3", "14"])
    assert lists.parse_line(path) == (path, [])


def test_label_studio_counts_only_what_people_agree_on(images):
    def task(name, *labels, cancelled=False):
        results = [[{"type": "choices", "value": {"choices": [label]}}] for label in labels]
        return {
            "data": {"photo": f"/data/upload/1/93b885ad-{name}.png"},
            "annotations": [{"result": one, "was_cancelled": cancelled} for one in results],
            "predictions": [{"result": [{"type": "choices", "value": {"choices": ["guess"]}}]}],
        }

    disputed = [task(name, colour, "other") for colour, name in IMAGES[:6]]
    unanswered = [task("blue6"), task("blue7", "red", cancelled=True)]
    agreed = [task(name, colour, colour) for colour, name in IMAGES[8:]]
    write("d/export.json", [json.dumps(disputed + unanswered + agreed)])
    assert labelled(read_source("d")) == sorted(IMAGES[8:])


def test_label_studios_csv_has_several_choices_as_json(images):
    cells = [f'"{{""choices"": [""{c}"", ""dim""]}}"' if "1" in n else c for c, n in IMAGES]
    rows = [
        f"1,1,{c},/data/local-files/?d=x%20y/{n}.png,3"
        for c, (_, n) in zip(cells, IMAGES, strict=True)
    ]
    listing = read_source(write("d/p.csv", ["annotation_id,annotator,kind,image,lead_time", *rows]))
    counts = dict(zip(listing.classes.keys, listing.counts(), strict=True))
    assert counts == {"blue": 12, "dim": 9, "green": 12, "red": 12}


@pytest.mark.parametrize("shape", ["records", "wrapped", "by name"])
def test_json_tables(images, shape):
    records = [{"file": f"{name}.png", "label": colour} for colour, name in IMAGES]
    shapes = {"wrapped": {"data": records}, "by name": {r["file"]: r["label"] for r in records}}
    write("d/labels.json", [json.dumps(shapes.get(shape, records))])
    assert labelled(read_source("d")) == sorted(IMAGES)


@pytest.mark.parametrize("has_rare_classes", [False, True])
@pytest.mark.parametrize("cell", ["blue.", "bluee", '"blue, red"', "blue|red", "[]", "?"])
def test_one_odd_cell_is_named_and_changes_nothing(images, cell, has_rare_classes, events):
    labels = [cell, *(colour for colour, _ in IMAGES[1:])]
    labels[1] = labels[-1] = "rare" if has_rare_classes else "red"
    rows = [f"{name},{label}" for (_, name), label in zip(IMAGES, labels, strict=True)]
    listing = read_source(write("d/labels.csv", ["image,label", *rows]))

    assert (listing.multi_label, len(listing.classes)) == (False, 3 + has_rare_classes)
    assert [Path(entry.path).stem for entry in listing.skipped] == ["blue0"]
    assert "row 2" in said(events)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30))
def test_a_long_tail_is_never_odd(counts):
    values = [value for value, count in enumerate(counts) for _ in range(count)]
    lone = lone_values(values)
    assert all(counts[value] == 1 for value in lone)
    assert len(lone) <= 0.05 * len(values)
    assert not lone or not {2, 3, 4} & set(counts)


@pytest.mark.parametrize(
    "name", ["{c}/masks/{n}.png", "Ground Truth/{n}.png", "{c}/{n}_mask.png", "{c}/{n}_roi.bmp"]
)
def test_masks_are_left_out(images, name, events):
    for colour, stem in IMAGES:
        (path := images / name.format(c=colour, n=stem)).parent.mkdir(exist_ok=True)
        picture("grey", len(stem)).convert("L").point(lambda v: 255 * (v > 120)).save(path)
    assert labelled(read_source(images)) == sorted(IMAGES)
    assert "36 segmentation masks" in said(events)


def test_photos_of_masks_are_a_class_and_unsorted_ones_are_not(events):
    names = {"blue": "mask", "green": "no_mask", "red": "Unsorted images"}
    data = write_classes(Path("d"), dict.fromkeys(COLOURS, 4), names=names)
    assert read_source(data).classes.keys == ("mask", "no_mask")
    assert "Unsorted images is left out" in said(events)
    assert len(read_source(data, Data(labels="([^/]+)/[^/]+$")).classes) == 3


def test_a_banner_is_no_class_but_a_rare_class_is(events):
    data = write_classes(Path("d"), {"red": 10, "green": 10, "blue": 1}, names={"blue": "assets"})
    assert read_source(data).classes.keys == ("green", "red")
    assert 'in "assets" are left out' in said(events)

    (data / "assets").rename(data / "crack")
    assert read_source(data).classes.keys == ("crack", "green", "red")


def test_splits_with_longer_names_and_letters_above_the_classes(images, events):
    shutil.copytree(images, "signs/Final_Training/Images")
    shutil.copytree(images / "red", "signs/Final_Test/Images")
    for colour in COLOURS:
        shutil.copytree(images / colour, f"places/{colour[0]}/{colour}")

    assert read_source("signs").classes.keys == COLOURS
    assert read_source("places").classes.keys == ("b", "g", "r")
    assert 'such as "b", not the "blue"' in said(events)


def test_a_table_that_fails_gives_its_own_reason(images):
    for number, colour in enumerate(COLOURS):
        shutil.move(images / colour, f"d/patient{number}")
    rows = [f"{name},{number % 2},{-(number % 3)}" for number, (_, name) in enumerate(IMAGES)]
    write("d/train.csv", ["path,Edema,Fracture", *rows])
    with pytest.raises(regraft.InputError, match=r'row 3: "-1" under "Fracture"'):
        read_source("d", Data(labels="Edema,Fracture"))


def test_a_flat_folder_is_described_with_the_likeliest_option(images):
    for path in images.glob("*/*"):
        path.rename(Path("d", path.name))
    with pytest.raises(regraft.InputError, match=r'36 \.png.*\("blue", "green", "red"\)') as found:
        read_source("d")
    pattern = json.loads(str(found.value).split("labels=")[1].rstrip("."))
    assert labelled(read_source("d", Data(labels=pattern))) == sorted(IMAGES)


def test_zip_names_in_an_unknown_code_page_are_refused():
    with zipfile.ZipFile("a.zip", "w") as zipped:
        zipped.writestr("QQQQ/1.png", b"")
    content = Path("a.zip").read_bytes()
    Path("a.zip").write_bytes(content.replace(b"QQQQ", "토끼".encode("cp949")))
    Path("b.zip").write_bytes(content.replace(b"QQQQ", "café".encode("cp437")))

    assert read_source("b.zip").classes.keys == ("café",)
    with pytest.raises(regraft.InputError, match="Windows code page"):
        read_source("a.zip")


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"": dict.fromkeys(COLOURS, 1)}, "has only one image"),
        ({"train": {"blue": 3}, "test": {"blue": 1, "red": 1}}, "faulty ones too"),
    ],
)
def test_data_that_cannot_teach_is_refused_at_once(fit, counts, message):
    for split, of_split in counts.items():
        write_classes(Path("d", split), of_split)
    with pytest.raises(regraft.InputError, match=message):
        fit("d")


def test_the_report_has_no_folder_above_the_data(fit, images):
    rows = [f"{(images / colour / name).resolve()}.png,{colour}" for colour, name in IMAGES]
    table = Path(write("d/labels.csv", ["path,label", *rows, "gone.png,red"])).resolve()
    page = (fit(table).folder / "report.html").read_text("utf-8")
    assert ("images/red/red" in page, str(Path.cwd()) in page) == (True, False)
