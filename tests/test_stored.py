"""What a release stored opens in every later one. Never regenerate the files in `stored/`."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import regraft
from regraft.data.catalog import Catalog

STORED = sorted((Path(__file__).parent / "stored").iterdir())


def pictures_of(folder):
    with np.load(folder / "pictures.npz") as saved:
        return {split: (saved[split], saved[f"{split}_labels"]) for split in ("train", "test")}


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_the_model_file_alone_gives_the_answers_that_it_gave(folder):
    with (folder / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    predictor = regraft.load(shutil.copy(folder / "model.safetensors", "."))
    answers = predictor.predict(pictures_of(folder)["test"][0])

    assert [answer.label for answer in answers] == [row["label"] for row in rows]
    for answer, row in zip(answers, rows, strict=True):
        stated = {name: float(row[f"p({name})"]) for name in predictor.classes}
        assert answer.probabilities == pytest.approx(stated, abs=0.005)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_the_run_opens_replays_and_is_built_on(folder):
    run, data = regraft.Run(shutil.copytree(folder, "run")), pictures_of(folder)
    catalog = Catalog.load(run.folder / "catalog.json.gz")
    assert (len(catalog.listing), len(run.history), run.metrics.images) == (36, 1, 9)

    replay = regraft.fit(data, recipe=run, device="cpu", progress=False)
    child = regraft.fit(data, start_from=run, epochs=1, device="cpu", progress=False)
    assert replay.recipe == run.recipe
    assert child.metrics.classes == run.metrics.classes
    assert regraft.evaluate(run, data["train"], progress=False).role == "trained on"
