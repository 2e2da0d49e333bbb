"""Images a second of training ResNet-18 and ResNet-50 from JPEG folders, on a CUDA GPU.

    python benchmarks/gpu.py [photos/]

Without a folder of class folders it generates one. The plain loop has mixed precision, pinned
memory and a worker for each core. The ceiling is the same step on one batch that is on the GPU
already. Each rate leaves out the first epoch; the seconds are for all epochs, with any start-up.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision import transforms as T

import regraft
from regraft.events import Epoch, listening
from regraft.parallel import cores
from regraft.recipe.schema import Augment, Recipe, Train
from regraft.runtime.devices import choose_device
from timing import print_heading, print_row

EPOCHS = 4


def generate(folder, count):
    random = np.random.default_rng(0)
    for number in range(count):
        (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(256, size=(48, 64, 3), dtype=np.uint8))
        coarse.resize((500, 375), Image.BICUBIC).save(folder / str(number % 10) / f"{number}.jpg")
    return folder


def loop(name, batches, classes, device):
    """The clock at the end of each epoch."""
    model = device.place(timm.create_model(name, num_classes=classes))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    scaler = torch.GradScaler(device.where.type, enabled=device.precision == "fp16")
    for _ in range(EPOCHS):
        for images, labels in batches:
            images = images.to(device.where, memory_format=torch.channels_last, non_blocking=True)
            with device.autocast():
                loss = torch.nn.functional.cross_entropy(
                    model(images), labels.to(device.where, non_blocking=True)
                )
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        loss.item()  # waits for the device
        yield time.perf_counter()


def with_regraft(name, data, size, batch_size):
    """The clock at the end of each epoch. One image of each class is held out."""
    stage = Train(epochs=EPOCHS, batch_size=batch_size, optimizer="sgd", lr=0.01, keep="last")
    recipe = Recipe(
        model={"name": name, "pretrained": False},
        input={"size": size},
        data={"test_fraction": 1e-9},
        augment=Augment(mirror=True, crop_area=(0.08, 1)),
        stages=[stage],
    )
    ends = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        listening(lambda e: isinstance(e, Epoch) and ends.append(time.perf_counter())),
    ):
        os.environ["REGRAFT_CACHE"] = f"{scratch}/cache"
        regraft.fit(data, recipe=recipe, out=f"{scratch}/run", progress=False)
    return ends


def main(data, images, size, batch_size):
    device = choose_device()
    with tempfile.TemporaryDirectory() as scratch:
        data = data or generate(Path(scratch), images)
        steps = [
            T.RandomResizedCrop(size),
            T.RandomHorizontalFlip(),
            T.ToTensor(),
            T.Normalize(0.45, 0.22),
        ]
        pictures = datasets.ImageFolder(data, T.Compose(steps))
        loader = DataLoader(
            pictures,
            batch_size,
            True,
            num_workers=cores(),
            pin_memory=device.accelerated,
            persistent_workers=True,
        )
        resident = [[part.to(device.where) for part in next(iter(loader))]] * len(loader)

        print_heading(str(device), "Trainer", "Images a second", "Seconds")
        for name in ("resnet18", "resnet50"):
            trainers = {
                "Plain loop": (loop, loader, len(pictures.classes), device),
                "Ceiling": (loop, resident, len(pictures.classes), device),
                "Regraft": (with_regraft, data, size, batch_size),
            }
            for title, (trainer, *arguments) in trainers.items():
                start = time.perf_counter()
                first, *_, last = trainer(name, *arguments)
                rate = (EPOCHS - 1) * len(pictures) / (last - first)
                print_row(name, title, f"{rate:,.0f}", f"{last - start:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--images", type=int, default=20_480, help="how many to generate")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=256)
    main(**vars(parser.parse_args()))
