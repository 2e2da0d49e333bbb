"""The readers of published formats, each against torchvision's on the same files."""

import gzip
import hashlib
import http.server
import io
import os
import pickle
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from torchvision import datasets

from pictures import picture
from regraft.api.demo import SAMPLE
from regraft.data.listing import Split
from regraft.data.sources import archives, downloads, imagenet, read_source
from regraft.data.sources.idx import read_idx
from regraft.errors import InputError
from regraft.images.decoding import decode
from regraft.storage import cache_root

BATCHES = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
WNIDS = ["n02119789", "n01440764", "n02012849"]  # in the devkit's order, which is not sorted


def assert_same_examples(listing, split, dataset):
    rows = np.flatnonzero(listing.splits == split)
    ours = [(listing.labels[r], decode(listing.items[r].read()).tobytes()) for r in rows]
    assert ours
    assert sorted(ours) == sorted((label, image.tobytes()) for image, label in dataset)


def add(tar, name, content):
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    tar.addfile(entry, io.BytesIO(content))


def jpeg(seed):
    file = io.BytesIO()
    picture("red", seed).save(file, "JPEG")
    return file.getvalue()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_batches_of_both_kinds_equal_torchvisions(tmp_path, monkeypatch, protocol):
    pickled, binary = tmp_path / "py" / "cifar-10-batches-py", tmp_path / "bin"
    pickled.mkdir(parents=True)
    binary.mkdir()
    random = np.random.default_rng(0)
    for name in BATCHES:
        data, labels = (
            random.integers(256, size=(4, 3072), dtype=np.uint8),
            random.integers(10, size=4),
        )
        (pickled / name).write_bytes(
            pickle.dumps({"data": data, "labels": labels.tolist()}, protocol)
        )
        np.column_stack([labels.astype(np.uint8), data]).tofile(binary / f"{name}.bin")
    (pickled / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)

    for folder in (pickled.parent, binary):
        for split in (Split.TRAIN, Split.TEST):
            theirs = datasets.CIFAR10(pickled.parent, train=split == Split.TRAIN)
            assert_same_examples(read_source(folder), split, theirs)


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="asks to run"):
        read_source(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_idx_files_equal_torchvisions_gzipped_or_not(tmp_path):
    raw = tmp_path / "FashionMNIST" / "raw"
    raw.mkdir(parents=True)
    for path in SAMPLE.glob("*.gz"):
        (raw / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    shutil.copy(next(SAMPLE.glob("*.gz")), raw)  # torchvision leaves both side by side

    for folder in (SAMPLE, tmp_path):
        for split in (Split.TRAIN, Split.TEST):
            theirs = datasets.FashionMNIST(tmp_path, train=split == Split.TRAIN)
            assert_same_examples(read_source(folder), split, theirs)


@given(
    st.sampled_from([2051, 2049, 0]),
    st.tuples(*[st.sampled_from([0, 1, 2, 2**31])] * 3),
    st.binary(max_size=9),
)
def test_an_idx_file_is_read_exactly_or_refused(tmp_path_factory, magic, shape, body):
    path = tmp_path_factory.getbasetemp() / "fuzzed-idx"
    path.write_bytes(struct.pack(">4I", magic, *shape) + body)
    if magic == 2051 and 0 < shape[0] * shape[1] * shape[2] == len(body):
        assert read_idx(path, 3).tobytes() == body
    else:
        with pytest.raises(InputError, match="not a whole IDX file"):
            read_idx(path, 3)


@pytest.fixture
def ilsvrc(tmp_path):
    folder = tmp_path / "tars"
    folder.mkdir()
    with tarfile.open(folder / imagenet.TRAIN_TAR, "w") as outer:
        for index, wnid in enumerate(WNIDS):
            inner = io.BytesIO()
            with tarfile.open(fileobj=inner, mode="w") as tar:
                for n in range(2):
                    add(tar, f"{wnid}_{n}.JPEG", jpeg(10 * index + n))
            add(outer, f"{wnid}.tar", inner.getvalue())
    with tarfile.open(folder / imagenet.VALIDATION_TAR, "w") as tar:
        for n in (3, 1, 4, 2):
            add(tar, f"ILSVRC2012_val_{n:08}.JPEG", jpeg(100 + n))

    fields = [
        (name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")
    ]
    synsets = np.array([(i + 1, wnid, "a, b", "", 0) for i, wnid in enumerate(WNIDS)], fields)
    meta = io.BytesIO()
    scipy.io.savemat(meta, {"synsets": synsets})
    with tarfile.open(folder / imagenet.DEVKIT, "w:gz") as tar:
        data = "ILSVRC2012_devkit_t12/data"
        add(tar, f"{data}/meta.mat", meta.getvalue())
        add(tar, f"{data}/ILSVRC2012_validation_ground_truth.txt", b"1\n3\n2\n1\n")
    return folder


def test_imagenet_in_each_layout_equals_torchvisions(ilsvrc, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.imagenet, "_verify_archive", lambda *_: None)
    unpacked = shutil.copytree(ilsvrc, tmp_path / "unpacked")
    theirs = {
        Split.TRAIN: datasets.ImageNet(unpacked),
        Split.VALIDATION: datasets.ImageNet(unpacked, "val"),
    }
    for archive in unpacked.glob("ILSVRC*"):
        archive.unlink()

    images = tmp_path / "kaggle" / "ILSVRC" / "Data" / "CLS-LOC"
    shutil.copytree(unpacked / "train", images / "train")
    (images / "val").mkdir()
    validation = list(unpacked.glob("val/*/*"))
    for path in validation:
        shutil.copy(path, images / "val")
    lines = [f"{path.stem},{path.parent.name} 1 2 3 4\n" for path in validation]
    (tmp_path / "kaggle" / "LOC_val_solution.csv").write_text(
        "ImageId,PredictionString\n" + "".join(lines)
    )

    for folder in (ilsvrc, unpacked, tmp_path / "kaggle"):
        assert read_source(folder).classes.keys == tuple(sorted(WNIDS))
        for split, dataset in theirs.items():
            assert_same_examples(read_source(folder), split, dataset)


def test_validation_without_the_devkit_says_what_is_missing(ilsvrc):
    (ilsvrc / imagenet.DEVKIT).unlink()
    with pytest.raises(InputError, match="devkit"):
        read_source(ilsvrc)


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
def test_an_archive_gives_what_its_folder_does(photos, format):
    archive = shutil.make_archive("packed", format, photos.parent, photos.name)
    for split in (Split.TRAIN, Split.TEST):
        assert_same_examples(read_source(archive), split, datasets.ImageFolder(photos / str(split)))


@pytest.mark.parametrize("name", ["../outside.jpg", "a/../../outside.jpg", "{}/outside.jpg"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    with tarfile.open("bad.tar", "w") as tar, zipfile.ZipFile("bad.zip", "w") as zipped:
        add(tar, name.format(tmp_path), b"x")
        zipped.writestr(name.format(tmp_path), b"x")

    for archive in ("bad.tar", "bad.zip"):
        with pytest.raises(InputError, match="outside its folder"):
            read_source(archive)
    assert not [*cache_root().rglob("*.jpg"), *tmp_path.rglob("*.jpg")]


def test_an_archive_that_expands_too_far_is_refused(monkeypatch):
    monkeypatch.setattr(archives, "_ALWAYS_ALLOWED", 1000)
    with zipfile.ZipFile("zeros.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("a/zeros.jpg", bytes(5_000_000))
    with pytest.raises(InputError, match="expands"):
        read_source("zeros.zip")


def test_a_download_is_checked_kept_whole_and_not_repeated(tmp_path, serving, monkeypatch):
    mirror = shutil.copytree(SAMPLE, tmp_path / "mirror")
    md5s = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in mirror.glob("*.gz")}
    url = serving(partial(http.server.SimpleHTTPRequestHandler, directory=mirror))
    published = downloads.Published(f"{url}/", md5s, downloads.FASHION_CLASSES)
    monkeypatch.setitem(downloads.PUBLISHED, "fashion-mnist", published)

    first = mirror / next(iter(md5s))
    first.write_bytes(first.read_bytes()[:-1])
    with pytest.raises(InputError, match="arrived damaged"):
        read_source("fashion-mnist")
    assert not [path for path in cache_root().rglob("*") if path.is_file()]

    shutil.copy(SAMPLE / first.name, first)
    assert read_source("fashion-mnist").classes.names[0] == "T-shirt/top"
    shutil.rmtree(mirror)
    assert len(read_source("fashion-mnist")) == 2000


def test_kaggle_without_its_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "kagglehub", None)
    with pytest.raises(InputError, match=r"pip install \"regraft\[kaggle\]\""):
        read_source("kaggle:owner/slug")


KAGGLE = """
import sys, kagglesdk.kaggle_env as hosts
from regraft.data.sources import read_source
hosts._env_to_endpoint[hosts.KaggleEnv.LOCAL] = sys.argv[1]
listing = read_source(sys.argv[2])
print(listing.name, len(listing), listing.source)
"""


@pytest.mark.slow
def test_kagglehub_downloads_once_off_stdout_and_shows_no_key(photos, serving, tmp_path):
    pytest.importorskip("kagglehub")
    archive, requests = Path(shutil.make_archive("a", "zip", photos)).read_bytes(), []

    class Kaggle(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            is_file = self.path.endswith("DownloadDataset")
            content = archive if is_file else b'{"currentVersionNumber": 3}'
            self.send_response(403 if b"private" in requests[-1] else 200)
            self.send_header("Content-Type", "application/zip" if is_file else "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    settings = {
        "KAGGLE_API_ENVIRONMENT": "LOCALHOST",
        "KAGGLE_USERNAME": "me",
        "KAGGLE_KEY": "s3cret",
    }
    settings |= dict.fromkeys(
        ("KAGGLEHUB_CACHE", "KAGGLE_CONFIG_DIR", "HOME", "USERPROFILE"), str(tmp_path)
    )
    command = [sys.executable, "-c", KAGGLE, serving(Kaggle)]
    read = partial(subprocess.run, env=settings, capture_output=True, text=True)

    assert read([*command, "kaggle:o/colours"]).stdout == "colours 78 kaggle:o/colours/versions/3\n"
    requests.clear()
    assert (read([*command, "kaggle:o/colours/versions/3"]).returncode, requests) == (0, [])
    refused = read([*command, "kaggle:o/private"]).stderr
    assert "Cannot download" in refused
    assert "s3cret" not in refused


def test_emnist_is_turned_upright(tmp_path):
    path = tmp_path / "emnist-digits-train-images-idx3-ubyte"
    path.write_bytes(struct.pack(">4I", 2051, 1, 2, 2) + bytes([1, 2, 3, 4]))
    assert read_idx(path, 3).tolist() == [[[1, 3], [2, 4]]]
