"""The one batched forward pass, for any runtime."""

import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from regraft.data.pixels import Pixels
from regraft.events import job
from regraft.images.framing import Framing
from regraft.parallel import prefetch
from regraft.scoring.task import Floats, Rows

# From `uint8` of shape (images, height, width, channels) to one row of numbers an image.
Compute = Callable[[NDArray[np.uint8]], Floats]

_CPU_BATCH_PIXELS = 8 * 224 * 224  # activations of more than this fall out of the CPU's caches


def with_novelty(logits: Floats, novelty: Floats | float = 0.0) -> Floats:
    """A model's outputs as one array: each image's logits, and last its novelty."""
    return np.column_stack([logits, np.full(len(logits), novelty, logits.dtype)])


def logits_and_novelty(outputs: Floats) -> tuple[Floats, Floats]:
    return outputs[:, :-1], outputs[:, -1]


def batch_size(framing: Framing, accelerated: bool = False) -> int:
    size = min(max(_CPU_BATCH_PIXELS // (framing.height * framing.width), 1), 256)
    return 16 * size if accelerated else size


def forward_batches(
    compute: Compute, pixels: Pixels, rows: Rows, size: int, advance: Callable[[int], None]
) -> Iterator[tuple[slice, Floats]]:
    """Each batch's place among `rows` and its outputs.

    A short batch is filled up, since kernels round differently at different shapes, and a row's
    output must not depend on which other rows were in the cache.
    """
    places = [slice(start, start + size) for start in range(0, len(rows), size)]
    shape = size, *pixels.framing.shape
    batches = prefetch(lambda place: np.resize(pixels[rows[place]], shape), places)
    for place, batch in zip(places, batches, strict=True):
        yield place, compute(batch)[: len(rows[place])]
        advance(len(rows[place]))


def forward(compute: Compute, pixels: Pixels, rows: Rows, size: int, name: str) -> Floats:
    """The outputs for all of these rows, with progress reported as the job `name`."""
    with job(name, len(rows)) as advance:
        batches = forward_batches(compute, pixels, rows, size, advance)
        return np.concatenate([outputs for _, outputs in batches])


def milliseconds(compute: Compute, pixels: NDArray[np.uint8]) -> float:
    """The median time for one of these images alone."""
    times = []
    for image in np.resize(pixels, (11, 1, *pixels.shape[1:])):
        start = time.perf_counter()
        compute(image)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))
