"""fastai's `fine_tune` on its best fair footing: bf16, channels-last, no validation passes.

python benchmarks/fastai_peer.py photos/ resnet18.tv_in1k --epochs 3 --size 224
"""

import argparse
import json
from pathlib import Path

import torch
from fastai.callback.channelslast import ChannelsLast
from fastai.vision.all import (
    Callback,
    CancelValidException,
    FlipItem,
    ImageDataLoaders,
    Resize,
    vision_learner,
)

from precision import HAS_BF16


class Autocast(Callback):
    """fastai's own mixed precision is for CUDA only."""

    def before_batch(self):
        self.context = torch.autocast(self.dls.device.type, torch.bfloat16)
        self.context.__enter__()

    def after_pred(self):
        self.context.__exit__(None, None, None)
        self.learn.pred = self.pred.float()


def fast_arithmetic():
    return [ChannelsLast(), Autocast()] if HAS_BF16 else [ChannelsLast()]


class SkipValidation(Callback):
    def before_validate(self):
        raise CancelValidException


def main(data, model, epochs, size):
    other = next(f.name for f in sorted(data.iterdir()) if f.is_dir() and f.name != "train")
    transforms = [Resize(size), FlipItem()]
    loaders = ImageDataLoaders.from_folder(
        data, valid=other, item_tfms=transforms, bs=32, num_workers=2
    )
    learner = vision_learner(loaders, model, cbs=fast_arithmetic())
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(epochs, cbs=SkipValidation())
        probabilities, labels = learner.get_preds()
    print(json.dumps({"accuracy": float((probabilities.argmax(1) == labels).float().mean())}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--size", type=int, default=224)
    main(**vars(parser.parse_args()))
