"""Each classic preset against the plain PyTorch loop that it replaces, on the same batches."""

import copy

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

from pictures import write_splits
from regraft.events import RunningLoss
from regraft.training import learner, trainer

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def resnet18(backbone, channels=3):
    net = torchvision.models.resnet18()
    net.conv1, net.fc = nn.Conv2d(channels, 64, 7, 2, 3, bias=False), nn.Identity()
    net.load_state_dict(backbone.state_dict())
    return net


def frozen_resnet50(backbone):
    net = torchvision.models.resnet50()
    net.fc = nn.Identity()
    net.load_state_dict(backbone.state_dict())
    return net.eval().requires_grad_(False)


def leaky_vgg16(backbone):
    layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    layers.load_state_dict(backbone.features.state_dict())
    leaky = [nn.LeakyReLU(0.2) if isinstance(layer, nn.ReLU) else layer for layer in layers]
    return nn.Sequential(*leaky, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def adam(rate, decay=0.0):
    return lambda parameters: torch.optim.Adam(parameters, rate, weight_decay=decay, fused=True)


SCRIPTS = {
    "resnet-finetune": (
        resnet18,
        [512, 2],
        IMAGENET,
        lambda p: torch.optim.SGD(p, 0.001, momentum=0.9),
    ),
    "cifar10": (resnet18, [512, 2], ([0.5], [0.5]), adam(0.0001, 0.01)),
    "fashion-mnist": (lambda net: resnet18(net, 1), [512, 2], ([0], [1]), adam(0.0001)),
    "vgg-imagenet": (leaky_vgg16, [512, 2], ([0.5], [0.5]), adam(0.00001)),
    "frozen-binary": (frozen_resnet50, [2048, 128, 1], IMAGENET, adam(0.001)),
}


@pytest.mark.parametrize(
    "preset",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "frozen-binary")) for name in SCRIPTS],
)
def test_the_first_20_losses_equal_a_plain_loops(preset, tmp_path, fit, events, monkeypatch):
    """Batches of 8 at 32 pixels keep it quick."""
    starts, inputs, labels = [], [], []
    real_init, real_forward, real_augment = (
        trainer.Trainer.__init__,
        learner.Learner._inputs,
        learner.augment,
    )

    def init(self, kept, *rest):
        starts.append(copy.deepcopy(kept))
        real_init(self, kept, *rest)

    def forward(self, batch):
        labels.append(batch.labels)
        return real_forward(self, batch)

    monkeypatch.setattr(trainer.Trainer, "__init__", init)
    monkeypatch.setattr(learner.Learner, "_inputs", forward)
    monkeypatch.setattr(
        learner, "augment", lambda *a: inputs.append(real_augment(*a)) or inputs[-1]
    )
    settings = {
        "precision": "fp32",
        "model.pretrained": False,
        "train.log_every": 1,
        "train.batch_size": 8,
    }
    fit(
        write_splits(tmp_path, ("red", "grey"), train=80, val=2),
        recipe=preset,
        model=None,
        epochs=1,
        settings=settings,
    )

    plain, reordered = (
        plain_losses(preset, starts[0], zip(inputs, labels, strict=True), layout)
        for layout in (torch.channels_last, torch.contiguous_format)
    )
    ours = np.array([event.loss for event in events if isinstance(event, RunningLoss)])
    # Training magnifies rounding: allow for the plain loop against itself in another layout.
    rounding = np.maximum.accumulate(np.abs(plain - reordered))

    assert len(ours) == 20
    assert (np.abs(ours - plain) <= 1e-3 + 10 * rounding).all()
    assert ours[:3] == pytest.approx(plain[:3], abs=1e-3)


def plain_losses(preset, start, batches, layout):
    build, widths, normalisation, optimise = SCRIPTS[preset]
    head = nn.Sequential(nn.Linear(*widths[:2]))
    if len(widths) == 3:
        head.extend([nn.ReLU(), nn.Linear(*widths[1:]), nn.Sigmoid()])
    nn.utils.vector_to_parameters(
        nn.utils.parameters_to_vector(start.head.parameters()), head.parameters()
    )
    model = nn.Sequential(build(start.backbone.net), head).to(memory_format=layout)

    optimizer, losses = optimise([p for p in model.parameters() if p.requires_grad]), []
    for images, targets in batches:
        normalised = torchvision.transforms.functional.normalize(images / 255, *normalisation)
        outputs = model(normalised.contiguous(memory_format=layout))
        if len(widths) == 3:
            loss = nn.BCELoss()(outputs[:, 0], targets.float())
        else:
            loss = nn.CrossEntropyLoss()(outputs, targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return np.array(losses)
