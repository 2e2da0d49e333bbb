"""Which images does a default model call unknown, and do its exports agree?

    python benchmarks/unknown.py RUNS DATA...

Each set's default run is RUNS/NAME, and is made if it is not there. Its exports go into it.
The other sets each give a sample of their held-out images.
"""

import random
import sys
from pathlib import Path

import numpy as np

import regraft
from timing import held_out_folder, images_in, print_heading, print_row

OF_EACH_SET, OWN_COMPARED = 60, 200


def sample(data, count):
    paths = images_in(held_out_folder(data))
    return random.Random(0).sample(paths, min(count, len(paths)))


def frames():
    """Black and white, also with a sensor's noise; and noise in colour and in grey."""
    draw = np.random.default_rng(0)
    flat = [draw.normal(level, noise, (480, 640, 3)) for level in (0, 255) for noise in (0, 3)]
    shapes = [(side, side, *colour) for side in (64, 224, 640) for colour in ((3,), ())]
    noise = [draw.integers(0, 256, shape) for shape in shapes]
    return [frame.clip(0, 255).astype(np.uint8) for frame in flat + noise]


def default_run(data, runs):
    if not (folder := runs / data.name).exists():
        regraft.fit(data, out=folder, progress=False)
    return regraft.Run(folder)


def exported(run, name, **options):
    if not (path := run.folder / name).exists():
        regraft.export(run, out=path, progress=False, **options)
    return path


def unknown(model, pictures):
    return np.array([prediction.unknown for prediction in regraft.load(model).predict(pictures)])


def main(runs, sets):
    print_heading(
        "Model of", "Its own", "Other sets", "Least caught", "Frames", "ONNX agrees", "int8 agrees"
    )
    for data in sets:
        run, others = default_run(data, runs), [other for other in sets if other != data]
        parts = [*(sample(o, OF_EACH_SET) for o in others), frames(), sample(data, OWN_COMPARED)]
        pictures = [picture for part in parts for picture in part]
        found = unknown(run, pictures)
        *foreign, blank, _ = np.split(found, np.cumsum([len(part) for part in parts])[:-1])
        caught = {other.name: part.mean() for other, part in zip(others, foreign, strict=True)}
        least = min(caught, key=caught.get)
        files = exported(run, "model.onnx"), exported(run, "model-int8.onnx", int8=True)
        print_row(
            data.name,
            f"{run.metrics.unknown_rate:.2%}",
            f"{np.mean(list(caught.values())):.1%}",
            f"{caught[least]:.0%}" + f" ({least})" * bool(caught[least] < 1),
            f"{blank.sum()} of {len(blank)}",
            *(f"{(unknown(file, pictures) == found).mean():.1%}" for file in files),
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(word).resolve() for word in sys.argv[2:]])
