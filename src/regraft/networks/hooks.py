"""Looking at what layers take and give during a forward pass."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn


@contextmanager
def watching(
    layers: Iterable[nn.Module], watch: Callable[[nn.Module, Any, Any], None]
) -> Iterator[None]:
    """Inside the block, `watch` gets each of these layers with its inputs and its output."""
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(watch))
        yield
