"""Regraft: labelled images in; a fine-tuned classifier and an honest score out.

    run = regraft.fit("photos/")
    run.metrics.accuracy
    regraft.load("runs/photos-1").predict(["a.jpg", pil_image, rgb_array])

Names are imported on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from regraft.errors import InputError as InputError
    from regraft.errors import RegraftError as RegraftError
    from regraft.inference.predictor import Prediction as Prediction
    from regraft.inference.predictor import Predictor as Predictor
    from regraft.recipe.schema import Recipe as Recipe
    from regraft.report.checkup import Checkup as Checkup
    from regraft.report.comparison import Comparison as Comparison
    from regraft.scoring.metrics import Metrics as Metrics
    from regraft.workflows.compare import compare as compare
    from regraft.workflows.demo import demo as demo
    from regraft.workflows.evaluate import evaluate as evaluate
    from regraft.workflows.export import Export as Export
    from regraft.workflows.export import export as export
    from regraft.workflows.fit import fit as fit
    from regraft.workflows.inspect import inspect as inspect
    from regraft.workflows.inspect import preview as preview
    from regraft.workflows.listings import cache as cache
    from regraft.workflows.listings import models as models
    from regraft.workflows.listings import recipes as recipes
    from regraft.workflows.load import load as load
    from regraft.workflows.predict import predict as predict
    from regraft.workflows.run import Run as Run
    from regraft.workflows.serve import serve as serve
    from regraft.workflows.tune import Tuning as Tuning
    from regraft.workflows.tune import tune as tune

_HOMES = {
    "InputError": "errors",
    "RegraftError": "errors",
    "Prediction": "inference.predictor",
    "Predictor": "inference.predictor",
    "Recipe": "recipe.schema",
    "Metrics": "scoring.metrics",
    "Checkup": "report.checkup",
    "Run": "workflows.run",
    "Export": "workflows.export",
    "Tuning": "workflows.tune",
    "Comparison": "report.comparison",
    **{verb: f"workflows.{verb}" for verb in ("compare", "export", "serve", "tune")},
    **dict.fromkeys(("inspect", "preview"), "workflows.inspect"),
    **dict.fromkeys(("cache", "models", "recipes"), "workflows.listings"),
    **{verb: f"workflows.{verb}" for verb in ("demo", "evaluate", "fit", "load", "predict")},
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("regraft")
    if name not in _HOMES:
        raise AttributeError(f"module 'regraft' has no attribute '{name}'")
    return getattr(import_module(f"regraft.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
