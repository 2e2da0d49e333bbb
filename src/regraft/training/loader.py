"""Loader: the images of each training step, a pure function of the seed and the step's number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from regraft.data.listing import Split
from regraft.data.pixels import Pixels
from regraft.parallel import prefetch
from regraft.recipe.schema import Train
from regraft.runtime.group import ProcessGroup
from regraft.scoring.task import Rows
from regraft.training.augment import Draws, augment, draws_for
from regraft.training.context import Context
from regraft.training.teaching import Lessons

_UPLOAD_ROWS = 1024


@dataclass(frozen=True)
class Batch:
    """This process's share of a step's images, on its device."""

    images: Tensor
    labels: Tensor
    taught: Tensor  # a teacher's logits; without one it has no columns
    draws: Draws
    blend: float  # how much of each image is its own, under mixup
    seed: int  # for dropout
    global_size: int  # images in the whole step
    counts: bool  # False for stand-ins, where a short batch left this process none

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, part: slice) -> Batch:
        columns = "images", "labels", "taught", "draws"
        return replace(self, **{name: getattr(self, name)[part] for name in columns})


class Loader:
    """Having no state, it resumes from the step's number alone, on any number of devices."""

    def __init__(
        self, stage: Train, index: int, context: Context, lessons: Lessons | None = None
    ) -> None:
        """With `lessons`, any unlabelled images come after the rows of `train`."""
        self._context, self._seed = context, (context.plan.seed, index)
        self._rows = context.catalog.rows(Split.TRAIN)
        self._labels = lessons.labels if lessons else context.catalog.labels[self._rows]
        self._taught = lessons.logits if lessons else np.empty((len(self._rows), 0), np.float32)
        self._places = batches(len(self._labels), stage.batch_size * stage.accumulate)

        framing, group = context.plan.training_framing, context.device.group
        same = framing == context.pixels.framing
        self._pixels = context.pixels if same else Pixels(context.catalog, framing)
        cache_pixels(self._pixels, self._rows, group)
        if lessons and context.unlabelled:
            self._unlabelled = Pixels(context.unlabelled, framing)
            cache_pixels(self._unlabelled, context.unlabelled.rows(Split.TRAIN), group)
        fits = context.device.has_room_for(len(self._labels) * int(np.prod(framing.shape)))
        self._resident = self._upload_all() if fits else None

    def __len__(self) -> int:
        """Steps in an epoch."""
        return len(self._places)

    def epoch(self, number: int, start: int = 0) -> Iterator[Batch]:
        """The batches of an epoch, from its step `start` on."""
        order = np.random.default_rng([*self._seed, number]).permutation(len(self._labels))
        device, mixup = self._context.device, self._context.plan.augment.mixup
        steps = [order[place] for place in self._places[start:]]
        images = self._images(chosen[_own_pairs(len(chosen), device.group)[0]] for chosen in steps)

        for step, (chosen, own_images) in enumerate(zip(steps, images, strict=True), start + 1):
            random = np.random.default_rng([*self._seed, number, step])
            part, counts = _own_pairs(len(chosen), device.group)
            yield Batch(
                images=own_images,
                labels=device.upload(self._labels[chosen[part]]),
                taught=device.upload(self._taught[chosen[part]]),
                draws=draws_for(len(chosen), random)[part],
                blend=0.5 + abs(random.beta(mixup, mixup) - 0.5) if mixup else 1.0,
                seed=int(random.integers(2**32)) + device.group.rank,
                global_size=len(chosen),
                counts=counts,
            )

    def first(self, steps: int) -> Iterator[Batch]:
        """So many batches, of as many epochs as it takes."""
        return islice(chain.from_iterable(map(self.epoch, range(steps))), steps)

    def _images(self, steps: Iterator[Rows]) -> Iterator[Tensor]:
        """Pixels are read ahead in another thread, which must leave the device alone."""
        device, resident = self._context.device, self._resident
        if resident is not None:
            return (resident[device.upload(chosen)].permute(0, 3, 1, 2) for chosen in steps)
        return map(device.images, prefetch(self._read, steps))

    def _read(self, chosen: Rows) -> NDArray[np.uint8]:
        is_labelled = chosen < len(self._rows)
        if is_labelled.all():
            return self._pixels[self._rows[chosen]]
        pixels = np.empty((len(chosen), *self._pixels.framing.shape), np.uint8)
        pixels[is_labelled] = self._pixels[self._rows[chosen[is_labelled]]]
        pixels[~is_labelled] = self._unlabelled[chosen[~is_labelled] - len(self._rows)]
        return pixels

    def _upload_all(self) -> Tensor:
        device, shape = self._context.device, (len(self._labels), *self._pixels.framing.shape)
        resident = torch.empty(shape, dtype=torch.uint8, device=device.where)
        for part in batches(len(self._labels), _UPLOAD_ROWS):
            resident[part] = device.upload(self._read(np.arange(part.start, part.stop)))
        return resident


def cache_pixels(pixels: Pixels, rows: Rows, group: ProcessGroup) -> None:
    """Ahead of several passes. The processes of each machine divide the decoding."""
    if group.any(pixels.cache(rows[group.local_rank :: group.local_size])):
        pixels.refresh()


def augmented_batch(context: Context, size: int = 32) -> tuple[Rows, NDArray[np.uint8]]:
    """To show to the user: random training rows, and their pixels after augmentation."""
    plan, catalog, random = context.plan, context.catalog, np.random.default_rng(context.plan.seed)
    rows = np.resize(random.permutation(catalog.rows(Split.TRAIN)), size)
    pixels = torch.from_numpy(Pixels(catalog, plan.training_framing)[rows]).permute(0, 3, 1, 2)
    images = augment(pixels, plan.augment, plan.framing, draws_for(size, random))
    return rows, images.permute(0, 2, 3, 1).float().round().byte().numpy()


def batches(count: int, size: int) -> list[slice]:
    """Consecutive slices. A lone last image joins the one before: batch norm needs two."""
    starts = list(range(0, count, size))
    if size > 1 and len(starts) > 1 and count - starts[-1] == 1:
        starts.pop()
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], count], strict=True)]


def _own_pairs(count: int, group: ProcessGroup) -> tuple[slice, bool]:
    """Processes share a batch in pairs, for batch norm and mixup. The last takes an odd one.

    Also says whether they count: a process that is left with none takes two stand-ins.
    """
    pairs, is_last = group.share_of(count // 2), group.rank == group.size - 1
    start, stop = 2 * pairs.start, count if is_last else 2 * pairs.stop
    return (slice(start, stop), True) if stop > start else (slice(2), False)
