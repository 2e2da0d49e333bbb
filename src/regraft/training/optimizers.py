"""Optimisers with a rate for each group of layers, and the schedules of those rates."""

import math
from collections import defaultdict
from itertools import chain

import torch
from timm.optim import param_groups_layer_decay
from torch import nn

from regraft.networks.classifier import Classifier
from regraft.networks.layers import find_layers
from regraft.recipe.schema import Train

_BLOCKS = 8


def build_optimizer(classifier: Classifier, stage: Train, rate: float) -> torch.optim.Optimizer:
    """Each group holds its `peak` rate. Only parameters that need gradients take part."""
    peaks = _peak_rates(classifier, stage, rate)
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for parameter in classifier.parameters():
        if parameter.requires_grad:
            spared = stage.optimizer == "adamw" and parameter.squeeze().ndim <= 1
            decay = 0.0 if spared else stage.weight_decay
            groups[peaks.get(parameter, rate), decay].append(parameter)

    settings = [
        {"params": parameters, "lr": peak, "peak": peak, "weight_decay": decay}
        for (peak, decay), parameters in groups.items()
    ]
    if stage.optimizer == "sgd":
        sgd = torch.optim.SGD(settings, momentum=stage.momentum, fused=True)
        # Its own are left uninitialised if the loss scaler skips the first step.
        for parameter in chain(*groups.values()) if stage.momentum else ():
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    adam = torch.optim.AdamW if stage.optimizer == "adamw" else torch.optim.Adam
    return adam(settings, betas=(stage.momentum, 0.999), fused=True)


def lr_factor(stage: Train, step: int, steps: int) -> float:
    """The share of the peak rate at `step`, counted from 0. One-cycle's rates are torch's."""
    if stage.schedule == "one-cycle":
        peak_step = (stage.warmup or 0.3) * steps - 1
        if step < peak_step:
            return _cosine(1 / 25, 1, step / peak_step)
        return _cosine(1, 1 / 25e4, (step - peak_step) / (steps - 1 - peak_step))

    warm_steps = int(stage.warmup * steps)
    if step < warm_steps:
        return (step + 1) / warm_steps
    if stage.schedule == "cosine":
        return _cosine(1, 0, (step - warm_steps) / (steps - warm_steps))
    return 1.0


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _peak_rates(classifier: Classifier, stage: Train, rate: float) -> dict[nn.Parameter, float]:
    net, peaks = classifier.backbone.net, {}
    if stage.layer_decay < 1 and hasattr(net, "group_matcher"):
        # timm knows each family's blocks, and only labels them with a scale.
        for group in param_groups_layer_decay(net, layer_decay=stage.layer_decay):
            peaks.update(dict.fromkeys(group["params"], rate * group["lr_scale"]))
    elif stage.layer_decay < 1:  # any other network is taken as so many blocks of equal length
        parameters = list(net.parameters())
        for index, parameter in enumerate(reversed(parameters)):
            peaks[parameter] = rate * stage.layer_decay ** (index * _BLOCKS // len(parameters))

    names = sorted(stage.rates, key=lambda name: (name != "all", len(name)))  # the narrowest wins
    for name, layer in zip(names, find_layers(classifier, names), strict=True):
        peaks.update(dict.fromkeys(layer.parameters(), stage.rates[name]))
    return peaks
