"""A simulated user of `regraft label`, who knows every true label and uses the app's own API."""

import csv
import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import httpx

from timing import images_in


def heap_of(classes, folder, seed=0):
    """Copy class folders into one, under names that say nothing. Gives the label by new path."""
    paths = list(map(Path, images_in(classes)))
    random.Random(seed).shuffle(paths)
    (folder / "heap").mkdir(parents=True)
    names = [f"heap/{random.Random(f'{seed} {p}').getrandbits(48):012x}{p.suffix}" for p in paths]
    for path, name in zip(paths, names, strict=True):
        shutil.copyfile(path, folder / name)
    return {name: path.parent.name for path, name in zip(paths, names, strict=True)}


@contextmanager
def started(folder, data="heap", **environment):
    """The real command, with the table `labels.csv` in `folder`. Gives a client and the process."""
    command = [sys.executable, "-m", "regraft", "label", data, "--port", "0"]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=os.environ | environment, **options) as process:
        try:
            url = next(m[0] for line in process.stderr if (m := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client, process
        finally:
            process.terminate()
            process.communicate()


def users_labels(folder):
    with (folder / "labels.csv").open() as file:
        return {r["path"]: r["label"] for r in csv.DictReader(file) if r["source"] == "user"}


def wait_until_read(client):
    while client.get("/api/status").json()["unread"]:
        time.sleep(0.5)


def next_page(client, turn):
    return client.post("/api/page", json={"turn": turn}).raise_for_status().json()


def actions_on(page, truth):
    """One for each image that is corrected, and then one to confirm or name all the others."""
    tiles = page["tiles"]
    labels = [truth[tile["path"]] for tile in tiles]
    if page["kind"] == "group":
        shown = [Counter(labels).most_common(1)[0][0]] * len(tiles)
    else:
        sets = (t["decision"]["labels"] if t["decision"] else t["suggestion"] for t in tiles)
        shown = [names and names[0] for names in sets]

    wrong, right = [], []
    for tile, label, proposed in zip(tiles, labels, shown, strict=True):
        after = {"labels": [label], "suggested": tile["suggested"]}
        edit = {"id": tile["id"], "before": tile["decision"], "after": after}
        (right if label == proposed else wrong).append(edit)
    return [[edit] for edit in wrong] + [right] * bool(right)


def work(client, truth):
    """Gives each action's edits, once the app has saved them."""
    turn = 0
    while (page := next_page(client, turn))["tiles"]:
        for edits in actions_on(page, truth):
            yield client.post("/api/edits", json=edits).raise_for_status().json()["edits"]
        turn += 1
