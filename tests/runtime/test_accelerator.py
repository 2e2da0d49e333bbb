"""Accelerators, where there is none."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import regraft
from regraft.events import Note
from regraft.runtime import hardware, torch_private
from regraft.runtime.devices import choose_device
from regraft.runtime.group import ProcessGroup
from regraft.runtime.memory import WithinMemory


def notes(events):
    return " ".join(event.text for event in events if isinstance(event, Note))


def test_every_workflow_runs_on_a_pretend_accelerator(tmp_path):
    workflows = Path(__file__).with_name("on_accelerator.py")
    command = [sys.executable, "-m", "pytest", workflows, f"--basetemp={tmp_path}", "--tb=short"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:]


@pytest.fixture(params=["cuda", "mps"])
def unusable(request, monkeypatch):
    """A GPU that is listed, and that torch really cannot compute on."""
    if torch.get_device_module(request.param).is_available():
        pytest.skip("this one works")
    monkeypatch.setattr(hardware, "device_counts", lambda: {request.param: 1, "cpu": 1})
    return request.param


def test_an_unusable_gpu_leaves_the_work_to_the_cpu(unusable, fit, photos, events):
    assert fit(photos, device=None).metrics.accuracy == 1
    assert notes(events).count("Going on with the CPU") == 1


def test_an_unusable_gpu_is_refused_by_name_or_in_a_group(unusable):
    with pytest.raises(regraft.InputError, match="cannot be used"):
        choose_device(unusable)
    with pytest.raises(regraft.InputError, match="cannot be used"):
        choose_device(group=ProcessGroup(0, 2, 0, 2))


@pytest.mark.parametrize(("build", "is_noted"), [(None, True), ("13.2", False)])
def test_a_torch_without_cuda_is_pointed_out_beside_a_driver(
    fit, photos, events, monkeypatch, build, is_noted
):
    monkeypatch.setattr(hardware, "device_counts", lambda: {"cpu": 1})
    monkeypatch.setattr(hardware.shutil, "which", lambda name: name == "nvidia-smi")
    monkeypatch.setattr(torch.version, "cuda", build)
    fit(photos, device=None)
    assert ("torch is for CPU only" in notes(events)) == is_noted


def test_bf16_is_not_chosen_on_arm_or_where_it_is_only_emulated(monkeypatch):
    monkeypatch.setattr(torch_private, "onednn_has_bf16", lambda: True)
    monkeypatch.setattr(torch_private, "has_avx512_bf16", lambda: False)
    for machine in ("x86_64", "aarch64"):
        monkeypatch.setattr("platform.machine", lambda machine=machine: machine)
        assert choose_device("cpu").precision == "fp32"


@given(count=st.integers(1, 70), room=st.integers(1, 70))
def test_smaller_batches_give_every_row_in_order_and_are_remembered(count, room):
    refused = []

    def add(first, second):
        if len(first) > room:
            refused.append(len(first))
            raise RuntimeError("MPS backend out of memory")
        return first + second

    function, rows = WithinMemory(add, torch.device("cpu")), np.arange(count)
    for _ in range(2):
        assert function(rows, 2 * rows).tolist() == (3 * rows).tolist()
    assert len(set(refused)) == len(refused) <= 7


def test_the_cpus_own_lack_of_memory_is_known_and_other_errors_pass():
    def allocate(rows):
        return torch.empty(2**50 if len(rows) > 1 else 1).numpy()

    assert len(WithinMemory(allocate, torch.device("cpu"))(np.arange(3))) == 3
    with pytest.raises(RuntimeError, match="shape"):
        WithinMemory(lambda rows: torch.ones(3).view(2), torch.device("cpu"))(np.arange(3))
