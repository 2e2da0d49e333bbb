import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import regraft

LOADING = """
import json, sys, torch, regraft
from regraft.runtime.allocator import keep_freed_memory

def state():
    return torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled()

torch.set_num_threads(64)
before = state()
regraft.load(sys.argv[1]).predict(sys.argv[2])
packages = {name.split(".")[1] for name in sys.modules if name.startswith("regraft.")}
print(json.dumps([state() == before, keep_freed_memory.cache_info().misses, sorted(packages)]))
"""


@pytest.mark.parametrize("model", ["finished_run", "tiny_resnet"])
def test_loading_a_model_leaves_the_process_alone_and_imports_no_training(model, photos, request):
    command = [sys.executable, "-c", LOADING, request.getfixturevalue(model), photos / "test"]
    unchanged, tunings, packages = json.loads(subprocess.check_output(command))

    assert (unchanged, tunings) == (True, 0)
    assert not {"training", "probing", "planning"} & set(packages)


PREDICTING = """
import json, sys, regraft
answers = regraft.predict(*sys.argv[1:])
print(json.dumps(["torch" in sys.modules, [answer.confidence for answer in answers]]))
"""


@pytest.fixture
def exported_run(finished_run, exported_file):
    shutil.copytree(finished_run, "run")
    shutil.copy(exported_file, "run/model.onnx")
    return Path("run")


def confidences(model, photos, **options):
    return [answer.confidence for answer in regraft.predict(model, photos / "test", **options)]


def test_a_run_with_its_onnx_file_predicts_the_same_without_torch(
    exported_run, finished_run, photos
):
    command = [sys.executable, "-c", PREDICTING, exported_run, photos / "test"]
    has_torch, found = json.loads(subprocess.check_output(command))

    assert not has_torch
    assert found == pytest.approx(confidences(finished_run, photos), abs=1e-4)
    assert confidences(exported_run, photos, plot="a.png", explain=True) == pytest.approx(found)


def test_only_an_exact_export_of_that_very_model_stands_in(exported_run, fit, photos):
    other = fit(photos, size=48)
    expected = confidences(other, photos)
    shutil.copy(exported_run / "model.onnx", other.folder)
    assert confidences(other, photos) == expected

    (other.folder / "model.onnx").write_bytes(b"cut short")
    assert confidences(other, photos) == expected

    (other.folder / "model.onnx").unlink()
    regraft.export(other, out=other.folder / "model.onnx", int8=True, progress=False)
    assert confidences(other, photos) == expected
