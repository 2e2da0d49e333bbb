"""`tune` against a plain Ray Tune script, on the `fashion-mnist` preset's space.

    python benchmarks/search.py FOLDER_OF_IDX_FILES --images 2500 --trials 8

Both use HyperOpt, one CPU a trial, and the same training and validation images.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

import regraft
from regraft.data.sources import read_source
from regraft.events import LiveTable, listening
from regraft.search.ray_cluster import ray_at
from timing import print_heading, print_row, script, timed

VALIDATION_IMAGES, TEST_IMAGES = 2000, 100


def splits(data, images):
    listing = read_source(data)
    ends = np.cumsum([images, VALIDATION_IMAGES, TEST_IMAGES])
    parts = zip(("train", "validation", "test"), [0, *ends], ends, strict=False)
    return {name: (np.stack(listing.items[a:b]), listing.labels[a:b]) for name, a, b in parts}


def plain_trial(config, data):
    import timm
    import torch
    from ray import tune
    from torch.utils.data import DataLoader, TensorDataset

    def loader(split, **options):
        images, labels = map(torch.tensor, data[split])
        return DataLoader(TensorDataset(images[:, None] / 255, labels), **options)

    model = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=10, in_chans=1)
    torch.nn.init.xavier_uniform_(model.fc.weight)
    optimizer = torch.optim.Adam(model.parameters(), config["lr"])
    for _ in range(config["epochs"]):
        model.train()
        for images, labels in loader("train", batch_size=config["batch_size"], shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            right = sum(
                (model(x).argmax(1) == y).sum() for x, y in loader("validation", batch_size=256)
            )
        tune.report({"accuracy": float(right) / VALIDATION_IMAGES, "at": time.time()})


def plain_search(data, trials, seed):
    with ray_at(None), tempfile.TemporaryDirectory() as storage:
        from ray import tune
        from ray.tune.search.hyperopt import HyperOptSearch

        class Watching(tune.Callback):
            def on_trial_result(self, iteration, trials, trial, result, **_):
                reached.append((result["at"], result["accuracy"]))

        reached, searcher = [], HyperOptSearch(random_state_seed=seed)
        space = {
            "epochs": tune.randint(4, 10),
            "lr": tune.uniform(1e-4, 1e-3),
            "batch_size": tune.choice([32, 64, 128]),
        }
        tune.Tuner(
            tune.with_parameters(plain_trial, data=data),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="accuracy", mode="max", search_alg=searcher, num_samples=trials
            ),
            run_config=tune.RunConfig(storage_path=storage, verbose=0, callbacks=[Watching()]),
        ).fit()
    return reached


def regraft_search(data, trials, seed):
    def watch(event):
        for *_, figure in event.rows if isinstance(event, LiveTable) else ():
            if figure.endswith("%"):
                reached.append((time.time(), float(figure[:-1]) / 100))

    reached = []
    with listening(watch):
        regraft.tune(data, recipe="fashion-mnist", trials=trials, seed=seed, cpus_per_trial=1)
    return reached


SEARCHES = {"Plain Ray Tune script": plain_search, "Regraft": regraft_search}


def main(data, images, trials, seed, only):
    if only:
        print(json.dumps(SEARCHES[only](splits(data, images), trials, seed)))
        return

    print_heading("Search", "Best validation", "Seconds to the script's best", "Seconds in all")
    goal = None
    for name in SEARCHES:
        options, start = [f"--images={images}", f"--trials={trials}", f"--seed={seed}"], time.time()
        seconds, output = timed([*script("search.py"), data.resolve(), *options, "--only", name])
        reached = json.loads(output.splitlines()[-1])
        best = max(accuracy for _, accuracy in reached)
        goal = goal or best
        times = [at - start for at, accuracy in reached if accuracy >= goal - 1e-6]
        print_row(
            name, f"{best:.2%}", f"{min(times):.0f}" if times else "not reached", f"{seconds:.0f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=2500)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=SEARCHES, help="run one, and print when it reached what")
    main(**vars(parser.parse_args()))
