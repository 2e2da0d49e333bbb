"""Each annotated box is an example, in whichever format it is given."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import regraft
from pictures import picture
from regraft.data.listing import Split
from regraft.data.sources import read_source, yolo
from regraft.errors import UnreadableImage
from regraft.images.boxes import Box
from regraft.images.decoding import decode
from regraft.recipe.schema import Data

NAMES, WIDTH, HEIGHT = ["red", "green", "blue"], 200, 100
CORNERS = (10, 20), (120, 50)


def scenes(folder, count=12):
    """Writes them; gives each one's name and split, and its things as class, left and top."""
    for number in range(count):
        split, scene = "val" if number % 4 == 3 else "train", Image.new("RGB", (WIDTH, HEIGHT))
        things = [((number + n) % 3, *corner) for n, corner in enumerate(CORNERS)]
        for kind, *corner in things:
            scene.paste(picture(NAMES[kind], number), corner)
        path = Path(folder.format(split=split), f"s{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        scene.save(path)
        yield path.stem, split, things


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def coco(folder="d/{split}2017", file="d/annotations/instances_{split}2017.json"):
    found = list(scenes(folder))
    for wanted in ("train", "val"):
        document = {"images": [], "annotations": []}
        for number, (name, _, things) in enumerate(one for one in found if one[1] == wanted):
            image = {"id": number, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT}
            document["images"].append(image)
            for kind, left, top in things:
                box = {"image_id": number, "category_id": 7 * kind, "bbox": [left, top, 48, 40]}
                document["annotations"].append({"id": len(document["annotations"]), **box})
        document["categories"] = [{"id": 7 * n, "name": name} for n, name in enumerate(NAMES)]
        write(file.format(split=wanted), json.dumps(document))


def roboflow_coco():
    coco("d/{split}", "d/{split}/_annotations.coco.json")


def ultralytics(images="d/images/{split}", labels="d/labels/{split}"):
    write("d/data.yaml", "names:\n  0: red\n  1: green\n  2: blue\n")
    for name, split, things in scenes(images):
        lines = [f"{k} {(x + 24) / WIDTH} {(y + 20) / HEIGHT} 0.24 0.4" for k, x, y in things]
        write(f"{labels.format(split=split)}/{name}.txt", "\n".join(lines))


def roboflow_yolo():
    ultralytics("d/{split}/images", "d/{split}/labels")


def labelimg_yolo():
    ultralytics("d/{split}", "d/{split}")
    Path("d/data.yaml").unlink()
    write("d/train/classes.txt", "\n".join(NAMES))


def voc():
    found = list(scenes("d/JPEGImages"))
    for name, _, things in found:
        objects = "".join(
            f"<object><name>{NAMES[k]}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{x + 48}</xmax><ymax>{y + 40}</ymax></bndbox></object>"
            for k, x, y in things
        )
        xml = f"<annotation><filename>old.jpg</filename>{objects}</annotation>"
        write(f"d/Annotations/{name}.xml", xml)
    for split in ("train", "val"):
        write(f"d/ImageSets/Main/{split}.txt", "\n".join(n for n, s, _ in found if s == split))


def columns(header="xmin;ymin;xmax;ymax", far=True):
    rows = [
        f"{name}.png;{NAMES[k]};{split};{x};{y},0;{x * far + 48};{y * far + 40}"
        for name, split, things in scenes("d")
        for k, x, y in things
    ]
    write("d/boxes.csv", "\n".join([f"File;Class;Set;{header}", *rows]))


def sizes():
    columns("X;Y;Width;Height", far=False)


def label_studio():
    def result(kind, x, y):
        value = {"x": x / 2, "y": y, "width": 24, "height": 40, "rectanglelabels": [NAMES[kind]]}
        return {"type": "rectanglelabels", "value": value}

    tasks = [
        {
            "data": {"image": f"/data/upload/3/0a1b2c3d-{name}.png"},
            "annotations": [{"result": [result(*thing) for thing in things]}],
        }
        for name, _, things in scenes("d/{split}")
    ]
    write("d/project.json", json.dumps(tasks))


FORMATS = [coco, roboflow_coco, ultralytics, roboflow_yolo, labelimg_yolo, voc, columns, sizes]


@pytest.mark.parametrize("written", [*FORMATS, label_studio])
def test_every_format_gives_the_same_crops_splits_and_groups(written):
    written()
    listing = read_source("d")
    found = zip(listing.items, listing.labels, listing.splits, strict=True)

    assert {(decode(i.read()).tobytes(), listing.classes.keys[n], s) for i, n, s in found} == {
        (picture(name, n).tobytes(), name, Split.VALIDATION if n % 4 == 3 else Split.TRAIN)
        for n in range(12)
        for name in (NAMES[n % 3], NAMES[(n + 1) % 3])
    }
    assert np.unique(listing.groups, return_counts=True)[1].tolist() == [2] * 12
    assert read_source("d", Data(boxes=False)).labels.sum(axis=1).tolist() == [2] * 12


def test_coco_is_read_as_its_own_library_reads_it(fit):
    from pycocotools.coco import COCO

    coco()
    theirs, ours = COCO(file := "d/annotations/instances_val2017.json"), read_source(file)
    for one, item, label in zip(theirs.anns.values(), ours.items, ours.labels, strict=True):
        left, top, width, height = one["bbox"]
        whole = Image.open(f"d/val2017/{theirs.imgs[one['image_id']]['file_name']}")
        assert decode(item.read()) == whole.crop((left, top, left + width, top + height))
        assert ours.classes.keys[label] == theirs.cats[one["category_id"]]["name"]
    assert fit("d").metrics.accuracy == 1


@pytest.mark.parametrize(
    ("written", "file", "text", "message"),
    [
        (ultralytics, "d/labels/val/s3.txt", "0 34 40 48 40", r"s3.txt, line 1: .*as fractions"),
        (ultralytics, "d/labels/val/s3.txt", "5 .5 .5 .1 .1", "the class 5 has no name"),
        (voc, "d/Annotations/s3.xml", "<annotation>", r"s3.xml is not valid XML"),
        (roboflow_coco, "d/val/_annotations.coco.json", '{"categories": []}', "not valid COCO"),
        (columns, "d/boxes.csv", "file,label,bbox\ns1,a,1 2 3 4\ns1,b,2 3 4 5", "two corners"),
    ],
)
def test_a_bad_annotation_is_named(written, file, text, message):
    written()
    write(file, text)
    with pytest.raises(regraft.InputError, match=message):
        read_source("d")


def test_the_given_yaml_names_the_classes_and_splits_whatever_else_is_there():
    ultralytics("d/images/set-{split}", "d/labels/set-{split}")
    write("d/own.yaml", "train: ../images/set-train\nval: [images/set-val]\nnames: [no, 007, c]")
    list(scenes("d/runs", 2))
    listing = read_source("d/own.yaml")

    assert listing.classes.keys == ("007", "c", "no")
    assert np.bincount(listing.splits).tolist() == [0, 18, 0, 6]
    with pytest.raises(regraft.InputError, match="name other classes"):
        read_source("d")


def test_a_box_follows_a_resized_image_but_not_a_turned_one():
    box = Box((10, 20, 58, 300), (200, 100))
    assert box.within((100, 50)) == (5, 10, 29, 50)
    with pytest.raises(UnreadableImage, match="for 200 × 100 pixels"):
        box.within((100, 200))


@given(st.integers(0, 99), st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_a_yolo_box_and_its_outline_have_the_same_edges(label, numbers):
    (left, right), (top, bottom) = sorted(numbers[:2]), sorted(numbers[2:])
    box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    for values in box, (left, top, right, top, right, bottom):
        found, edges = yolo.parse_line(" ".join(map(str, (label, *values))), "")
        assert (found, edges) == (label, pytest.approx((left, top, right, bottom), abs=1e-9))


@given(st.text("0123456789.-e naif", max_size=30))
def test_any_yolo_line_is_a_box_or_an_input_error(line):
    try:
        edges = yolo.parse_line(line, "here")[1]
    except regraft.InputError as error:
        edges = [0] * 4 * str(error).startswith("here")
    assert np.isfinite(edges).sum() == 4
