"""Labelling sessions on generated pictures, whose features are their colours."""

import csv
from pathlib import Path

import numpy as np

from pictures import COLOURS, picture
from regraft.labelling.images import gather
from regraft.labelling.knowledge import Groupings
from regraft.labelling.label_file import Decision, LabelFile
from regraft.labelling.points import PointMaker
from regraft.labelling.session import Edit, Session
from regraft.recipe.schema import Data


def write_heap(each=12, colours=("blue", "green", "red")):
    Path("heap").mkdir()
    for colour in colours:
        for seed in range(each):
            picture(colour, seed, (12, 10)).save(f"heap/{colour}_{seed}.png")
    return Path("heap")


def colour_of(path):
    return next(colour for colour in COLOURS if Path(path).name.startswith(colour))


def session_on(data, noise=0.1, ignore_labels=False):
    """With the table `labels.csv`, and every image read."""
    table = LabelFile(Path("labels.csv").resolve())
    session = Session(table, gather(Path(data), table, Data(), ignore_labels))
    features = np.array([[colour_of(key) == c for c in COLOURS] * 4 for key in session.keys])
    features = features + np.random.default_rng(0).normal(0, noise, features.shape)
    rows = np.arange(len(features))
    points = PointMaker(len(rows), [16]).add(rows, np.float32(features))
    session.learn(points=points, groupings=Groupings(rows, rows))
    return session


def give(session, labels):
    """`labels` are by path: a name, several, or None to leave the image out."""
    edits = []
    for path, names in labels.items():
        row = session.keys.index(path)
        after = Decision((names,) if isinstance(names, str) else names)
        edits.append(Edit(session.ids[row], session.known.decisions[row], after))
    return session.edit(edits)


def table_rows():
    with open("labels.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def saved():
    return {row["path"]: row["label"] for row in table_rows() if row["source"] == "user"}
