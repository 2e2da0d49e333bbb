"""Several processes against one, on gloo over loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import torch

import regraft
from pictures import write_splits
from regraft.errors import InputError
from regraft.events import Note, Progress, listening
from regraft.recipe.files import as_toml
from regraft.recipe.schema import Augment, Recipe, Train
from regraft.runtime.launch import launch

# 48 training images in batches of 23 leave one of 2, which the first process has no share of.
RECIPE = Recipe(
    precision="fp32",
    augment=Augment(mirror=True, crop_area=(0.5, 1), hue=0.02, mixup=0.2),
    stages=[
        Train(epochs=3, batch_size=23, optimizer="sgd", lr=0.01, ema=0.5, checkpoint_seconds=0)
    ],
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_splits(tmp_path_factory.mktemp("data"), train=19, test=5)


@pytest.fixture(scope="module")
def alone(fit, data, tiny_vit, tmp_path_factory):
    recipe = RECIPE.changed(data={"choice_fraction": 8 / 57})
    return fit(data, model=tiny_vit, recipe=recipe, out=tmp_path_factory.mktemp("alone"))


def assert_same_within_rounding(run, other):
    ours, theirs = (safetensors.torch.load_file(Path(r, "model.safetensors")) for r in (run, other))
    for name in [name for name in ours if name.startswith("novelty.")]:
        # These follow from small differences between features, and an axis has either sign.
        torch.testing.assert_close(
            ours.pop(name).norm(), theirs.pop(name).norm(), rtol=0.03, atol=0
        )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=5e-3)

    run, other = regraft.Run(run), regraft.Run(other)
    assert (run.metrics.images, run.metrics.accuracy) == (15, other.metrics.accuracy)
    losses = [[(e.train_loss, e.validation_loss) for e in r.history] for r in (run, other)]
    torch.testing.assert_close(*losses, atol=1e-4, rtol=1e-3)


def test_two_processes_train_what_one_does_and_listen_only_on_loopback(data, alone):
    hosts = set()

    def look(event):
        if isinstance(event, Progress) and event.job == "Training":
            processes = [psutil.Process(), *psutil.Process().children()]
            hosts.update(c.laddr.ip for p in processes for c in p.net_connections())

    with listening(look):
        run = regraft.fit(data, recipe=alone, device="cpu", devices=2, progress=False)

    assert_same_within_rounding(run, alone)
    assert hosts
    assert hosts <= {"127.0.0.1", "::1"} or sys.platform == "win32"


@pytest.mark.slow
def test_a_probe_shares_out_its_images_and_counts_each_once(fit, data, events):
    two = fit(data, devices=2, settings={"precision": "fp32"})
    read = {event.job: event.total for event in events if isinstance(event, Progress)}
    one = fit(data, settings={"precision": "fp32"})

    assert (read["Reading images"], read["Extracting features"], read["Scoring test"]) == (
        36,
        28,
        7,
    )
    assert (two.metrics.images, two.metrics.accuracy) == (15, one.metrics.accuracy)
    assert two.metrics.loss == pytest.approx(one.metrics.loss, abs=1e-3)


@pytest.mark.slow
def test_killing_one_loses_only_its_step_and_the_run_resumes_on_one_device(data, alone, events):
    def kill_the_helper(event):
        if event == Progress("Training", 5, 9):
            (helper,) = (
                p for p in psutil.Process().children() if "runtime.launch" in str(p.cmdline())
            )
            helper.kill()

    options = {"recipe": alone, "device": "cpu", "out": "run", "resume": True, "progress": False}
    with listening(kill_the_helper), pytest.raises(regraft.RegraftError, match="Another process"):
        regraft.fit(data, devices=2, **options)
    resumed = regraft.fit(data, **options)

    assert {Note("Resuming from step 4."), Note("Resuming from step 5.")} & {*map(note_of, events)}
    assert_same_within_rounding(resumed, alone)


@pytest.mark.slow
def test_rehearsing_a_step_leaves_batch_norm_alone(fit, data):
    stage = Train(epochs=2, batch_size=57, keep="last")
    run = fit(data, recipe=Recipe(stages=[stage]), devices=2)
    assert run.model.backbone.net.bn1.num_batches_tracked == 2


def note_of(event):
    return event if isinstance(event, Note) else None


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
@pytest.mark.slow
def test_two_torchrun_nodes_with_their_own_caches_and_disks(data, alone, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    nodes = []
    for rank in "01":
        folder = tmp_path / rank
        folder.mkdir()
        (folder / "recipe.toml").write_text(as_toml(alone.recipe))
        launch = [
            "--nnodes=2",
            f"--node-rank={rank}",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
        ]
        command = [
            "-m",
            "regraft",
            "fit",
            data,
            "--recipe=recipe.toml",
            "--device=cpu",
            "--out=run",
            "--json",
        ]
        settings = {
            "REGRAFT_CACHE": str(folder / "cache"),
            "GLOO_SOCKET_IFNAME": "lo",
            "LOKY_MAX_CPU_COUNT": "1",
        }
        nodes.append(
            subprocess.Popen(
                [sys.executable, "-m", "torch.distributed.run", *launch, *command],
                cwd=folder,
                env=os.environ | settings,
                stdout=subprocess.PIPE,
            )
        )
    first, second = (node.communicate(timeout=200)[0] for node in nodes)

    assert (json.loads(first)["images"], second, [n.returncode for n in nodes]) == (15, b"", [0, 0])
    assert not (tmp_path / "1" / "run").exists()
    assert_same_within_rounding(tmp_path / "0" / "run", alone)


@pytest.mark.slow
def test_batch_norm_trains_on_shares(fit, data):
    """Each share has 12 images, and 2 × 2 places in the last map. On fewer, batch norm is noise."""
    stage = Train(epochs=20, batch_size=24, lr=0.003, schedule="cosine", keep="last")
    run = fit(data, recipe=Recipe(stages=[stage]), size=64, devices=2)

    assert run.history[-1].train_loss < run.history[0].train_loss / 3
    assert run.model.backbone.net.bn1.num_batches_tracked >= 30
    assert run.metrics.accuracy > 0.9


LEAVING = """
import pathlib, torch
from regraft.runtime.distributed import connected, replicated
from regraft.runtime.group import ProcessGroup

with connected(ProcessGroup(), pathlib.Path("meeting")):
    import timm
    model = replicated(torch.nn.Linear(1, 1), ProcessGroup(size=2), may_skip_layers=False)
    model.cycle = [model]
    del model
names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
print(sum("gloo" in name for name in names))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' names")
@pytest.mark.slow
def test_no_gloo_thread_outlives_the_group_to_abort_the_process_at_exit():
    done = subprocess.run([sys.executable, "-c", LEAVING], capture_output=True, check=True)
    assert int(done.stdout) == 0


@pytest.mark.slow
def test_an_error_in_a_helper_alone_is_the_one_that_is_raised():
    def work(group):
        if not group.is_main:
            raise InputError("Only the helper has this.")
        group.barrier()

    with pytest.raises(InputError, match="Only the helper"):
        launch(work, devices=2, device="cpu")


@pytest.mark.slow
def test_a_refusal_reaches_the_caller(fit, data, finished_run):
    with pytest.raises(InputError, match="never overwritten"):
        fit(data, out=finished_run.folder, devices=2)
    with pytest.raises(InputError, match="from 1 up"):
        fit(data, devices=0)
