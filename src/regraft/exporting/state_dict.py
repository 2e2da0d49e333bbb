"""The `state-dict` target: the weights for the stock timm or torchvision model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from regraft.errors import InputError
from regraft.exporting.exporter import Export, ExportJob
from regraft.exporting.parity import check_parity
from regraft.flags import usage
from regraft.inference.batches import with_novelty
from regraft.inference.onnx_runtime import normalised
from regraft.networks.backbone import build_backbone
from regraft.networks.classifier import Classifier
from regraft.networks.registry import CUSTOM, find_model
from regraft.networks.vgg import CONFIGURATIONS
from regraft.networks.weights import save_tensors
from regraft.recipe.schema import Vgg
from regraft.scoring.task import Floats
from regraft.storage import write_json

_TORCHVISION_VGGS = {"vgg-a": "vgg11", "vgg-b": "vgg13", "vgg-d": "vgg16", "vgg-e": "vgg19"}


@dataclass(frozen=True)
class Stock:
    """A stock model that holds a classifier's weights, and the Python that makes an empty one."""

    model: nn.Module
    constructor: str

    def state_dict(self) -> dict[str, Tensor]:
        return {name: value.contiguous() for name, value in self.model.state_dict().items()}


@torch.no_grad()
def write(job: ExportJob) -> Export:
    classifier = job.classifier.without_novelty()
    stock, spec = stock_model(classifier), classifier.spec

    def compute(pixels: NDArray[np.uint8]) -> Floats:
        return with_novelty(stock.model(torch.from_numpy(normalised(pixels, spec))).numpy())

    difference = check_parity(classifier, compute, job.samples)
    save_tensors(stock.state_dict(), job.path)
    described = {"constructor": stock.constructor, **spec.model_dump(mode="json")}
    write_json(Path(f"{job.path}.json"), described)
    return Export(
        str(job.path), "state-dict", difference, len(job.samples), constructor=stock.constructor
    )


def stock_model(classifier: Classifier) -> Stock:
    """It takes normalised images. The calibration is in its last layer."""
    spec, architecture = classifier.spec, classifier.spec.architecture
    is_changed = architecture.taps or architecture.depth or architecture.head.hidden
    if is_changed or architecture.name == CUSTOM:
        raise InputError(
            "A stock model has one linear layer on its final features, and this run's is "
            f"different. {_use_onnx()} Or train a timm model with a linear head and "
            f"{usage(target='state-dict')}."
        )

    stock = (
        _torchvision_vgg(classifier) if architecture.name in CONFIGURATIONS else _timm(classifier)
    )
    missing = stock.model.load_state_dict(
        classifier.backbone.net.state_dict(), strict=False
    ).missing_keys
    state, head = stock.model.eval().state_dict(), list(classifier.head.folded().parameters())
    if [state[name].numel() for name in missing] != [parameter.numel() for parameter in head]:
        raise InputError(
            f"The stock {spec.architecture.name} does not end in one linear layer. {_use_onnx()}"
        )
    with torch.no_grad():
        for name, parameter in zip(missing, head, strict=True):
            state[name].copy_(parameter.view_as(state[name]))
    return stock


def _timm(classifier: Classifier) -> Stock:
    spec, name = classifier.spec, classifier.spec.architecture.name
    if any(classifier.backbone.tiling.padding):
        raise InputError(f"The stock {name} needs a size in whole patches. {_use_onnx()}")

    options = {**spec.architecture.options, "num_classes": spec.outputs}
    if spec.framing.channels != 3:
        options["in_chans"] = spec.framing.channels
    if find_model(name).fixed_size:
        options["img_size"] = classifier.backbone.tiling.size
    arguments = "".join(f", {key}={value!r}" for key, value in options.items())
    net = build_backbone(spec.architecture, spec.framing, outputs=spec.outputs).net
    return Stock(net, f"timm.create_model({name!r}{arguments})")


def _torchvision_vgg(classifier: Classifier) -> Stock:
    import torchvision

    spec, options = classifier.spec, classifier.spec.architecture.vgg or Vgg()
    name = _TORCHVISION_VGGS.get(spec.architecture.name)
    if not name or options.changed(batch_norm=False) != Vgg() or spec.framing.channels != 3:
        raise InputError(
            "torchvision has VGG A, B, D and E only, in colour, with ReLU and the classic top. "
            f"{_use_onnx()}"
        )

    name += "_bn" * options.batch_norm
    model = torchvision.models.get_model(name, num_classes=spec.outputs, init_weights=False)
    return Stock(model, f"torchvision.models.{name}(num_classes={spec.outputs})")


def _use_onnx() -> str:
    return f"Use {usage(target='onnx')}."


check = stock_model
