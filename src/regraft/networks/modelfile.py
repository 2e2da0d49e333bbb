"""The model file: safetensors, with the ModelSpec in its metadata. It loads offline, alone."""

from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from regraft.errors import InputError, RegraftError
from regraft.inference.spec import METADATA_KEY, ModelSpec, read_spec
from regraft.networks.backbone import Backbone, UndrawnWeights, build_backbone
from regraft.networks.classifier import Classifier
from regraft.networks.custom import headless
from regraft.networks.weights import read_weights
from regraft.networks.zoo import CUSTOM
from regraft.storage import whole


def save_classifier(classifier: Classifier, path: Path) -> None:
    state = classifier.state_dict()
    if not all_finite(state):
        raise RegraftError("The model has weights that are not numbers, so it was not saved.")

    tensors = {
        k: v.to("cpu", memory_format=torch.contiguous_format, copy=True) for k, v in state.items()
    }
    with whole(path) as scratch:
        scratch.write_bytes(
            safetensors.torch.save(tensors, {METADATA_KEY: classifier.spec.model_dump_json()})
        )


def load_classifier(path: Path, module: nn.Module | None = None) -> Classifier:
    """A file cannot hold code, so a model trained from the user's `module` needs it again."""
    spec = read_model_spec(path)
    with torch.random.fork_rng(devices=[]):  # building draws weights, and loading should not
        if spec.architecture.name != CUSTOM:
            with UndrawnWeights():
                backbone = build_backbone(spec.architecture, spec.framing)
        elif module is not None:
            backbone = Backbone(headless(module, spec.framing), CUSTOM, spec.framing)
        else:
            raise InputError(
                f"{path} was trained from your own nn.Module, whose code is not in the file. "
                "Open it in Python with regraft.load(path, module=YourModule())."
            )
        classifier = Classifier(spec, backbone)

    try:
        classifier.load_state_dict(read_weights(path))
    except RuntimeError as error:
        raise InputError(
            f"The weights in {path} do not fit {spec.architecture.name}: {error}"
        ) from None
    return classifier


def read_metadata(path: Path) -> dict[str, str]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(file.metadata() or {})
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is not a whole model file ({error}). MODEL is a run folder, its "
            "model.safetensors or an exported .onnx."
        ) from None


def read_model_spec(path: Path) -> ModelSpec:
    return read_spec(read_metadata(path), path)


def all_finite(state: dict[str, Tensor]) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in state.values())
