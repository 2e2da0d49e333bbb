"""`load`: opening a model to predict with."""

from typing import TYPE_CHECKING

from regraft.inference.predictor import Predictor
from regraft.recipe.schema import Precision
from regraft.runs.loading import open_predictor
from regraft.storage import PathLike

if TYPE_CHECKING:
    from torch import nn


def load(
    model: PathLike,
    *,
    device: str | None = None,
    precision: Precision | None = "fp32",
    module: "nn.Module | None" = None,
) -> Predictor:
    """Open a run folder, a model file, an .onnx or .tflite file, or an ImageNet model by its name.

    `module` is needed only for a run that was trained from your own `nn.Module`.

    >>> regraft.load("runs/photos-1").predict(["a.jpg", pil_image, rgb_array])  # doctest: +SKIP
    """
    return open_predictor(model, device, precision, module)
