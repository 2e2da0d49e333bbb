"""Predictor: images in, named probabilities out."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regraft.data.sources.tree import image_files
from regraft.errors import InputError, UnreadableImage
from regraft.images.decoding import Picture
from regraft.inference.batches import Compute, batch_size, logits_and_novelty
from regraft.inference.spec import ModelSpec
from regraft.parallel import prefetch, thread_map
from regraft.scoring.task import UNKNOWN_ABOVE, UNSURE, Floats, Labels, Rows

# From framed pixels and a class for each to heat maps of shape (images, height, width).
Explain = Callable[[NDArray[np.uint8], Rows], Floats]


@dataclass(frozen=True)
class Prediction:
    """The prediction for one image. If the image cannot be read, `error` says why.

    A single-label model gives `label`, which is None if it is unsure, and `confidence` is that
    label's probability. A rare class may win without being the likeliest. A multi-label model
    gives `labels`, and `confidence` is that of its least certain yes or no. `probabilities` has
    the likeliest class first, and `likeliest` is its name.

    An image whose `novelty` is over 1 is unlike the training images. It is `unknown`, and has
    no label. `novelty` is None for a model that makes no such check.
    """

    path: str | None
    label: str | None = None
    labels: tuple[str, ...] | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    likeliest: str | None = None
    unknown: bool = False
    novelty: float | None = None

    def as_json(self) -> dict[str, Any]:
        """As `predict --json` prints it."""
        if self.error is not None:
            return {"path": self.path, "error": self.error}
        answer = {"label": self.label} if self.labels is None else {"labels": list(self.labels)}
        figures = {"confidence": self.confidence, "probabilities": self.probabilities}
        check = {"likeliest": self.likeliest, "unknown": self.unknown, "novelty": self.novelty}
        return {"path": self.path, **answer, **check, **figures}


class Predictor:
    """A model that is ready to predict. `regraft.load` makes one."""

    def __init__(self, spec: ModelSpec, compute: Compute, explain: Explain | None = None) -> None:
        self.spec, self.compute, self.explain = spec, compute, explain

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the model's outputs."""
        return self.spec.classes

    def predict(
        self, pictures: Picture | Iterable[Picture], *, top: int | None = None
    ) -> list[Prediction]:
        """One Prediction for each image, in order.

        An image is a path, the bytes of a file, a Pillow image, or an RGB or grey array of shape
        (height, width[, channels]). A folder stands for the images under it. `top` keeps only so
        many of the probabilities.

        >>> regraft.load("runs/photos-1").predict(["a.jpg", "b.jpg"])[0].label  # doctest: +SKIP
        'cat'
        """
        return list(self.stream(pictures, top=top))

    def stream(
        self, pictures: Picture | Iterable[Picture], *, top: int | None = None
    ) -> Iterator[Prediction]:
        """As `predict`, but lazily, in constant memory."""
        if top is not None and top < 1:
            raise InputError("top must be at least 1.")
        remaining, size = expand(pictures), batch_size(self.spec.framing)
        chunks = iter(lambda: list(islice(remaining, size)), [])
        for chunk in prefetch(lambda chunk: list(thread_map(self._frame, chunk)), chunks):
            readable = [pixels for _, pixels in chunk if not isinstance(pixels, str)]
            answers = self.answers(self.compute(np.stack(readable))) if readable else iter(())
            for path, pixels in chunk:
                if isinstance(pixels, str):
                    yield Prediction(path, error=pixels)
                else:
                    yield describe(self.spec, path, *next(answers), top=top)

    def answers(self, outputs: Floats) -> Iterator[tuple[Floats, Labels, float]]:
        """Each image's probabilities, decision and novelty, from the outputs of `compute`."""
        logits, novelty = logits_and_novelty(outputs)
        probabilities = self.spec.task.probabilities(logits)
        decisions = self.spec.task.decide(probabilities)
        return zip(probabilities, decisions, novelty.tolist(), strict=True)

    def _frame(self, picture: Picture) -> tuple[str | None, NDArray[np.uint8] | str]:
        path = os.fspath(picture) if isinstance(picture, str | os.PathLike) else None
        try:
            return path, self.spec.framing(picture)
        except UnreadableImage as error:
            return path, str(error)


def describe(
    spec: ModelSpec,
    path: str | None,
    probabilities: Floats,
    decision: Labels,
    novelty: float,
    top: int | None = None,
) -> Prediction:
    """Put names to one image's probabilities, decision and novelty."""
    order = np.argsort(-probabilities, kind="stable")
    named = {spec.classes[index]: float(probabilities[index]) for index in order[:top]}
    unknown = novelty > UNKNOWN_ABOVE
    prediction = partial(
        Prediction,
        path,
        probabilities=named,
        likeliest=spec.classes[order[0]],
        unknown=unknown,
        novelty=novelty if spec.novelty else None,
    )
    if spec.task.multi_label:
        labels = tuple(spec.classes[index] for index in order if decision[index] and not unknown)
        least_certain = float(np.where(decision, probabilities, 1 - probabilities).min())
        return prediction(labels=labels, confidence=least_certain)

    if unknown or decision == UNSURE:
        return prediction(confidence=float(probabilities.max()))
    return prediction(label=spec.classes[int(decision)], confidence=float(probabilities[decision]))


def expand(pictures: Any) -> Iterator[Picture]:
    """One image or several, with each folder replaced by the images under it."""
    for picture in [pictures] if _is_one_picture(pictures) else pictures:
        if isinstance(picture, str | os.PathLike) and os.path.isdir(picture):
            yield from image_files(picture)
        elif isinstance(picture, str) and not os.path.exists(picture):  # no shell has expanded it
            yield from sorted(glob.glob(picture)) or [picture]
        else:
            yield picture


def _is_one_picture(value: Any) -> bool:
    if isinstance(value, str | bytes | os.PathLike | Image.Image):
        return True
    shape = list(getattr(value, "shape", ()))
    return len(shape) == 2 or (len(shape) == 3 and (shape[2] in (1, 3, 4) or shape[0] in (1, 3)))
