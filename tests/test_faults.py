"""Whatever goes wrong around a run, it ends in the right result or a clear error."""

import os
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import regraft
from pictures import picture
from regraft.errors import InputError
from regraft.events import Progress, listening
from regraft.recipe.schema import Probe, Recipe, Train
from regraft.storage import atomic_write, cache_root
from regraft.training import learner

RECIPE = Recipe(
    stages=[Probe(penalties=1e9), Train(epochs=2, batch_size=10, lr=0.003)], metric="loss"
)


@pytest.fixture(scope="module")
def undisturbed(fit, photos, tmp_path_factory):
    return fit(photos, recipe=RECIPE, out=tmp_path_factory.mktemp("run"))


def assert_same(run, other):
    assert (
        Path(run, "model.safetensors").read_bytes() == Path(other, "model.safetensors").read_bytes()
    )
    assert regraft.Run(run).metrics.loss == other.metrics.loss


def at(job, done, action):
    return listening(
        lambda e: isinstance(e, Progress) and (e.job, e.done) == (job, done) and action()
    )


def interrupt():
    raise KeyboardInterrupt


def flip_a_bit(path, where):
    content = bytearray(path.read_bytes())
    content[int(where * len(content))] ^= 0x10
    path.write_bytes(content)


@contextmanager
def files_limited_to(size):
    """Writing past it fails as it does on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("size", [500, 30_000, 1_000_000])
def test_a_full_disk_is_named_and_the_run_resumes(fit, photos, undisturbed, size):
    with pytest.raises(regraft.RegraftError, match="Cannot write"), files_limited_to(size):
        fit(photos, recipe=RECIPE, out="run")

    assert not [*Path("run").rglob("*.partial"), *Path("run").glob("metrics.json")]
    assert_same(fit(photos, recipe=RECIPE, out="run", resume=True), undisturbed)


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_cache_changes_nothing(fit, photos, undisturbed, seed):
    fit(photos, recipe=RECIPE)
    places = random.Random(seed)
    for shard in cache_root().rglob("*.rows"):
        flip_a_bit(shard, places.choice([places.random(), 0.9995]))
    assert_same(fit(photos, recipe=RECIPE), undisturbed)


def test_a_cache_that_is_cleared_mid_run_changes_nothing(fit, photos, undisturbed):
    with at("Training", 2, lambda: regraft.cache(clear=True)):
        assert_same(fit(photos, recipe=RECIPE), undisturbed)


@pytest.mark.skipif(os.name == "nt" or os.geteuid() == 0, reason="permissions do not bind")
def test_read_only_data_and_cache(fit, photos, undisturbed):
    data = shutil.copytree(photos, "data")
    fit(data, size=48)
    subprocess.run(["chmod", "-R", "a-w", data, cache_root()], check=True)
    assert_same(fit(data, recipe=RECIPE), undisturbed)


@pytest.mark.parametrize("where", [0.3, 0.8])
def test_a_damaged_checkpoint_is_refused(fit, photos, undisturbed, where):
    with at("Training", 8, interrupt), pytest.raises(KeyboardInterrupt):
        fit(photos, recipe=RECIPE, out="run")
    flip_a_bit(checkpoint := Path("run/checkpoints/last.pt"), where)

    with pytest.raises(InputError, match="damaged"):
        fit(photos, recipe=RECIPE, out="run", resume=True)
    checkpoint.unlink()
    assert_same(fit(photos, recipe=RECIPE, out="run", resume=True), undisturbed)


@pytest.mark.parametrize("where", [0, 0.0002, 0.5, 0.9999])
def test_a_damaged_model_file_is_refused(undisturbed, where):
    flip_a_bit(Path(shutil.copy(undisturbed.folder / "model.safetensors", ".")), where)
    with pytest.raises(InputError, match=r"damaged|not a whole"):
        regraft.load("model.safetensors")


@pytest.mark.parametrize(
    "name", ["catalog.json.gz", "recipe.toml", "history.jsonl", "metrics.json"]
)
def test_a_run_file_that_was_cut_short_is_named(fit, photos, undisturbed, name):
    path = Path(shutil.copytree(undisturbed, "run"), name)
    path.write_bytes(path.read_bytes()[:19])
    with pytest.raises(InputError, match=r"run"):
        repr([(run := fit(photos, recipe=RECIPE, out="run", resume=True)).metrics, run.history])


@pytest.mark.parametrize("cached", [True, False])
def test_a_file_that_changes_mid_run_is_never_mixed_in(
    fit, photos, undisturbed, monkeypatch, cached
):
    data = Path(shutil.copytree(photos, "data"))
    monkeypatch.setenv("REGRAFT_CACHE_GB", str(int(cached)))
    with at("Training", 2, lambda: picture("blue", 1).save(data / "test/red/red1000.png")):
        if cached:
            assert_same(fit(data, recipe=RECIPE), undisturbed)
        else:
            with pytest.raises(regraft.RegraftError, match="changed during the run"):
                fit(data, recipe=RECIPE)


def test_statistics_that_overflow_are_never_saved(fit, photos, monkeypatch):
    def poison(self, steps_done):
        if steps_done == 7:
            self.model.backbone.net.bn1.running_var[0] = float("inf")

    monkeypatch.setattr(learner.Learner, "update_average", poison)
    with pytest.raises(regraft.RegraftError, match=r"no longer numbers.*last good checkpoint"):
        fit(photos, recipe=RECIPE, out="run")
    assert not Path("run/model.safetensors").exists()


def test_fp16_resumes_with_its_scaler(fit, photos):
    options = {"recipe": RECIPE, "settings": {"precision": "fp16", "train.layers": "head"}}
    with at("Training", 8, interrupt), pytest.raises(KeyboardInterrupt):
        fit(photos, out="run", **options)
    assert_same(fit(photos, out="run", resume=True, **options), fit(photos, **options))


def test_a_run_resumes_in_another_precision(fit, photos):
    with at("Training", 8, interrupt), pytest.raises(KeyboardInterrupt):
        fit(
            photos, recipe=RECIPE, out="run", settings={"precision": "fp16", "train.layers": "head"}
        )
    run = fit(photos, out="run", resume=True, settings={"precision": "fp32"})
    assert (run.recipe.precision, len(run.history)) == ("fp32", 3)


def test_an_export_sweeps_up_after_one_that_was_killed(undisturbed):
    killed = atomic_write(Path("a.onnx"))
    killed.__enter__().touch()
    regraft.export(undisturbed, out="a.onnx", progress=False)
    assert [path.name for path in Path().iterdir()] == ["a.onnx"]


SPAWNING = """
import multiprocessing, sys, regraft, regraft.parallel
multiprocessing.set_start_method("spawn")
regraft.parallel._PROCESSES_FROM = 1
regraft.fit(sys.argv[1], recipe=sys.argv[2], out=sys.argv[3], device="cpu", progress=False)
"""


@pytest.mark.slow
def test_unguarded_scripts_under_spawn_share_a_cache_and_never_a_folder(photos, undisturbed):
    Path("script.py").write_text(SPAWNING)
    commands = ([sys.executable, "script.py", photos, undisturbed, out] for out in "aab")
    runs = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]
    errors = [run.communicate(timeout=300)[1] for run in runs]

    assert sorted(run.returncode for run in runs) == [0, 0, 1]
    assert "InputError" in "".join(errors)
    assert_same("a", undisturbed)
    assert_same("b", undisturbed)
