"""The examples in the README and the docs, run on a tiny network and a few pictures."""

import re
import runpy
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from typer.main import get_command
from typer.testing import CliRunner

import regraft
from pictures import picture, write_classes
from regraft.cli.app import COMMANDS, build_app

app = build_app()

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    pytest.param(
        language,
        block,
        id=f"{page.stem}-{number}",
        marks=[pytest.mark.slow]
        * bool(re.search(r"^guide|regraft\.tune\(|--devices|--budget|tflite", page.stem + block)),
    )
    for page in PAGES
    for number, (language, block) in enumerate(
        re.findall(
            r"^```(console|python|toml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S
        )
    )
    if (language == "toml" or "regraft" in block) and page.stem != "tutorial"
]
# These need a download, a cluster, a GPU or a person, or take long. Their options are only parsed.
OUT_OF_REACH = re.compile(
    r"cifar10|fashion-mnist|imagenet/|shards/|--address|--devices 8|regraft serve|--budget 30m"
    r"|regraft label|labels\.csv|regraft tune"
)


@pytest.fixture
def _examples(finished_run, exported_file, photos):
    """The files that the examples speak of."""
    shutil.copytree(photos, "photos")
    write_classes(Path("photos/train"), {"grey": 60}, names={"grey": "defect"})
    shutil.copytree(photos / "test" / "red", "new")
    picture("red", 5).save("new/a.jpg")
    picture("red", 5).save("a.jpg")
    write_classes(Path("checks"), {"red": 3, "blue": 3}, first_seed=900)
    torch.save(timm.create_model("test_resnet").state_dict(), "old.pth")
    Path("space.toml").write_text('"train.lr" = [0.001, 0.002]')


def run(line, tiny_resnet):
    arguments = shlex.split(line.split(" > ")[0], comments=True)[1:]
    verb = arguments[0]
    if OUT_OF_REACH.search(line):
        get_command(app).commands[verb].make_context(verb, arguments[1:])
        return

    arguments = [
        re.sub(
            r"^(resnet\d+|convnext_tiny)\b.*",
            "test_resnet" if "old.pth" in line else tiny_resnet,
            a,
        )
        for a in arguments
    ]
    if verb in ("fit", "compare") and "--from runs" not in line:
        arguments += ["--size=32"] + ([] if "--model" in line else ["--model", tiny_resnet])
    extras = {
        "embed": [] if "--model" in line else ["--model", tiny_resnet, "--size=32"],
        "inspect": [f"--set=model.name={tiny_resnet}", "--set=input.size=32"],
    }
    result = CliRunner().invoke(app, arguments + extras.get(verb, []), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


@pytest.mark.usefixtures("_examples")
@pytest.mark.parametrize(("language", "block"), BLOCKS)
def test_an_example_works(language, block, finished_run, exported_file, tiny_resnet, monkeypatch):
    if not re.match(r"[^\n]*fit photos/(?!.*--from)|import regraft", block):
        shutil.copytree(finished_run, "runs/photos-1")
    if "regraft tune" in block:  # which is only parsed
        shutil.copytree(finished_run, "runs/search")
    if "--out model.onnx" not in block:
        shutil.copy(exported_file, "model.onnx")

    if language == "toml":
        from regraft.search.space import read_space

        Path("a.toml").write_text(block)
        assert read_space("a.toml")
    elif language == "console":
        lines = re.findall(r"^\$ .*?\b(regraft (?:\w+).*)", block, re.M)
        assert lines or "pip" in block
        for line in lines:
            run(line, tiny_resnet)
    else:
        small = {"model": tiny_resnet, "size": 32, "progress": False}
        monkeypatch.setattr(regraft, "fit", partial(regraft.fit, **small), raising=False)
        monkeypatch.setattr(regraft, "tune", partial(regraft.tune, **small), raising=False)
        exec(block, names := python_names())
        assert names
        assert list(Path("runs").iterdir())


def python_names():
    paths = sorted(Path("photos/test").rglob("*.png"))
    images, labels = (
        [picture(p.parent.name, i) for i, p in enumerate(paths)],
        [p.parent.name for p in paths],
    )
    pairs = list(zip(images, labels, strict=True))
    return {
        "regraft": regraft,
        "pil_image": images[0],
        "rgb_array": np.asarray(images[0]),
        "images": images,
        "labels": labels,
        "dataset": torch.utils.data.Subset(pairs, range(0, len(pairs), 2)),
        "other": torch.utils.data.Subset(pairs, range(1, len(pairs), 2)),
        "frame": pd.DataFrame({"image": map(str, paths), "label": labels, "split": "train"}),
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_ends_with_an_example_that_parses(name):
    text = CliRunner().invoke(app, [name, "--help"], env={"COLUMNS": "200"}).stdout
    examples = re.findall(rf"Example: regraft {name}(.*)", text)

    assert examples
    assert "<bool>" not in text
    for example in examples:
        get_command(app).commands[name].make_context(name, shlex.split(example.split(" > ")[0]))


def test_the_python_reference_is_up_to_date():
    page = runpy.run_path(str(ROOT / "scripts" / "python_page.py"))["page"]()
    assert (ROOT / "docs" / "python.md").read_text(encoding="utf-8") == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, section in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists()
        if section:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert section in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
