"""Opening a model: a run folder, a model file, an exported file or a published ImageNet model."""

import os
import shutil
import sys
from typing import TYPE_CHECKING

from regraft.errors import InputError, explaining_lack_of_memory
from regraft.inference.litert_runtime import litert_predictor
from regraft.inference.onnx_runtime import onnx_predictor
from regraft.inference.predictor import Predictor
from regraft.recipe.schema import Precision
from regraft.recipe.targets import RUNNABLE
from regraft.runs.run_folder import exact_export, model_file
from regraft.storage import PathLike

if TYPE_CHECKING:
    from torch import nn

    from regraft.networks.classifier import Classifier

_WORTH_A_GPU = 200  # images; a CPU does fewer in the time that torch and a GPU take to start


@explaining_lack_of_memory()
def open_predictor(
    model: PathLike,
    device: str | None = None,
    precision: Precision | None = "fp32",
    module: nn.Module | None = None,
) -> Predictor:
    if (path := model_file(model)) and path.suffix.lower() in RUNNABLE:
        if device not in (None, "auto", "cpu") or precision not in (None, "fp32"):
            raise InputError(
                "An exported file runs on the CPU, as it was written. Use the run folder for "
                "another device or precision."
            )
        return onnx_predictor(path) if path.suffix.lower() == ".onnx" else litert_predictor(path)

    from regraft.runtime.devices import choose_device
    from regraft.runtime.torch_predictor import torch_predictor

    return torch_predictor(open_classifier(model, module), choose_device(device, precision))


def quickest_predictor(model: PathLike, device: str | None, images: int) -> Predictor:
    """For so many images, and without heat maps. A run's ONNX file saves importing torch."""
    if device in (None, "auto"):
        suits_cpu = images < _WORTH_A_GPU or not _may_have_gpu()
    else:
        suits_cpu = device == "cpu"
    if suits_cpu and (path := model_file(model)) and (exported := exact_export(path)):
        return onnx_predictor(exported)
    return open_predictor(model, device)


def _may_have_gpu() -> bool:
    """Asking torch would take the seconds that are to be saved."""
    return any(map(shutil.which, ("nvidia-smi", "rocm-smi"))) or sys.platform == "darwin"


def open_classifier(model: PathLike, module: nn.Module | None = None) -> Classifier:
    if path := model_file(model):
        from regraft.networks.modelfile import load_classifier

        return load_classifier(path, module)

    from regraft.networks.imagenet import imagenet_classifier

    return imagenet_classifier(os.fspath(model))
