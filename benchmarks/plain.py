"""The classic training scripts as people write them, and the same loop tuned by hand.

    python benchmarks/plain.py resnet-finetune photos/ --epochs 2 [--tuned]

DATA has train/ and one other split of class folders, or for `fashion-mnist` is the root that
torchvision's FashionMNIST reads, and for `cifar10` may be the one that its CIFAR10 reads.
"""

import argparse
import json
from pathlib import Path

import timm
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, models
from torchvision import transforms as T

from precision import HAS_BF16

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
HALVES = [0.5], [0.5]


def resnet18(classes, channels=3):
    return timm.create_model(
        "resnet18.tv_in1k", pretrained=True, num_classes=classes, in_chans=channels
    )


def frozen_resnet50(classes):
    model = timm.create_model("resnet50.tv_in1k", pretrained=True).requires_grad_(False)
    model.fc = nn.Sequential(nn.Linear(2048, 128), nn.ReLU(), nn.Linear(128, 1))
    return model


def leaky_vgg16(classes):
    layers = models.vgg.make_layers(models.vgg.cfgs["D"])
    layers = [nn.LeakyReLU(0.2, inplace=True) if isinstance(x, nn.ReLU) else x for x in layers]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes))


# name: network, framing, augmentation, normalisation, batch size, optimiser, its arguments
SCRIPTS = {
    "resnet-finetune": (
        resnet18, [T.Resize(256), T.CenterCrop(224)], [], IMAGENET,
        32, torch.optim.SGD, {"lr": 1e-3, "momentum": 0.9},
    ),
    "cifar10": (
        resnet18, [], [T.RandomCrop(32, padding=4)], HALVES,
        16, torch.optim.Adam, {"lr": 1e-4, "weight_decay": 0.01},
    ),
    "fashion-mnist": (
        lambda classes: resnet18(classes, channels=1), [], [], ([0.0], [1.0]),
        64, torch.optim.Adam, {"lr": 1e-4},
    ),
    "vgg-imagenet": (
        leaky_vgg16, [T.Resize((224, 224))], [], HALVES,
        64, torch.optim.Adam, {"lr": 1e-5},
    ),
    "frozen-binary": (
        frozen_resnet50, [T.Resize((224, 224))],
        [T.RandomAffine(0, shear=10, scale=(0.8, 1.2)), T.RandomHorizontalFlip()], IMAGENET,
        32, torch.optim.Adam, {"lr": 1e-3},
    ),
}  # fmt: skip


def dataset(root, training, transform):
    if (root / "FashionMNIST").is_dir():
        return datasets.FashionMNIST(root, training, transform)
    if (root / "cifar-10-batches-py").is_dir():
        return datasets.CIFAR10(root, training, transform)
    folder = next(
        f for f in sorted(root.iterdir()) if f.is_dir() and (f.name == "train") == training
    )
    return datasets.ImageFolder(folder, transform)


def main(script, data, epochs, tuned):
    build, framing, augmentation, normalisation, batch_size, optimise, options = SCRIPTS[script]
    finish = [T.ToTensor(), T.Normalize(*normalisation)]
    train = dataset(data, True, T.Compose(framing + augmentation + finish))
    test = dataset(data, False, T.Compose(framing + finish))

    device = "cuda" if torch.cuda.is_available() else "cpu"
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = build(len(train.classes)).to(device, memory_format=layout)
    optimizer = optimise(
        [p for p in model.parameters() if p.requires_grad], **options, fused=tuned or None
    )
    workers = {"num_workers": 2, "persistent_workers": tuned, "pin_memory": device == "cuda"}

    def logits_of(images):
        with torch.autocast(device, torch.bfloat16, enabled=tuned and HAS_BF16):
            logits = model(images.to(device, memory_format=layout, non_blocking=tuned)).float()
        # One logit beside a zero makes cross-entropy the binary one.
        return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    batches = DataLoader(train, batch_size, shuffle=True, **workers)
    model.train(script != "frozen-binary")
    for _ in range(epochs):
        for images, labels in batches:
            loss = nn.functional.cross_entropy(logits_of(images), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    model.eval()
    with torch.no_grad():
        batches = DataLoader(test, batch_size, **workers)
        right = sum(
            (logits_of(images).argmax(1).cpu() == labels).sum() for images, labels in batches
        )
    print(json.dumps({"accuracy": float(right) / len(test)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", choices=SCRIPTS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument(
        "--tuned", action="store_true", help="bf16, channels-last, a fused optimiser"
    )
    main(**vars(parser.parse_args()))
