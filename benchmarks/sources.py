"""Are images in Parquet and in tar shards scanned as fast as the same files in folders?

    python benchmarks/sources.py photos/ [--images 20000 200000]

The images are different 64-pixel crops of those under photos/. Each scan is a new process with an
empty cache: it lists the data, chooses the value range, and hashes, decodes and caches each image.
Memory is the peak of all its processes together.
"""

import argparse
import io
import os
import random
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from itertools import batched
from pathlib import Path

import psutil
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

from timing import images_in, print_heading, print_row, started

SIDE, CLASSES, SHARDS, HUB_GROUP_ROWS = 64, 10, 8, 100
SCAN = """
import sys, time
from regraft.data.exposure import levels_for
from regraft.data.scan import scan
from regraft.data.sources import read_source
from regraft.images.framing import Framing
from regraft.images.levels import Levels

began = time.perf_counter()
listing = read_source(sys.argv[1])
listed = time.perf_counter() - began
levels_for(listing, Levels())
print(len(scan(listing, Framing(32, 32)).listing), listed)
"""


def crops(photos, count):
    draw, paths = random.Random(0), images_in(photos)
    for number in range(count):
        if number % 100 == 0:
            photo = Image.open(draw.choice(paths)).convert("RGB").resize((4 * SIDE, 4 * SIDE))
        left, top = draw.randrange(3 * SIDE), draw.randrange(3 * SIDE)
        photo.crop((left, top, left + SIDE, top + SIDE)).save(
            file := io.BytesIO(), "JPEG", quality=95
        )
        yield f"{number:07}", number % CLASSES, file.getvalue()


def write_folders(folder, examples):
    for name, label, content in examples:
        (folder / str(label)).mkdir(exist_ok=True)
        (folder / str(label) / f"{name}.jpg").write_bytes(content)


def write_parquet(folder, examples, shards=SHARDS, group_rows=HUB_GROUP_ROWS):
    for shard, part in enumerate(batched(examples, -(-len(examples) // shards), strict=False)):
        images = [{"bytes": content, "path": f"{name}.jpg"} for name, _, content in part]
        table = pa.table({"image": images, "label": [label for _, label, _ in part]})
        parquet.write_table(table, folder / f"train-{shard}.parquet", row_group_size=group_rows)


def write_tars(folder, examples):
    for shard, part in enumerate(batched(examples, -(-len(examples) // SHARDS), strict=False)):
        with tarfile.open(folder / f"train-{shard}.tar", "w") as tar:
            for name, label, content in part:
                for ending, data in ("cls", b"%d" % label), ("jpg", content):
                    entry = tarfile.TarInfo(f"{name}.{ending}")
                    entry.size = len(data)
                    tar.addfile(entry, io.BytesIO(data))


LAYOUTS = {
    "Folders": write_folders,
    "Parquet, as on the Hub": write_parquet,
    "Parquet, one row group": lambda folder, examples: write_parquet(folder, examples, 1, None),
    "Tar shards": write_tars,
}


def scanned(data, count):
    """Seconds in all and for the listing, gigabytes of memory, and bytes of unpacked copies."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        began, peak = time.perf_counter(), 0
        with started([sys.executable, "-c", SCAN, data], scratch, stdout=output) as process:
            main = psutil.Process(process.pid)
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, sum(p.memory_info().rss for p in (main, *main.children())))
                time.sleep(0.1)
        seconds = time.perf_counter() - began
        output.seek(0)
        found, listing = output.read().split()
        assert int(found) == count
        copies = sum(path.stat().st_size for path in Path(scratch).glob("cache/datasets/**/*"))
    return seconds, float(listing), peak / 1e9, copies


def main(photos, images):
    print_heading("Images", "Layout", "Seconds", "Ratio", "Listing", "Memory, GB", "Bytes copied")
    for count in images:
        examples, times = list(crops(photos, count)), []
        for layout, write in LAYOUTS.items():
            with tempfile.TemporaryDirectory() as data:
                write(Path(data), examples)
                os.sync()
                seconds, listing, memory, copies = scanned(data, count)
            times.append(seconds)
            figures = f"{seconds:.1f}", f"{seconds / times[0]:.2f}", f"{listing:.1f}"
            print_row(f"{count:,}", layout, *figures, f"{memory:.2f}", copies)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[20_000, 200_000])
    main(**vars(parser.parse_args()))
