"""The tutorial from start to end, with the default network, against the results that it shows."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from regraft.cli.app import build_app

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.usefixtures("default_weights")
def test_the_tutorial_gives_what_it_shows():
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    runpy.run_path(str(ROOT / "examples" / "sample_images.py"), run_name="__main__")
    shown, printed = {}, {}
    for line, output in re.findall(r"^\$ regraft (.*?)\n(.*?)^```", page, re.M | re.S):
        result, verb = CliRunner().invoke(build_app(), shlex.split(line)), line.split()[0]
        assert result.exit_code == 0, result.stderr
        shown[verb], printed[verb] = output, result.stdout.replace("\\", "/")

    def labels(text):
        return dict(line.split()[:2] for line in text.splitlines())

    low, high = map(float, re.search(r"interval (\S+)% to (\S+)%", shown["fit"]).groups())
    assert low <= float(re.search(r"Accuracy (\S+)%", printed["fit"])[1]) <= high
    assert set(shown["inspect"].splitlines()) <= set(printed["inspect"].splitlines())
    ours, theirs = labels(printed["predict"]), labels(shown["predict"])
    assert ours["new/blank.png"] == "(unknown)"
    assert len(theirs.items() - ours.items()) <= 1  # a slower machine may choose another plan
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
