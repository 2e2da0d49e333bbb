"""The weights as a state dict for the stock timm or torchvision model."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from regraft.errors import InputError
from regraft.networks.backbone import build_backbone, network_size
from regraft.networks.classifier import Classifier
from regraft.networks.vgg import CONFIGURATIONS
from regraft.networks.zoo import CUSTOM, look_up
from regraft.recipe.schema import Vgg

_TORCHVISION_VGGS = {"vgg-a": "vgg11", "vgg-b": "vgg13", "vgg-d": "vgg16", "vgg-e": "vgg19"}


@dataclass(frozen=True)
class Stock:
    """A stock model that holds a classifier's weights, and the Python that makes an empty one."""

    model: nn.Module
    constructor: str

    def state_dict(self) -> dict[str, Tensor]:
        return {name: value.contiguous() for name, value in self.model.state_dict().items()}


def stock_model(classifier: Classifier) -> Stock:
    """It takes normalised images. The temperature and class balancing are in its last layer."""
    spec, architecture = classifier.spec, classifier.spec.architecture
    if architecture.taps or architecture.head.hidden or architecture.name == CUSTOM:
        raise InputError(
            "A stock model has one linear layer on its final features, and this run's is "
            "different. Use --target onnx, or train a timm model with a linear head and --target "
            "state-dict."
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
            f"The stock {spec.architecture.name} does not end in one linear layer. Use --target "
            "onnx."
        )
    with torch.no_grad():
        for name, parameter in zip(missing, head, strict=True):
            state[name].copy_(parameter.view_as(state[name]))
    return stock


def _timm(classifier: Classifier) -> Stock:
    spec, name = classifier.spec, classifier.spec.architecture.name
    if any(classifier.backbone.padding):
        raise InputError(f"The stock {name} needs a size in whole patches. Use --target onnx.")

    options = {**spec.architecture.options, "num_classes": spec.outputs}
    if spec.framing.channels != 3:
        options["in_chans"] = spec.framing.channels
    if look_up(name).fixed_size:
        options["img_size"] = network_size(name, spec.framing)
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
            "Use --target onnx."
        )

    name += "_bn" * options.batch_norm
    model = torchvision.models.get_model(name, num_classes=spec.outputs, init_weights=False)
    return Stock(model, f"torchvision.models.{name}(num_classes={spec.outputs})")
