"""The user's own `nn.Module` as a backbone."""

import copy

import torch
from torch import Tensor, nn

from regraft.errors import InputError
from regraft.images.framing import Framing


def headless(module: nn.Module, framing: Framing) -> nn.Module:
    """A copy of `module`, less the linear layer that gives its output, if one does."""
    net = nn.Sequential(copy.deepcopy(module)).cpu().eval()
    outputs: dict[str, Tensor] = {}
    hooks = [
        layer.register_forward_hook(lambda _, __, output, name=name: outputs.update({name: output}))
        for name, layer in net.named_modules()
        if isinstance(layer, nn.Linear)
    ]
    height, width, channels = framing.shape
    try:
        with torch.no_grad():
            result = net(torch.zeros(1, channels, height, width))
    except Exception as error:
        raise InputError(
            f"Your module fails on a batch of shape (1, {channels}, {height}, {width}): {error}. "
            "Set size, and input.channels, to what it expects."
        ) from error
    if not isinstance(result, Tensor):
        raise InputError(f"Your module must return a tensor, not {type(result).__name__}.")

    for hook in hooks:
        hook.remove()
    for name, output in outputs.items():
        if output is result:
            net.set_submodule(name, nn.Identity())
    return net[0]
