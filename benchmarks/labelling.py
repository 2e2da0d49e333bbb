"""How good is the model after so many actions in `regraft label`?

    python benchmarks/labelling.py DATA...

Each DATA has `train` and `test` class folders. The training images are labelled from nothing,
by a simulated user in the app and one by one in random order. Every model is a `fit` on those
labels, with the plan that it chose by default for all of them, and is scored on all of `test`.
"""

import argparse
import csv
import random
import statistics
import tempfile
from itertools import islice
from pathlib import Path

import regraft
from label_client import heap_of, started, users_labels, wait_until_read, work
from timing import images_in, print_heading, print_row

IN_THE_APP, ONE_BY_ONE = (25, 50, 100, 150), (50, 150, 300, 450, 700, 1000)


def accuracy(labels, data, folder, like):
    """`labels` are by path from `folder`."""
    rows = [(path, label, "train") for path, label in labels.items()]
    rows += [(path, Path(path).parent.name, "test") for path in images_in(data / "test")]
    with (folder / "scored.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    settings = {"data.guess_groups": False, "decisions.unknown_rate": 0}  # so all are scored
    options = {"out": tempfile.mkdtemp(dir=folder), "recipe": like, "settings": settings}
    try:
        run = regraft.fit(folder / "scored.csv", progress=False, **options)
    except regraft.InputError as error:
        if "that train lacks" not in str(error):
            raise
        return None, like
    with (run.folder / "predictions.csv").open() as file:
        return statistics.mean(
            r["likeliest"] == r["true"] for r in csv.DictReader(file)
        ), run.recipe


def in_the_app(folder, truth):
    with started(folder) as (client, _):
        wait_until_read(client)
        for done, _ in enumerate(islice(work(client, truth), max(IN_THE_APP)), start=1):
            if done in IN_THE_APP:
                yield done, users_labels(folder), client.get("/api/status").json()["estimate"]


def main(sets, seed):
    print_heading("Data", "Labelled", "Actions", "Labels", "Accuracy", "The app's estimate")
    for data in sets:
        with tempfile.TemporaryDirectory() as scratch:
            truth = heap_of(data / "train", folder := Path(scratch), seed)
            full, like = accuracy(truth, data, folder, None)
            print_row(data.name, "All", f"{len(truth):,}", f"{len(truth):,}", f"{full:.1%}", "")

            order = random.Random(seed).sample(sorted(truth.items()), len(truth))
            points = [("In the app", *point) for point in in_the_app(folder, truth)]
            points += [("One by one", count, dict(order[:count]), None) for count in ONE_BY_ONE]
            for how, actions, labels, estimate in points:
                reached, _ = accuracy(labels, data, folder, like)
                said = estimate and "{:.0%} to {:.0%}".format(*estimate["interval"])
                figure = "lacks a class" if reached is None else f"{reached:.1%}"
                print_row(data.name, how, f"{actions:,}", f"{len(labels):,}", figure, said or "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=lambda word: Path(word).resolve(), nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
