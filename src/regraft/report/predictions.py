"""Predictions as images, for `predict --plot`."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from regraft.errors import InputError
from regraft.flags import option
from regraft.images.decoding import Picture, decode
from regraft.inference.predictor import Prediction, Predictor
from regraft.report.pictures import Tile, as_image, with_heat

MOST_PICTURES = 48
_CREATOR = "regraft predict --plot"
_FORMATS = (".png", ".pdf", ".svg")


def check_plot_path(path: Path) -> None:
    """`--plot *.png` takes the first photo as its file, so only our own plots are overwritten."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(
            f"{option('plot')} takes the name of a plot to write ({', '.join(_FORMATS)}), "
            f'not "{path}".'
        )
    if path.exists() and _CREATOR.encode() not in path.read_bytes():
        raise InputError(f"{option('plot')} would overwrite {path}. Give a new file name.")


def plot_predictions(
    path: Path, predictor: Predictor, answers: Sequence[tuple[Picture, Prediction]], explain: bool
) -> None:
    from regraft.report.figures import tiles_figure

    tiles = []
    for picture, prediction in answers:
        likeliest = list(prediction.probabilities.items())[: max(3, len(prediction.labels or ()))]
        lines = [f"{probability:.1%} {name}" for name, probability in likeliest]
        if prediction.unknown:
            lines = ["unknown", f"(likeliest: {prediction.likeliest})"]
        elif prediction.labels is None and prediction.label != likeliest[0][0]:
            lines.insert(0, f"predicted: {prediction.label or 'unsure'}")
        name = os.path.basename(prediction.path or "")

        if explain and predictor.explain:
            pixels, answer = predictor.spec.framing(picture), prediction.label or likeliest[0][0]
            (heat,) = predictor.explain(
                np.array([pixels]), np.array([predictor.classes.index(answer)])
            )
            tiles += [
                Tile(as_image(pixels), lines),
                Tile(with_heat(as_image(pixels), heat), [f"evidence for {answer}", name]),
            ]
        else:
            levels = predictor.spec.framing.levels
            image = decode(picture, lambda size: 256 / max(size), levels).convert("RGB")
            image.thumbnail((256, 256))
            tiles.append(Tile(image, [*lines, name]))
    tiles_figure(tiles, columns=6).save(path, _CREATOR)
