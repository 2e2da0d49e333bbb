"""Time and memory from a cold start to training, and from a restart to training again.

    python benchmarks/scale.py SCRATCH_FOLDER --images 1300000

It makes so many 32 × 32 JPEG files in 1,000 classes, in `all/`, and links a tenth of them into
`tenth/`. One in a hundred is a re-saved copy. Memory is that of the whole process tree.
"""

import argparse
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import joblib
import numpy as np
import psutil
from PIL import Image

from timing import REGRAFT, print_heading, print_row, started

CLASSES = 1000
TRAINING = "--recipe=cifar10", "--set=train.batch_size=128", "--set=train.log_every=5"
PROBE = "--model=resnet18.tv_in1k", "--size=32"


def generate(folder, label, count):
    random = np.random.default_rng(label)
    pattern = random.integers(100, size=(6, 6, 3))
    for number in range(count):
        if number % 100 != 1:
            coarse = (pattern + random.integers(156, size=(6, 6, 3))).astype(np.uint8)
            image = Image.fromarray(coarse).resize((32, 32), Image.BICUBIC)
        part = folder / "all" / str(label) / str(10 * number // count)
        part.mkdir(parents=True, exist_ok=True)
        image.save(part / f"{number}.jpg", quality=75 if number % 100 == 1 else 90)
    (folder / "tenth" / str(label)).symlink_to(folder / "all" / str(label) / "0")


def until(words, command, folder):
    """Seconds until it prints these words, and its peak gigabytes. It is then asked to stop."""
    start, peak, lines = time.perf_counter(), [0], []

    def watch():
        while process.poll() is None:
            with suppress(psutil.Error):
                tree = [root := psutil.Process(process.pid), *root.children(recursive=True)]
                peak[0] = max(peak[0], sum(p.memory_info().rss for p in tree))
            time.sleep(0.2)

    with started(command, folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        threading.Thread(target=watch).start()
        while words not in (line := process.stdout.readline()):
            lines.append(line)
            assert line, "".join(lines)
        seconds = time.perf_counter() - start
        process.terminate()
        process.stdout.read()
    return f"{seconds:.0f} s, {peak[0] / 1e9:.1f} GB"


def main(folder, images, probe):
    folder = folder.resolve()
    if not (folder / "tenth").exists():
        (folder / "tenth").mkdir(parents=True)
        joblib.Parallel(-1)(
            joblib.delayed(generate)(folder, label, images // CLASSES) for label in range(CLASSES)
        )

    print_heading(
        "Images",
        *(["A whole probe run"] if probe else ["First training steps", "Again after a stop"]),
    )
    for name, count in (("tenth", images // 10), ("all", images)):
        command = [*REGRAFT, "fit", folder / name, "--out=run", "--resume"]
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            if probe:
                figures = [until("Next:", [*command, *PROBE], scratch)]
            else:
                figures = [until("running loss", [*command, *TRAINING], scratch) for _ in range(2)]
        print_row(f"{count:,}", *figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=1_300_000)
    parser.add_argument("--probe", action="store_true", help="time a whole probe run instead")
    main(**vars(parser.parse_args()))
