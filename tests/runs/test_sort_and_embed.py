"""`predict` into folders, and `embed`."""

import ntpath
import os
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import regraft
from pictures import picture, write_classes
from regraft.inference.sorting import Sorter, folder_names


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*.png")}


def test_sorting_copies_each_image_once_and_overwrites_nothing(finished_run):
    for folder, seed in (("new/a", 7000), ("new/b", 7001), ("sorted/red", 7002)):
        os.makedirs(folder)
        picture("red", seed).save(f"{folder}/1.png")
    Image.new("RGB", (40, 40)).save("new/black.png")
    Path("new/broken.png").write_text("no image")
    before, there = files_in("new"), files_in("sorted")
    for _ in range(2):
        regraft.predict(finished_run, "new", sort="sorted", progress=False)

    after = files_in("sorted")
    assert (files_in("new"), after["red/1.png"]) == (before, there["red/1.png"])
    assert after.pop("_unknown/black.png") == before["black.png"]
    assert sorted(after.values()) == sorted([before["a/1.png"], before["b/1.png"], *there.values()])


def test_copies_inside_the_input_are_not_predicted_again(finished_run):
    data = write_classes(Path("new"), {"red": 2})
    for _ in range(2):
        assert len(regraft.predict(finished_run, data, sort="new/sorted", progress=False)) == 2


def test_unsure_images_and_those_with_several_labels_or_none():
    picture("red", 0).save("a.png")
    sorter = Sorter(Path("out"), ["x", "../y"])
    for labels in (None, (), ("x", "../y")):
        sorter.add(regraft.Prediction("a.png", labels=labels))
    assert set(files_in("out")) == {
        f"{name}/a.png" for name in ("_unsure", "_no_label", "x", "_._y")
    }


@given(st.sets(st.text("aA./\\: \0é", max_size=4) | st.sampled_from(["nul", "COM1.x", "_unsure"])))
def test_each_class_gets_a_folder_of_its_own_on_any_system(classes):
    names = list(folder_names(sorted(classes)).values())
    assert len({name.casefold() for name in [*names, "_unsure"]}) == len(classes) + 1
    assert not any(ntpath.isreserved(n) or PureWindowsPath(n).parts != (n,) for n in names)


def test_embeddings_are_the_backbones_own_features(tiny_resnet, finished_run):
    data = write_classes(Path("new"), {"red": 2, "blue": 2})
    (data / "broken.png").write_text("no image")
    found = regraft.embed(data, out="a.npz", model=tiny_resnet, size=32, progress=False)
    of_run = regraft.embed(found.paths, model=finished_run, progress=False)

    net, spec = (
        timm.create_model(f"local-dir:{tiny_resnet}", pretrained=True),
        finished_run.model.spec,
    )
    pixels = np.stack([spec.framing(path) for path in found.paths]) / 255
    net.eval().reset_classifier(0)
    expected = net(torch.tensor((pixels - spec.mean) / spec.std).float().permute(0, 3, 1, 2))
    with np.load("a.npz") as saved:
        assert saved["paths"].tolist() == found.paths
        for embeddings in (saved["embeddings"], of_run.embeddings):
            assert embeddings == pytest.approx(expected.detach().numpy(), abs=1e-3)
    assert [entry.path for entry in found.skipped] == [str(data / "broken.png")]


def test_embed_overwrites_no_other_arrays():
    np.savez("precious.npz", weights=np.ones(3))
    with pytest.raises(regraft.InputError, match="would overwrite"):
        regraft.embed("anything", out="precious.npz")
