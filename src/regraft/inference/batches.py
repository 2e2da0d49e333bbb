"""The one batched forward pass, for any runtime."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from regraft.data.pixels import Pixels
from regraft.events import job
from regraft.images.framing import Framing
from regraft.scoring.task import Floats, Rows
from regraft.team import team

In = TypeVar("In")
Out = TypeVar("Out")

# From `uint8` of shape (images, height, width, channels) to one row of numbers an image.
Compute = Callable[[NDArray[np.uint8]], Floats]

_CPU_BATCH_PIXELS = 8 * 224 * 224  # activations of more than this fall out of the CPU's caches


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
    batches = one_ahead(lambda place: pixels[np.resize(rows[place], size)], places)
    for place, batch in zip(places, batches, strict=True):
        yield place, compute(batch)[: len(rows[place])]
        advance(len(rows[place]))


def forward(compute: Compute, pixels: Pixels, rows: Rows, size: int, name: str) -> Floats:
    """The outputs for all of these rows. Each member of a team computes its share."""
    own = rows[team().share_of(len(rows))]
    with job(name, len(own)) as advance:
        mine = [outputs for _, outputs in forward_batches(compute, pixels, own, size, advance)]
    shares = team().gathered(mine)
    return np.concatenate([outputs for share in shares for outputs in share])


def milliseconds(compute: Compute, pixels: NDArray[np.uint8]) -> float:
    """The median time for one of these images alone."""
    times = []
    for image in np.resize(pixels, (11, 1, *pixels.shape[1:])):
        start = time.perf_counter()
        compute(image)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def one_ahead(load: Callable[[In], Out], inputs: Iterable[In]) -> Iterator[Out]:
    """Map `load` over the inputs, preparing the next result while the caller uses this one."""
    with ThreadPoolExecutor(1) as loader:
        waiting = None
        for one in inputs:
            ready, waiting = waiting, loader.submit(load, one)
            if ready:
                yield ready.result()
        if waiting:
            yield waiting.result()
