import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import regraft
from regraft.runs import loading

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
@pytest.mark.slow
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


@pytest.fixture(scope="module")
def exported_run(finished_run, tmp_path_factory):
    """Read only."""
    run = shutil.copytree(finished_run, tmp_path_factory.mktemp("exported") / "run")
    regraft.export(run, progress=False)
    return run


def confidences(model, photos, **options):
    return [answer.confidence for answer in regraft.predict(model, photos / "test", **options)]


def test_a_run_with_its_onnx_file_predicts_the_same_without_torch(
    exported_run, finished_run, photos
):
    command = [sys.executable, "-c", PREDICTING, exported_run, photos / "test"]
    has_torch, found = json.loads(subprocess.check_output(command))

    assert not has_torch
    assert found == pytest.approx(confidences(finished_run, photos), abs=1e-4)
    explained = confidences(exported_run, photos, plot="a.png", explain=True)
    assert explained == pytest.approx(found, abs=1e-4)


@pytest.mark.parametrize("changed", ["model.onnx", "model.safetensors", "exported.json"])
def test_an_onnx_file_does_not_stand_in_after_a_change(exported_run, fit, photos, changed):
    run, other = shutil.copytree(exported_run, Path("run")), fit(photos, size=48).folder
    if changed == "model.safetensors":
        shutil.copy(other / changed, run)
    else:
        content = (run / changed).read_bytes()
        (run / changed).write_bytes(content[:-150].ljust(len(content), b"\0"))
    alone = shutil.copy(run / "model.safetensors", "alone.safetensors")
    assert confidences(run, photos) == confidences(alone, photos)


@pytest.mark.slow
def test_an_int8_file_never_stands_in(exported_run, finished_run, photos):
    run = shutil.copytree(exported_run, Path("run"), ignore=shutil.ignore_patterns("*.onnx"))
    regraft.export(run, out=run / "model.onnx", int8=True, data=photos, progress=False)
    assert confidences(run, photos) == confidences(finished_run, photos)


@pytest.mark.parametrize(("system", "has_heat_maps"), [("darwin", True), ("linux", False)])
def test_many_images_go_to_torch_where_there_may_be_a_gpu(
    exported_run, monkeypatch, system, has_heat_maps
):
    monkeypatch.setattr(loading, "sys", SimpleNamespace(platform=system))
    monkeypatch.setenv("PATH", "")
    assert bool(loading.quickest_predictor(exported_run, None, 1000).explain) == has_heat_maps
    assert not loading.quickest_predictor(exported_run, None, 1).explain
