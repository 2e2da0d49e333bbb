"""A network's layers: the names that a recipe picks them by, and hooks to watch them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from regraft.errors import InputError, did_you_mean
from regraft.networks.classifier import Classifier

ALL, HEAD = "all", "head"


def layer_sizes(net: nn.Module, depth: int = 2) -> dict[str, int]:
    """The number of parameters in each layer that has any, down to `depth` levels."""
    sizes = {
        name: sum(parameter.numel() for parameter in layer.parameters())
        for name, layer in net.named_modules()
        if name and name.count(".") < depth
    }
    return {name: size for name, size in sizes.items() if size}


def find_layers(classifier: Classifier, names: Iterable[str]) -> list[nn.Module]:
    """The module of each name. `head` is always Regraft's head, whatever the backbone has."""
    net = classifier.backbone.net
    known = {**dict(net.named_modules()), ALL: classifier, HEAD: classifier.head}
    for name in names:
        if not name or name not in known:
            model = classifier.backbone.name
            raise InputError(
                f'{model} has no layer "{name}"{did_you_mean(name, [*layer_sizes(net), HEAD])}. '
                f"`regraft models {model}` lists its layers."
            )
    return [known[name] for name in names]


@contextmanager
def forward_hooks(
    layers: Iterable[nn.Module], watch: Callable[[nn.Module, Any, Any], None]
) -> Iterator[None]:
    """Inside the block, `watch` gets each of these layers with its inputs and its output."""
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(watch))
        yield
