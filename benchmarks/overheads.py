"""What a run costs beyond its arithmetic: cold, warm, beside another, and on very many files.

    python benchmarks/overheads.py DATA

DATA has train/ and one other split. Regraft is given only train/, for DINOv2-S at 168 pixels.
timm's time is its forward pass alone, without imports or decoding, at the best of three batch
sizes. It is taken before and after Regraft's, as a shared machine's speed drifts.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from regraft.runtime.allocator import keep_freed_memory
from timing import REGRAFT, held_out_folder, images_in, measured, print_heading, print_row, timed

MODEL, SIDE = "vit_small_patch14_dinov2.lvd142m", 168
SMALL = ["--model", "resnet18.tv_in1k", "--size", 64]


def timms_seconds(images):
    # Only now: a child process's peak memory counts from that of its parent.
    import timm
    import torch

    from precision import HAS_BF16

    model = timm.create_model(MODEL, pretrained=True, img_size=SIDE).eval()

    def seconds(count, size):
        batch, start = torch.randn(size, 3, SIDE, SIDE), time.perf_counter()
        with torch.inference_mode(), torch.autocast("cpu", enabled=HAS_BF16):
            for first in range(0, count, size):
                model(batch[: count - first])
        return time.perf_counter() - start

    return seconds(images, min((8, 16, 32), key=lambda size: seconds(32, size)))


def cold_and_warm(data, scratch):
    train, other = data / "train", held_out_folder(data)
    fit = [*REGRAFT, "fit", train, "--model", MODEL, "--size", SIDE, "--device", "cpu", "--out"]
    count = len(images_in(train))
    bare = timms_seconds(count // 2)
    cold, _ = timed([*fit, "cold"], scratch)
    bare += timms_seconds(count - count // 2)
    print_row(f"timm's pass over {count:,} images", f"{bare:.1f} s")
    print_row("Cold fit", f"{cold:.1f} s, {cold / bare:.2f} of that")
    print_row("Warm fit", f"{timed([*fit, 'warm'], scratch)[0]:.1f} s")

    timed([*fit, "exact", "--set", "int8_features=false"], scratch)
    for run in ("cold", "exact"):
        _, metrics = timed([*REGRAFT, "evaluate", run, other, "--json"], scratch)
        print_row(f"The {run} model on {other.name}/", f"{json.loads(metrics)['accuracy']:.2%}")


def one_image(data, scratch):
    def seconds(model):
        command = [*REGRAFT, "predict", model, images_in(data / "train")[0]]
        return f"{statistics.median(timed(command, scratch)[0] for _ in range(5)):.2f} s"

    print_row("One image, run folder", seconds("cold"))
    timed([*REGRAFT, "export", "cold"], scratch)
    print_row("One image, run folder with its ONNX file", seconds("cold"))
    print_row("One image, the ONNX file", seconds("cold/model.onnx"))


def two_at_once(data):
    for title, options in {"Two probes": [], "Two fine-tunings": ["--epochs", 1]}.items():
        command = [*REGRAFT, "fit", data / "train", *SMALL, *options]
        alone, _ = timed(command)
        with ThreadPoolExecutor() as pool:
            both, _ = max(pool.map(timed, [command] * 2))
        print_row(f"{title} at once", f"{both:.1f} s, {both / alone:.2f} times one")


def many_files(data, scratch, most):
    timed([*REGRAFT, "fit", data / "train", *SMALL[:-1], 32, "--out", "small"], scratch)
    timed([*REGRAFT, "export", "small", "--out", "small.onnx"], scratch)
    originals = shutil.copytree(data / "train", f"{scratch}/originals")
    for count in (most // 100, most // 10, most):
        (folder := Path(scratch, str(count))).mkdir()
        for number, path in enumerate(islice(cycle(images_in(Path(originals))), count)):
            os.link(path, folder / f"{number}{path.suffix}")
        for model in ("small", "small.onnx"):
            command = [*REGRAFT, "predict", model, folder, "--csv", f"{count}.csv"]
            seconds, _, gigabytes = measured(command, scratch)
            print_row(f"{count:,} files, {model}", f"{seconds:.1f} s, {1000 * gigabytes:.0f} MB")


def main(data, files):
    data = data.resolve()
    keep_freed_memory()  # which makes timm faster too
    print_heading("Measure", "Result")
    with tempfile.TemporaryDirectory() as scratch:
        many_files(data, scratch, files)
        cold_and_warm(data, scratch)
        one_image(data, scratch)
    two_at_once(data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--files", type=int, default=100_000, help="the most to predict on")
    main(**vars(parser.parse_args()))
