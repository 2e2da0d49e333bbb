"""`models`: the backbones that there are to choose from."""

from dataclasses import dataclass, field
from typing import Annotated

from regraft.options import Option, documented

RECOMMENDED = {
    "vit_small_patch14_dinov2.lvd142m": "The default: the most accurate for its cost",
    "vit_base_patch14_dinov2.lvd142m": "More accurate, at four times the size; for a long budget",
    "convnext_tiny.fb_in22k": "The most accurate convolutional network here",
    "efficientnet_lite0.ra_in1k": "Small, and good in int8: the choice for phones and chips",
    "efficientnet_b0.ra_in1k": "As small, but slower",
    "mobilenetv3_large_100.ra_in1k": "The fastest",
    "resnet18.tv_in1k": "torchvision's ResNet-18; runs on every embedded chip",
    "resnet50.tv_in1k": "torchvision's ResNet-50",
    "vgg16.tv_in1k": "torchvision's VGG-16",
    **{
        f"vgg-{column}": f"Column {column.upper()} of the VGG paper, from scratch"
        for column in ("a", "a-lrn", "b", "c", "d", "e")
    },
}


@dataclass(frozen=True)
class ModelInfo:
    """`layers` has the number of parameters under each name that a recipe can train."""

    name: str
    description: str
    licence: str | None = None
    parameters: int | None = None
    layers: dict[str, int] = field(default_factory=dict)


@documented
def models(
    name: Annotated[str | None, Option("[NAME]", "The one to show.")] = None,
) -> list[ModelInfo]:
    """List good backbones, or show the layer names of any one without downloading it."""
    if name is None:
        return [ModelInfo(*entry) for entry in RECOMMENDED.items()]

    from regraft.images.framing import Framing
    from regraft.inference.spec import Architecture
    from regraft.networks.backbone import build_backbone
    from regraft.networks.layers import layer_sizes
    from regraft.networks.registry import find_model

    entry = find_model(name)
    architecture = Architecture(name=entry.architecture, options=entry.options)
    net = build_backbone(architecture, Framing(*entry.size)).net
    count = sum(parameter.numel() for parameter in net.parameters())
    return [
        ModelInfo(
            entry.name, RECOMMENDED.get(entry.name, ""), entry.licence, count, layer_sizes(net)
        )
    ]
