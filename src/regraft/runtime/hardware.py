"""Which devices this machine has, and whether they work."""

import shutil
import warnings

import torch

from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import usage
from regraft.runtime.group import ProcessGroup


def device_counts() -> dict[str, int]:
    """By kind, the fastest first."""
    return {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }


def working_device(name: str | None, group: ProcessGroup) -> torch.device:
    """The named device, or else the best. One process alone falls back to the CPU."""
    where = _find(name)
    if where.type == "cuda" and where.index is None:
        where = torch.device("cuda", group.local_rank)
    if where.type == "cpu" or not (fault := _fault_of(where)):
        return where

    problem = f"The GPU ({where}) cannot be used: {fault}."
    if name not in (None, "auto") or group.size > 1:
        raise InputError(f"{problem} Use {usage(device='cpu')}.")
    emit(Note(f"{problem} Going on with the CPU."))
    return torch.device("cpu")


def note_unused_gpu() -> None:
    """On Windows, the torch that `pip` installs by default is for the CPU alone."""
    if not (torch.version.cuda or torch.version.hip) and shutil.which("nvidia-smi"):
        advice = "To use the GPU, install a CUDA build: https://pytorch.org/get-started/locally/"
        emit(Note(f"This machine has an NVIDIA driver, but torch is for CPU only. {advice}"))


def check_enough_devices(name: str | None, count: int) -> None:
    """Refuse more processes on this machine than it has devices. The CPU takes any number."""
    kind = _find(name).type
    there = 1 if ":" in str(name) else device_counts()[kind]
    if kind != "cpu" and count > there:
        raise InputError(
            f"{count} processes need as many devices, and {name or kind} is {there}. To choose "
            "among GPUs, set CUDA_VISIBLE_DEVICES."
        )


def _find(name: str | None) -> torch.device:
    available = device_counts()
    if name in (None, "auto"):
        name = next(kind for kind, count in available.items() if count)
    kind, _, index = str(name).lower().partition(":")
    if not (index or "0").isdecimal() or int(index or 0) >= available.get(kind, 0):
        found = ", ".join(kind for kind, count in available.items() if count)
        raise InputError(f'There is no device "{name}" on this machine, which has: {found}.')
    return torch.device(kind, int(index)) if index else torch.device(kind)


def _fault_of(where: torch.device) -> str | None:
    """A card is listed even if it is full, or if it or its driver is too old for this torch."""
    try:
        with warnings.catch_warnings(action="ignore"):
            (torch.ones(1).to(where) + 1).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") or repr(error)
    return None
