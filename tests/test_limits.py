"""Input past a stated limit is refused, in a process with little memory and time."""

import gzip
import json
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import safetensors.torch
from hypothesis import given
from hypothesis import strategies as st

import regraft
from pictures import picture
from regraft.data.sources import read_source
from regraft.errors import InputError
from regraft.inference.spec import read_spec
from regraft.networks.modelfile import read_metadata
from regraft.recipe.overrides import parse_setting
from regraft.search.space import read_space

CAPPED = """
import os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_DATA, (700_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

from regraft.data.items import File
from regraft.data.sources import read_source
from regraft.images.decoding import decode
path = sys.argv[1]
decode(File(path).read()) if path.endswith(".png") else read_source(path)
"""


def png(width, height):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    Path("a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(99)))
    )
    return "a.png"


def sparse(name):
    with open(name, "wb") as file:
        file.truncate(1_000_000_001)
    return name


def zip_bomb():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("cat/1.png", b"")
        archive.filelist[0].file_size = 2_000_000_000
    return "a.zip"


def far_cell():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "image", "x"
    book.save("a.xlsx")
    return "a.xlsx"


def long_parquet():
    pd.DataFrame({"image": np.zeros(20_000_001, bool)}).to_parquet("a.parquet")
    return "a.parquet"


def many_labels():
    picture("red", 0).save("0.png")
    Path("a.csv").write_text("image,label\n0.png," + "|".join(map(str, range(10_001))))
    return "a.csv"


def many_idx_images():
    for kind, header in (("images-idx3", (2051, 10**9, 1, 1)), ("labels-idx1", (2049, 10**9))):
        Path(f"train-{kind}-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(f">{len(header)}I", *header))
        )
    return "."


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: png(20_000, 20_000), "exceeds limit"),
        (lambda: png(64_000_000, 1), "a side is over"),
        (lambda: sparse("a.png"), "over 1 GB"),
        (lambda: sparse("a.csv"), "limit for a label table"),
        (long_parquet, "limit for a label table"),
        (far_cell, "far from the others"),
        (zip_bomb, "expands to over"),
        (many_labels, "10,000 classes"),
        (many_idx_images, "the limits are"),
    ],
)
def test_past_a_limit(make, message):
    result = subprocess.run([sys.executable, "-c", CAPPED, make()], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].startswith("regraft.errors.")
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "change",
    [{"head": {"hidden": [10**5, 10**4]}}, {"options": {"depth": 10**6}, "name": "test_vit"}],
)
def test_a_model_file_cannot_ask_for_more_weights_than_it_holds(finished_run, change):
    path = finished_run.folder / "model.safetensors"
    spec = json.loads(read_metadata(path)["regraft"])
    del spec["crc32"]
    spec["architecture"] |= {"taps": [], **change}
    safetensors.torch.save_file(
        safetensors.torch.load_file(path), "a.safetensors", {"regraft": json.dumps(spec)}
    )
    with pytest.raises(InputError, match="damaged"):
        regraft.load("a.safetensors")


documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(["uniform", "choice", "integer", "a", "kind", "height"]),
            inner,
            max_size=2,
        )
    ),
    max_leaves=6,
)


def or_refused(read, *arguments):
    try:
        return read(*arguments)
    except InputError:
        return None


@given(st.data())
def test_any_model_description_is_sound_or_refused(finished_run, data):
    spec = json.loads(read_metadata(finished_run.folder / "model.safetensors")["regraft"])
    table = data.draw(st.sampled_from([spec, spec["framing"], spec["task"], spec["architecture"]]))
    table[data.draw(st.sampled_from(sorted(table)))] = data.draw(documents)

    if read := or_refused(read_spec, {"regraft": json.dumps(spec)}, "a file"):
        assert read.framing(picture("red", 0)).shape[2] == len(read.mean)
        assert len(read.task.decide(np.full((1, len(read.classes)), 0.3))) == 1


@given(st.booleans(), st.binary(max_size=40), st.integers(0, 2))
def test_any_cifar_batch_is_read_exactly_or_refused(tmp_path_factory, pickled, start, records):
    folder, content = tmp_path_factory.mktemp("cifar"), start.ljust(3073 * records, b"\1")
    for name in (*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"):
        (folder / (name if pickled else f"{name}.bin")).write_bytes(content)

    if listing := or_refused(read_source, folder):
        assert (pickled, listing.labels.tolist()) == (False, list(content[::3073]) * 6)


@given(st.text("a.=[]{}\"', 1e-\n", max_size=14))
def test_any_text_for_set_is_a_setting_or_refused(text):
    if setting := or_refused(parse_setting, text):
        assert setting[0] == text.partition("=")[0].strip()


@given(documents)
def test_any_search_space_is_sound_or_refused(document):
    space = or_refused(read_space, {"train.lr": document}) or {}
    assert all(
        key.startswith("train.lr") and dimension.extremes for key, dimension in space.items()
    )
