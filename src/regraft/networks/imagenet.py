"""Published ImageNet models, with their own classifiers and preprocessing."""

import torch
from timm.data import ImageNetInfo
from torch import nn

from regraft.data.listing import Classes
from regraft.data.names import named
from regraft.errors import InputError
from regraft.flags import usage
from regraft.images.framing import Framing
from regraft.inference.spec import Architecture, ModelSpec
from regraft.networks.backbone import build_backbone
from regraft.networks.classifier import Classifier
from regraft.networks.registry import find_model, published_weights
from regraft.scoring.task import Task


def imagenet_names() -> dict[str, str]:
    """The readable name of each of the 1,000 wnids, in the order that models use."""
    info = ImageNetInfo("imagenet-1k")
    return {w: info.label_name_to_description(w).split(",")[0] for w in info.label_names()}


@torch.random.fork_rng(devices=[])  # building draws weights, and must not move the caller's seed
def imagenet_classifier(name: str) -> Classifier:
    entry, names = find_model(name), imagenet_names()
    if not entry.has_weights or entry.outputs != len(names):
        raise InputError(
            f"{entry.name} has no classifier for the 1,000 ImageNet classes. Train one on your "
            f"own images with fit and {usage(model=entry.name)}."
        )

    classes = named(Classes.of(names), names)
    spec = ModelSpec(
        classes=classes.names,
        class_keys=classes.keys,
        task=Task(),
        framing=Framing(
            *entry.size, entry.fit, entry.crop_fraction, interpolation=entry.interpolation
        ),
        mean=entry.mean,
        std=entry.std,
        architecture=Architecture(name=entry.architecture, options=entry.options),
    )
    backbone = build_backbone(spec.architecture, spec.framing, published_weights(entry), len(names))
    published = backbone.net.get_classifier()
    if not isinstance(published, nn.Linear | nn.Conv2d) or published.bias is None:
        raise InputError(
            f"The classifier of {entry.name} is not one linear layer, so it cannot be used."
        )

    backbone.net.reset_classifier(0)
    classifier = Classifier(spec, backbone)
    with torch.no_grad():
        classifier.head.last.weight.copy_(published.weight.flatten(1))
        classifier.head.last.bias.copy_(published.bias)
    return classifier
