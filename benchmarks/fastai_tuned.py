"""fastai as a practised user runs it: all layers, one cycle, weighted classes.

    python benchmarks/fastai_tuned.py DATA --size 128 --lr 1e-3 --epochs 10 --flips mirror

With --trial it trains on part of train/ and scores on another part, to choose the rate.
With --seconds, the one cycle follows the clock, and the process ends at about that time.
"""

import time

BEGAN = time.perf_counter()

# ruff: noqa: E402
import argparse
import json
import random
from pathlib import Path

import torch
from fastai.vision.all import (
    Callback,
    CancelFitException,
    CategoryBlock,
    CrossEntropyLossFlat,
    DataBlock,
    ImageBlock,
    IndexSplitter,
    Resize,
    apply_init,
    aug_transforms,
    create_head,
    get_image_files,
    parent_label,
    set_seed,
    vision_learner,
)

from fastai_peer import SkipValidation, fast_arithmetic

TRIAL_IMAGES = 700, 300  # to train on, and to score
SCORING_COST = 0.3  # of an image's training time


class OnTheClock(Callback):
    """Gives the schedule the share of the time that has passed, in place of that of the steps."""

    order = -1

    def __init__(self, deadline, scored):
        self.deadline, self.scored, self.seen = deadline, scored, 0

    def before_fit(self):
        self.start = time.perf_counter()

    def before_batch(self):
        spent = time.perf_counter() - self.start
        scoring = SCORING_COST * self.scored * spent / max(self.seen, 1) if self.seen > 100 else 0
        self.learn.pct_train = spent / max(self.deadline - self.start - scoring, 1e-3)
        if self.pct_train >= 1:
            raise CancelFitException
        self.seen += len(self.y)


def loaders_for(data, size, flips, trial):
    other = next(f for f in sorted(data.iterdir()) if f.is_dir() and f.name != "train")
    training, scored = sorted(get_image_files(data / "train")), sorted(get_image_files(other))
    if trial:
        random.Random(0).shuffle(training)
        held = min(TRIAL_IMAGES[1], len(training) // 4)
        training, scored = training[held:][: TRIAL_IMAGES[0]], training[:held]
    files = training + scored
    block = DataBlock(
        (ImageBlock, CategoryBlock(vocab=sorted({parent_label(file) for file in files}))),
        get_y=parent_label,
        splitter=IndexSplitter(range(len(training), len(files))),
        item_tfms=Resize(size, "squish"),
        batch_tfms=aug_transforms(do_flip=flips != "none", flip_vert=flips == "all", max_warp=0),
    )
    return block.dataloaders(files, bs=32, num_workers=0)  # on two cores, workers slow it


def cut_to(depth, learner):
    """Keep so many stages, under a new head of fastai's usual form."""
    body = learner.model[0]
    body.model.prune_intermediate_layers([depth])
    width = body.model.feature_info[depth]["num_chs"]
    learner.model[1] = create_head(width, learner.dls.c)
    apply_init(learner.model[1], torch.nn.init.kaiming_normal_)
    learner.create_opt()


def main(data, model, depth, size, lr, epochs, seconds, flips, trial):
    set_seed(0)
    loaders = loaders_for(data, size, flips, trial)
    labels = torch.tensor([loaders.vocab.o2i[parent_label(file)] for file in loaders.train.items])
    weights = 1 / labels.bincount(minlength=loaders.c).clamp(min=1)
    learner = vision_learner(
        loaders,
        model,
        loss_func=CrossEntropyLossFlat(weight=weights.to(loaders.device)),
        cbs=fast_arithmetic(),
    )
    if depth:
        cut_to(depth, learner)
    learner.unfreeze()
    clock = [OnTheClock(BEGAN + seconds, len(loaders.valid.items))] if seconds else []
    with learner.no_bar(), learner.no_logging():
        start = time.perf_counter()
        learner.fit_one_cycle(10_000 if seconds else epochs, lr, cbs=[SkipValidation(), *clock])
        training = time.perf_counter() - start
        probabilities, truth = learner.get_preds()

    right = (probabilities.argmax(1) == truth).float()
    balanced = torch.stack([right[truth == label].mean() for label in truth.unique()]).mean()
    done = clock[0].seen / len(labels) if seconds else epochs
    figures = {"epochs": done, "seconds_an_image": training / (done * len(labels))}
    print(json.dumps({"balanced_accuracy": float(balanced), **figures}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="resnet18.tv_in1k")
    parser.add_argument("--depth", type=int)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--flips", choices=["none", "mirror", "all"], default="none")
    parser.add_argument("--trial", action="store_true")
    main(**vars(parser.parse_args()))
