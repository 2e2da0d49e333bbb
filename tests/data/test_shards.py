"""Images inside Parquet files, Datasets and tars, as their own libraries write and read them."""

import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import regraft
from pictures import encoded, picture
from regraft.data.listing import Split
from regraft.data.sources import parquet as reader
from regraft.data.sources import read_source
from regraft.images.decoding import decode
from regraft.recipe.schema import Data

NAMES = ["red, dark", "green", "blue"]
COLOURS = ["red", "green", "blue"]


def examples(count, seed=0):
    return [(picture(COLOURS[n % 3], seed + n), n % 3) for n in range(count)]


def dataset(count, seed=0, hidden=False):
    import datasets

    images, labels = zip(*examples(count, seed), strict=True)
    kinds = {"img": datasets.Image(), "kind": datasets.ClassLabel(names=NAMES)}
    features = datasets.Features(kinds | {"note": datasets.Value("string")})
    columns = {"img": images, "kind": [-1] * count if hidden else labels, "note": ["x"] * count}
    return datasets.Dataset.from_dict(columns, features)


def contents(listing):
    pairs = zip(listing.items, listing.labels, strict=True)
    return [(decode(item.read()).tobytes(), listing.classes.keys[n]) for item, n in pairs]


def as_its_library_reads(*parts):
    return [(row["img"].tobytes(), NAMES[row["kind"]]) for part in parts for row in part]


def test_a_hub_repository_has_its_splits_and_class_names(fit):
    parts = {"train-0": dataset(20), "train-1": dataset(19, 50), "validation-0": dataset(9, 100)}
    for name, part in (parts | {"test-0": dataset(4, 200, hidden=True)}).items():
        part.to_parquet(f"repo/data/{name}-of-2.parquet", batch_size=7)
    listing = read_source("repo")

    assert contents(listing) == as_its_library_reads(*parts.values())
    assert listing.splits.tolist() == [Split.TRAIN] * 39 + [Split.VALIDATION] * 9
    assert fit("repo").metrics.accuracy == 1
    assert len(read_source("repo/data/train-1-of-2.parquet")) == 19

    shutil.copytree("repo/data", "repo/cropped")
    with pytest.raises(regraft.InputError, match=r"several data sets \(cropped, data\)"):
        read_source("repo")


def test_a_dataset_is_read_in_its_own_order(photos):
    import datasets

    parts = datasets.DatasetDict(train=dataset(30).shuffle(1).select(range(20)), test=dataset(6))
    assert contents(read_source(parts)) == as_its_library_reads(*parts.values())

    paths = sorted(map(str, photos.glob("test/*/*")))
    by_path = datasets.Dataset.from_dict({"image": paths, "label": [p[-6] for p in paths]})
    listing = read_source(by_path.cast_column("image", datasets.Image()))
    assert [item.read() for item in listing.items] == [Path(path).read_bytes() for path in paths]


@pytest.mark.parametrize("group_rows", [1, 7, 1000])
def test_cells_are_right_in_any_order_whatever_the_row_groups(group_rows, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_CHUNK_ROWS", 3)
    monkeypatch.setattr(reader, "_KEPT_CHUNKS", 2)
    cells = [b"%200d" % number for number in range(60)]
    table = pa.table({"jpg": cells, "label": list("ab") * 30, "patient": list("xyz") * 20})
    parquet.write_table(table, "all.parquet", row_group_size=group_rows)
    listing, rows = read_source("all.parquet"), random.Random(0).choices(range(60), k=200)

    assert [listing.items[row].read() for row in rows] == [cells[row] for row in rows]
    assert listing.groups == list("xyz") * 20


def test_a_frame_may_hold_images_and_a_hash_is_not_one(photos):
    import pandas as pd

    dataset(9).to_parquet("a.parquet")
    assert len(read_source(pd.read_parquet("a.parquet"), Data(labels="kind"))) == 9

    paths = sorted(map(str, photos.glob("test/*/*")))
    hashes = [b"%16d" % number for number in range(18)]
    parquet.write_table(pa.table({"file": paths, "label": [1, 2] * 9, "md5": hashes}), "b.parquet")
    assert read_source("b.parquet").paths == paths


def test_a_damaged_parquet_file_gives_its_own_reason():
    Path("data").mkdir()
    Path("data/train.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(regraft.InputError, match=r"as Parquet.*git lfs pull"):
        read_source("data")


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
@pytest.mark.parametrize("label", ["cls", "json"])
def test_webdataset_shards_are_read_as_that_library_reads_them(ending, label, monkeypatch):
    import webdataset

    if (ending, label) == ("tar", "cls"):
        monkeypatch.setattr("regraft.data.sources.webdataset._BYTES_FOR_PROCESSES", 0)
    Path("shards").mkdir()
    files = [f"shards/{name}.{ending}" for name in ("train-000", "train-001", "val-000")]
    for shard, file in enumerate(files):
        with webdataset.TarWriter(file) as writer:
            for n, (image, number) in enumerate(examples(9, 10 * shard)):
                value = number if label == "cls" else {"label": number, "width": 48}
                writer.write({"__key__": f"{'é' * 60}/{n}", "png": encoded(image), label: value})
    listing, expected = read_source("shards"), []
    for sample in webdataset.WebDataset(files, shardshuffle=False).decode("pil"):
        number = sample["cls"] if label == "cls" else sample["json"]["label"]
        expected.append((sample["png"].tobytes(), str(number)))

    assert contents(listing) == expected
    assert np.bincount(listing.splits).tolist() == [0, 18, 0, 9]
    assert bool(regraft.cache().bytes["datasets"]) == (ending != "tar")


def test_a_tar_of_class_folders_with_captions_is_not_a_shard(photos):
    for path in Path(shutil.copytree(photos / "test", "photos")).glob("*/*"):
        path.with_suffix(".txt").write_text("a caption")
    with tarfile.open("photos.tar", "w") as tar:
        tar.add("photos")
    assert read_source("photos.tar", Data()).classes.keys == ("blue", "green", "red")


def test_an_archive_is_unpacked_again_if_the_cache_is_cleared(photos):
    listing = read_source(shutil.make_archive("photos", "zip", photos))
    before = [item.read() for item in listing.items]
    regraft.cache(clear=True)
    assert [item.read() for item in listing.items] == before
