"""Images a second of training ResNet-18 and ResNet-50 from JPEG folders, on a CUDA GPU.

    python benchmarks/gpu.py [photos/]

Without a folder of class folders it generates one. The hand-tuned loop has mixed precision,
channels-last weights, cuDNN's autotuner, a fused optimiser, pinned memory and a worker for each
core. It is also run on one batch that is on the GPU already, so with no loading or augmentation.
Each rate leaves out the first epoch; the seconds are for all epochs, with any start-up.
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
from regraft.parallel import cores, thread_map
from regraft.recipe.schema import Augment, Recipe, Train
from regraft.runtime.devices import choose_device
from timing import print_heading, print_row

EPOCHS = 4
CASES = [  # network, size, batch
    ("resnet18", 96, 32),
    ("resnet18", 224, 64),
    ("resnet18", 224, 256),
    ("resnet50", 224, 64),
    ("resnet50", 224, 256),
]


def generate(folder, count):
    def write(number):
        random = np.random.default_rng(number)
        (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(256, size=(48, 64, 3), dtype=np.uint8))
        coarse.resize((500, 375), Image.BICUBIC).save(folder / str(number % 10) / f"{number}.jpg")

    list(thread_map(write, range(count)))
    return folder


def loop(name, batches, classes, device):
    """The clock at the end of each epoch."""
    model = device.place(timm.create_model(name, num_classes=classes))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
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


def compare(data, name, size, batch_size, device):
    steps = [T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.ToTensor()]
    pictures = datasets.ImageFolder(data, T.Compose([*steps, T.Normalize(0.45, 0.22)]))
    workers = {"num_workers": cores(), "pin_memory": device.accelerated, "persistent_workers": True}
    loader = DataLoader(pictures, batch_size, True, **workers)
    one_batch = next(iter(DataLoader(pictures, batch_size, True)))
    resident = [[part.to(device.where) for part in one_batch]] * len(loader)

    trainers = {
        "Hand-tuned loop": (loop, loader, len(pictures.classes), device),
        "The same, no loading": (loop, resident, len(pictures.classes), device),
        "Regraft": (with_regraft, data, size, batch_size),
    }
    rates = []
    for title, (trainer, *arguments) in trainers.items():
        torch.backends.cudnn.benchmark, start = trainer is loop, time.perf_counter()
        first, *_, last = trainer(name, *arguments)
        rates.append((EPOCHS - 1) * len(pictures) / (last - first))
        figures = f"{rates[-1]:,.0f}", f"{rates[-1] / rates[0]:.2f}", f"{last - start:.1f}"
        print_row(f"{name}, {size} pixels, batch {batch_size}", title, *figures)


def main(data, images):
    device = choose_device()
    with tempfile.TemporaryDirectory() as scratch:
        data = data or generate(Path(scratch), images)
        print_heading(str(device), "Trainer", "Images a second", "Ratio", "Seconds")
        for case in CASES:
            compare(data, *case, device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--images", type=int, default=10_240, help="how many to generate")
    main(**vars(parser.parse_args()))
