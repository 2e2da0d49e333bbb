"""The user's own `nn.Module` as a backbone."""

import copy

import torch
from torch import Tensor, nn

from regraft.errors import InputError
from regraft.images.framing import Framing
from regraft.networks.layers import forward_hooks


def headless(module: nn.Module, framing: Framing) -> nn.Module:
    """A copy of `module`, less its last linear layer and any softmax after that."""
    net = nn.Sequential(copy.deepcopy(module)).cpu().eval()
    kinds = nn.Linear | nn.Softmax | nn.LogSoftmax | nn.Sigmoid
    names: dict[nn.Module, str] = {
        layer: name for name, layer in net.named_modules() if isinstance(layer, kinds)
    }
    calls: list[tuple[str, nn.Module, Tensor]] = []
    height, width, channels = framing.shape
    try:
        with (
            torch.no_grad(),
            forward_hooks(names, lambda m, _, out: calls.append((names[m], m, out))),
        ):
            result = net(torch.zeros(1, channels, height, width))
    except Exception as error:
        raise InputError(
            f"Your module fails on a batch of shape (1, {channels}, {height}, {width}): {error}. "
            "Set size, and input.channels, to what it expects."
        ) from error
    if not isinstance(result, Tensor):
        raise InputError(f"Your module must return a tensor, not {type(result).__name__}.")
    if calls and calls[-1][2] is result and not isinstance(calls[-1][1], nn.Linear):
        net.set_submodule(calls.pop()[0], nn.Identity())
        return headless(net[0], framing)
    if calls and calls[-1][2].shape == result.shape:
        name, _, logits = calls[-1]
        if any(torch.allclose(result, given) for given in (logits.softmax(-1), logits.sigmoid())):
            raise InputError(
                "Your module must return logits or features: take out its last softmax or sigmoid."
            )
        # A log-softmax that remains only shifts the features.
        if logits is result or torch.allclose(result, logits.log_softmax(-1)):
            net.set_submodule(name, nn.Identity())
    return net[0]
