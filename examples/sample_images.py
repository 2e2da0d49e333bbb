"""Write some of the demo's images as files, to follow the tutorial with.

    python examples/sample_images.py

It makes `photos/`, with one folder per class, and `new/`, with images to predict on.
"""

import gzip
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

SAMPLE = files("regraft") / "samples" / "fashion-demo"
CLASSES = {"bag": 8, "coat": 4, "dress": 3, "pullover": 2, "sandal": 5}
PER_CLASS = 100


def read(split: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((SAMPLE / f"{split}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 28, 28), labels[8:]


def main() -> None:
    if Path("photos").exists() or Path("new").exists():
        raise SystemExit("This folder already has photos/ or new/. Run this in an empty one.")

    (images, labels), (new_images, new_labels) = read("train"), read("t10k")
    Path("new").mkdir()
    for name, label in CLASSES.items():
        Path("photos", name).mkdir(parents=True)
        for row in np.flatnonzero(labels == label)[:PER_CLASS]:
            Image.fromarray(images[row]).save(f"photos/{name}/{row}.png")
        Image.fromarray(new_images[new_labels == label][0]).save(f"new/{name}.png")
    Image.new("L", (28, 28), "white").save("new/blank.png")
    print(
        f"Wrote {PER_CLASS} images of each of {len(CLASSES)} classes to photos/, and a few to new/."
    )


if __name__ == "__main__":
    main()
