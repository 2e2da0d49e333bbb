"""Time and memory of the scan and the duplicate search, as the number of small images grows.

    python benchmarks/scan_scaling.py 50000 500000

Pictures are generated 32 × 32 JPEG files, of which one in a hundred is a re-saved copy. Linux only.
"""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from regraft.data.duplicates import find_duplicates, row_sets
from regraft.data.scan import scan
from regraft.data.sources import read_source
from regraft.images.framing import Framing
from timing import print_heading, print_row, script, timed


def generate(folder, numbers):
    random = np.random.default_rng(numbers.start)
    for number in numbers:
        if number % 100 != 1:
            coarse = random.integers(256, size=(6, 6, 3), dtype=np.uint8)
            image = Image.fromarray(coarse).resize((32, 32), Image.BICUBIC)
        class_folder = folder / str(number // 100 % 100)
        class_folder.mkdir(exist_ok=True)
        image.save(class_folder / f"{number}.jpg", quality=75 if number % 100 == 1 else 90)


def forget(folder):
    """Drop the files from the system's cache, which would hold a small set and not a large one."""
    os.sync()
    for path in folder.glob("*/*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(folder):
    start = time.perf_counter()
    scanned = scan(read_source(folder), Framing(32, 32))
    middle = time.perf_counter()
    found = len(row_sets(find_duplicates(scanned).copies))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        json.dumps(
            [f"{middle - start:.1f}", f"{time.perf_counter() - middle:.1f}", f"{peak:.0f}", found]
        )
    )


def main(counts):
    print_heading("Images", "Scan, s", "Duplicate search, s", "Peak MB", "Copies found")
    with tempfile.TemporaryDirectory() as folder:
        for before, count in zip([0, *counts], counts, strict=False):
            generate(Path(folder), range(before, count))
            forget(Path(folder))
            print_row(
                f"{count:,}",
                *json.loads(timed([*script("scan_scaling.py"), "--measure", folder])[1]),
            )


if __name__ == "__main__":
    measure(sys.argv[2]) if sys.argv[1] == "--measure" else main(sorted(map(int, sys.argv[1:])))
