"""`export`: a trained model in the form that is deployed, checked against the original."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import Split
from regraft.data.sources import Source
from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.inference.runtime import normalised, onnx_predictor
from regraft.recipe.files import read_recipe
from regraft.recipe.schema import Target
from regraft.storage import PathLike, sweep, whole, write_json
from regraft.workflows import outputs
from regraft.workflows.load import load_module, model_file
from regraft.workflows.quantise import Int8, quantise
from regraft.workflows.reopening import RunImages

if TYPE_CHECKING:
    from torch import nn

    from regraft.networks.classifier import Classifier

_NAMES = {"onnx": "model.onnx", "hailo": "hailo", "state-dict": "state-dict.pth"}
_OPSETS = {"onnx": range(18, 23), "hailo": range(11, 18)}
_SUFFIXES: dict[Target, tuple[str, ...]] = {"onnx": (".onnx",), "state-dict": (".pth", ".pt")}


@dataclass(frozen=True)
class Export:
    """`difference` is the largest in any probability between the fp32 export and the run."""

    path: str
    target: Target
    difference: float
    checked_images: int
    int8: Int8 | None = None
    constructor: str | None = None  # the Python that makes the model that a state dict is for


def export(
    run: PathLike,
    *,
    out: PathLike | None = None,
    target: Target | None = None,
    opset: int | None = None,
    int8: bool = False,
    data: Source | None = None,
    module: "nn.Module | None" = None,
    progress: bool = True,
) -> Export:
    """Write a run's model for deployment. If it then disagrees with the run, nothing is written.

    Args:
        run: A run folder, or a model file in one.
        out: The file, or for `hailo` the folder, to make. By default inside the run folder.
        target: `onnx`, `hailo` or `state-dict`. By default what `out` ends in, or the run's own.
        opset: 18 or more for `onnx`; 11 to 17 for `hailo`.
        int8: Quantise the `onnx` file.
        data: The run's data, if `int8` or `hailo` needs it and it has moved.
        module: Your own `nn.Module`, if the run was trained from one.

    >>> regraft.export("runs/photos-1", out="model.onnx").difference  # doctest: +SKIP
    2e-06
    """
    weights = model_file(run)
    folder = weights and outputs.run_of(weights)
    if not folder or not (folder / outputs.SAMPLES).is_file():
        raise InputError(
            f"{run} is not a finished run folder. An export is checked on the run's own images."
        )
    target = (
        target or _target_of(Path(out or "")) or ("onnx" if int8 else read_recipe(folder).target)
    )
    usual_name = "model-int8.onnx" if int8 else _NAMES.get(target, "")
    path = Path(out).expanduser() if out else folder / usual_name
    _check_request(path, target, opset, int8)
    sweep(path)

    with showing_progress(progress):
        classifier, samples = load_module(run, module), outputs.read_samples(folder)
        needs_images = int8 or target == "hailo"
        images = RunImages.of(folder, classifier.spec.framing, data) if needs_images else None
        emit(Note(f"Exporting {classifier.backbone.name} for {target}."))

        if target == "state-dict":
            return _state_dict(classifier, samples, path)
        if target == "hailo" and images:
            return _hailo(classifier, samples, path, opset, images)
        return _onnx(classifier, samples, path, opset, images)


def _target_of(path: Path) -> Target | None:
    return next((name for name, ends in _SUFFIXES.items() if path.suffix.lower() in ends), None)


def _check_request(path: Path, target: str, opset: int | None, int8: bool) -> None:
    if target not in get_args(Target):
        raise InputError(
            f'There is no target "{target}". The targets are {", ".join(get_args(Target))}.'
        )
    if int8 and target != "onnx":
        raise InputError("--int8 is for --target onnx. Hailo's compiler does its own quantising.")
    if opset is not None and opset not in _OPSETS.get(target, ()):
        raise InputError("--opset is 18 to 22 for --target onnx, and 11 to 17 for --target hailo.")

    if target in _SUFFIXES and path.suffix.lower() not in _SUFFIXES[target]:
        raise InputError(f"For --target {target}, --out names a {_SUFFIXES[target][0]} file.")
    beside = [_description_of(path)] if target == "state-dict" else []
    for taken in (path, *beside):
        if taken.exists():
            raise InputError(f"{taken} exists already. Delete it, or choose another --out.")


def _description_of(state_dict: Path) -> Path:
    return state_dict.with_name(f"{state_dict.name}.json")


def _onnx(
    classifier: "Classifier",
    samples: NDArray[np.uint8],
    path: Path,
    opset: int | None,
    quantise_on: RunImages | None,
) -> Export:
    from regraft.exporting.graph import EXPORTER_OPSET, whole_graph
    from regraft.exporting.parity import check_parity

    model = whole_graph(classifier, opset or EXPORTER_OPSET)
    content, figures = model.SerializeToString(), None
    difference = check_parity(classifier, onnx_predictor(content).compute, samples)

    if quantise_on:
        content, figures = quantise(model, quantise_on, samples)

    with whole(path) as scratch:
        scratch.write_bytes(content)
    return Export(str(path), "onnx", difference, len(samples), figures)


def _hailo(
    classifier: "Classifier",
    samples: NDArray[np.uint8],
    path: Path,
    opset: int | None,
    images: RunImages,
) -> Export:
    from regraft.exporting import hailo
    from regraft.exporting.parity import check_parity

    content = hailo.hailo_graph(classifier, opset or hailo.DEFAULT_OPSET).SerializeToString()
    difference = check_parity(classifier, onnx_predictor(content).compute, samples)
    rows = images.sample(images.pixels.catalog.rows(Split.TRAIN), hailo.CALIBRATION_IMAGES)
    with whole(path) as scratch:
        hailo.write_folder(scratch, content, images.pixels[rows])
    return Export(str(path), "hailo", difference, len(samples))


def _state_dict(classifier: "Classifier", samples: NDArray[np.uint8], path: Path) -> Export:
    import torch

    from regraft.exporting.parity import check_parity
    from regraft.exporting.state_dict import stock_model
    from regraft.networks.weights import save_tensors

    stock, spec = stock_model(classifier), classifier.spec
    with torch.no_grad():
        difference = check_parity(
            classifier,
            lambda pixels: stock.model(torch.from_numpy(normalised(pixels, spec))).numpy(),
            samples,
        )
    save_tensors(stock.state_dict(), path)
    described = {"constructor": stock.constructor, **spec.model_dump(mode="json")}
    write_json(_description_of(path), described)
    return Export(str(path), "state-dict", difference, len(samples), constructor=stock.constructor)
