"""Opening a model to predict with."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.errors import InputError, did_you_mean
from regraft.inference.predictor import Predictor
from regraft.inference.runtime import onnx_predictor
from regraft.recipe.schema import Precision
from regraft.storage import PathLike
from regraft.workflows.outputs import CATALOG, MODEL

if TYPE_CHECKING:
    from torch import nn

    from regraft.networks.classifier import Classifier


def load(
    model: PathLike,
    *,
    device: str | None = None,
    precision: Precision | None = "fp32",
    module: "nn.Module | None" = None,
) -> Predictor:
    """Open a run folder, a model file, an exported ONNX file, or an ImageNet model by its name.

    `module` is needed only for a run that was trained from your own `nn.Module`.

    >>> regraft.load("runs/photos-1").predict(["a.jpg", pil_image, rgb_array])  # doctest: +SKIP
    """
    if (path := model_file(model)) and path.suffix.lower() == ".onnx":
        if device not in (None, "auto", "cpu") or precision not in (None, "fp32"):
            raise InputError(
                "An ONNX file runs on the CPU, as it was written. Use the run folder for another "
                "device or precision."
            )
        return onnx_predictor(path)

    classifier = load_module(model, module)

    from regraft.training.devices import choose_device
    from regraft.training.freezing import frozen_copy
    from regraft.training.preview import explain

    chosen, taps = choose_device(device, precision), classifier.spec.architecture.taps
    backbone = frozen_copy(chosen.place(classifier).backbone, chosen)
    compute = chosen.computing(
        lambda pixels: classifier.head(classifier.features(pixels, taps, backbone))
    )
    return Predictor(classifier.spec, compute, partial(explain, classifier, chosen))


def load_module(model: PathLike, module: "nn.Module | None" = None) -> "Classifier":
    if path := model_file(model):
        from regraft.networks.modelfile import load_classifier

        return load_classifier(path, module)

    from regraft.networks.imagenet import imagenet_classifier

    return imagenet_classifier(os.fspath(model))


def model_file(model: PathLike) -> Path | None:
    """The file that MODEL stands for, or None if it can only be the name of a published model."""
    path = Path(model).expanduser()
    if path.is_file():
        return path
    if (path / "config.json").is_file():  # a folder that timm saved
        return None
    if (path / MODEL).is_file():
        return path / MODEL
    if (path / CATALOG).is_file():
        raise InputError(
            f"{path} has not finished training. Continue it with fit --out {path} --resume."
        )
    if path.is_dir():
        raise InputError(f"{path} is not a run folder: it has no {MODEL}.")

    if len(path.parts) > 1 or path.suffix in (".safetensors", ".onnx", ".pt", ".pth"):
        hint = did_you_mean(str(path), map(str, path.parent.glob("*")))
        raise InputError(f'There is no run folder or model file "{path}"{hint}.')
    return None
