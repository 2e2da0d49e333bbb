"""The model file: safetensors, with the ModelSpec in its metadata. It loads offline, alone."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from regraft.errors import InputError, RegraftError
from regraft.inference.spec import METADATA_KEY, ModelSpec, read_spec
from regraft.networks.backbone import Backbone, SkipInit, build_backbone
from regraft.networks.classifier import Classifier
from regraft.networks.custom import headless
from regraft.networks.registry import CUSTOM
from regraft.networks.weights import read_weights
from regraft.storage import atomic_write

_DISCARDED_WEIGHTS = 20_000_000  # of layers that building makes and then replaces
_CHECKSUM_KEY = "crc32"


def save_classifier(classifier: Classifier, path: Path) -> None:
    state = classifier.state_dict()
    if not all_finite(state):
        raise RegraftError("The model has weights that are not numbers, so it was not saved.")

    tensors = {
        k: v.to("cpu", memory_format=torch.contiguous_format, copy=True) for k, v in state.items()
    }
    # One key, since safetensors writes several in an order that changes from run to run.
    described = classifier.spec.model_dump(mode="json")
    described[_CHECKSUM_KEY] = _checksum(described, tensors)
    with atomic_write(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(described)}))


def _checksum(described: dict[str, Any], tensors: dict[str, Tensor]) -> int:
    total = zlib.crc32(json.dumps(described).encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, total)
    return total


def load_classifier(path: Path, module: nn.Module | None = None) -> Classifier:
    """A file cannot hold code, so a model trained from the user's `module` needs it again."""
    metadata = read_metadata(path)
    spec, weights = read_spec(metadata, path), read_weights(path)
    described = json.loads(metadata[METADATA_KEY])
    stated = described.pop(_CHECKSUM_KEY, None)  # taken out of a file that was edited on purpose
    if stated not in (None, _checksum(described, weights)):
        raise InputError(f"{path} is damaged: it is not what was saved.")

    # Building draws weights, and loading should leave the generator as it was.
    with torch.random.fork_rng(devices=[]), _no_more_weights_than(path):
        if spec.architecture.name != CUSTOM:
            with SkipInit():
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
        classifier.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The weights in {path} do not fit {spec.architecture.name}: {error}"
        ) from None
    return classifier


def _no_more_weights_than(path: Path) -> RemovableHandle:
    """Stop a description that asks for a far larger network than the file can fill."""
    allowance = path.stat().st_size + _DISCARDED_WEIGHTS

    def count(_: nn.Module, __: str, parameter: nn.Parameter) -> None:
        nonlocal allowance
        if (allowance := allowance - max(parameter.numel(), 1000)) < 0:
            raise InputError(f"{path} is damaged: it describes more weights than it holds.")

    return nn.modules.module.register_module_parameter_registration_hook(count)


def read_metadata(path: Path) -> dict[str, str]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(file.metadata() or {})
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is not a whole model file ({error}). MODEL is a run folder, its "
            "model.safetensors or an exported .onnx or .tflite."
        ) from None


def read_model_spec(path: Path) -> ModelSpec:
    return read_spec(read_metadata(path), path)


def all_finite(state: dict[str, Tensor]) -> bool:
    """Faster than `isfinite`, and an accelerator is waited for only once."""
    return bool(sum((tensor * 0).sum() for tensor in state.values()) == 0)


def is_model_file(path: Path) -> bool:
    return path.suffix == ".safetensors" and METADATA_KEY in read_metadata(path)
