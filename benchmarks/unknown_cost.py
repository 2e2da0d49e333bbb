"""What does the check for unknown images add to a model's size and to its prediction time?

    python benchmarks/unknown_cost.py RUNS DATA...

Each default run (see `unknown.py`) is timed beside the same model without the check, in turns,
on framed images, and then through `predict` on one file, which includes decoding.
"""

import sys
import time
from pathlib import Path

import numpy as np

from regraft.exporting.onnx import whole_graph
from regraft.inference.batches import batch_size
from regraft.inference.onnx_runtime import onnx_predictor
from regraft.runs.run_folder import read_samples
from regraft.runtime.devices import choose_device
from regraft.runtime.torch_predictor import torch_predictor
from timing import print_heading, print_row
from unknown import default_run, sample

SECONDS, FEWEST_TURNS = 6, 15


def slowdown(calls, images):
    """The median, over turns, of the first's time over the second's. They take turns to start."""
    ratios, end = [], time.perf_counter() + SECONDS
    while time.perf_counter() < end or len(ratios) < FEWEST_TURNS:
        seconds = [0, 0]
        for index in (0, 1) if len(ratios) % 2 else (1, 0):
            start = time.perf_counter()
            calls[index](images)
            seconds[index] = time.perf_counter() - start
        ratios.append(seconds[0] / seconds[1])
    return f"{np.median(ratios) - 1:+.1%}"


def main(runs, sets):
    print_heading(
        "Model of", "ONNX file", "torch, a batch", "ONNX, a batch", "ONNX, one image", "One file"
    )
    for data in sets:
        run = default_run(data, runs)
        models, framing = (run.model, run.model.without_novelty()), run.model.spec.framing
        files = [whole_graph(model).SerializeToString() for model in models]
        on_onnx = [onnx_predictor(file) for file in files]
        on_torch = [torch_predictor(model, choose_device("cpu", "fp32")) for model in models]
        batch = np.resize(read_samples(run.folder), (batch_size(framing), *framing.shape))
        print_row(
            data.name,
            f"{len(files[0]) / len(files[1]) - 1:+.1%}",
            slowdown([one.compute for one in on_torch], batch),
            slowdown([one.compute for one in on_onnx], batch),
            slowdown([one.compute for one in on_onnx], batch[:1]),
            slowdown([one.predict for one in on_onnx], sample(data, 1)),
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(word).resolve() for word in sys.argv[2:]])
