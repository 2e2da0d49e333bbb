"""How the time and memory of finding related images grow with their number.

    python benchmarks/related.py photos/ --images 20000 200000

Each thing is a random part of one of the photos, seen five times, and named as a video's frames.
Reading and describing the images is part of the scan, and is timed apart.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
from PIL import Image

from regraft.data.related.finding import Clues, infer_groups
from regraft.data.sketches import sketch
from regraft.images.appearance import appearance
from timing import print_heading, print_row

SHOTS, CLASSES = 5, 10


def clues_for(photos, count):
    random, appearances, sketches, seconds = np.random.default_rng(0), [], [], 0
    for thing in range(count // SHOTS):
        photo, corner = photos[thing % len(photos)], random.integers(0, 140, 2)
        for left, top in (corner + random.integers(0, 6, (SHOTS, 2))).tolist():
            image, began = photo.crop((left, top, left + 48, top + 48)), time.perf_counter()
            appearances.append(appearance(image))
            seconds += time.perf_counter() - began
            sketches.append(sketch(image))

    classes = np.arange(count) // SHOTS % CLASSES
    paths = [f"{label}/frame_{row:07}.jpg" for row, label in enumerate(classes)]
    looks = np.stack(appearances), np.stack(sketches), np.full(count, np.nan)
    return Clues(paths, classes, np.zeros(count, np.int8), *looks), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[20_000, 200_000])
    options = parser.parse_args()
    paths = sorted(options.photos.rglob("*.jpg"))
    photos = [Image.open(path).convert("RGB").resize((194, 194)) for path in paths]

    print_heading("Images", "Describing, s", "Relating, s", "Peak MB", "Things kept whole")
    for count in options.images:
        clues, describing = clues_for(photos, count)
        began = time.perf_counter()
        groups = infer_groups(clues, np.arange(count)).groups.reshape(-1, SHOTS)
        seconds = time.perf_counter() - began

        tracemalloc.start()  # in a run of its own, as tracing is slow
        infer_groups(clues, np.arange(count))
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        whole = (groups == groups[:, :1]).all(axis=1).mean()
        print_row(
            f"{count:,}", f"{describing:.1f}", f"{seconds:.1f}", f"{peak:.0f}", f"{whole:.1%}"
        )


if __name__ == "__main__":
    main()
