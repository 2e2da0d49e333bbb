"""Opening a model: a run folder, a model file, an ONNX file or a published ImageNet model."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from regraft.errors import InputError
from regraft.inference.onnx_runtime import onnx_predictor
from regraft.inference.predictor import Predictor
from regraft.recipe.schema import Precision
from regraft.recipe.targets import TARGETS
from regraft.runs.run_folder import model_file
from regraft.storage import PathLike, file_digest

if TYPE_CHECKING:
    from torch import nn

    from regraft.networks.classifier import Classifier

_WORTH_A_GPU = 200  # images; a CPU does fewer in the time that torch and a GPU take to start


def open_predictor(
    model: PathLike,
    device: str | None = None,
    precision: Precision | None = "fp32",
    module: nn.Module | None = None,
) -> Predictor:
    if (path := model_file(model)) and path.suffix.lower() == ".onnx":
        if device not in (None, "auto", "cpu") or precision not in (None, "fp32"):
            raise InputError(
                "An ONNX file runs on the CPU, as it was written. Use the run folder for another "
                "device or precision."
            )
        return onnx_predictor(path)

    from regraft.runtime.devices import choose_device
    from regraft.runtime.torch_predictor import torch_predictor

    return torch_predictor(open_classifier(model, module), choose_device(device, precision))


def quickest_predictor(model: PathLike, device: str | None, images: int) -> Predictor:
    """For so many images, and without heat maps. A run's ONNX file saves importing torch."""
    path = model_file(model)
    exported = path and path.with_name(TARGETS["onnx"].file_name)
    if path and exported and exported != path and exported.is_file() and _suits_cpu(device, images):
        with suppress(InputError, OSError):
            return onnx_predictor(exported, file_digest(path))
    return open_predictor(model, device)


def _suits_cpu(device: str | None, images: int) -> bool:
    if device not in (None, "auto"):
        return device == "cpu"
    if images < _WORTH_A_GPU:
        return True

    from regraft.runtime.hardware import device_counts

    return not any(count for kind, count in device_counts().items() if kind != "cpu")


def open_classifier(model: PathLike, module: nn.Module | None = None) -> Classifier:
    if path := model_file(model):
        from regraft.networks.modelfile import load_classifier

        return load_classifier(path, module)

    from regraft.networks.imagenet import imagenet_classifier

    return imagenet_classifier(os.fspath(model))
