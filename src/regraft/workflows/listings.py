"""`models`, `recipes` and `cache`: what there is to choose from, and what is stored."""

from dataclasses import dataclass, field

from regraft.data.cache import cache_sizes, clear_cache
from regraft.recipe.files import preset_names, read_recipe, recipe_text
from regraft.storage import PathLike, cache_limit, cache_root

RECOMMENDED = {
    "vit_small_patch14_dinov2.lvd142m": "The default: the most accurate for its cost",
    "vit_base_patch14_dinov2.lvd142m": "More accurate, at four times the size; for a long --budget",
    "convnext_tiny.fb_in22k": "The most accurate convolutional network here",
    "efficientnet_b0.ra_in1k": "Small, for phones",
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


@dataclass(frozen=True)
class RecipeInfo:
    name: str
    description: str
    toml: str


@dataclass(frozen=True)
class CacheInfo:
    folder: str
    limit_bytes: int
    bytes: dict[str, int]


def models(name: str | None = None) -> list[ModelInfo]:
    """The recommended backbones; or any one backbone with its layers, without downloading it."""
    if name is None:
        return [ModelInfo(*entry) for entry in RECOMMENDED.items()]

    from regraft.images.framing import Framing
    from regraft.inference.spec import Architecture
    from regraft.networks.backbone import build_backbone
    from regraft.networks.layers import layer_sizes
    from regraft.networks.zoo import look_up

    entry = look_up(name)
    architecture = Architecture(name=entry.architecture, options=entry.options)
    net = build_backbone(architecture, Framing(*entry.size)).net
    count = sum(parameter.numel() for parameter in net.parameters())
    return [
        ModelInfo(
            entry.name, RECOMMENDED.get(entry.name, ""), entry.licence, count, layer_sizes(net)
        )
    ]


def recipes(name: PathLike | None = None) -> list[RecipeInfo]:
    """The presets; or one preset, recipe file or run's recipe."""
    names = preset_names() if name is None else [name]
    return [RecipeInfo(str(n), read_recipe(n).description, recipe_text(n)) for n in names]


def cache(*, clear: bool = False) -> CacheInfo:
    """Where the cache is and what it holds, after emptying it if `clear`."""
    if clear:
        clear_cache()
    return CacheInfo(str(cache_root()), cache_limit(), cache_sizes())
