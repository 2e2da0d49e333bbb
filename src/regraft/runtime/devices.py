"""The device that computes, and the fastest way to use it."""

import importlib.util
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from regraft.inference.batches import Compute
from regraft.parallel import cores
from regraft.recipe.schema import Precision
from regraft.runtime import torch_private
from regraft.runtime.allocator import keep_freed_memory
from regraft.runtime.group import ALONE, ProcessGroup
from regraft.runtime.hardware import note_unused_gpu, working_device
from regraft.runtime.memory import WithinMemory

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": None}


@dataclass(frozen=True)
class Device:
    """This process's device, and the group of processes that it shares the work with."""

    where: torch.device
    precision: Precision
    group: ProcessGroup = ALONE

    @property
    def accelerated(self) -> bool:
        return self.where.type != "cpu"

    @property
    def is_plain_cpu(self) -> bool:
        """One that computes in fp32."""
        return not (self.accelerated or self.dtype)

    def __str__(self) -> str:
        processes = f"{self.group.size} processes on " if self.group.size > 1 else ""
        return processes + self.arithmetic

    @property
    def arithmetic(self) -> str:
        """All about the device that its speed and its rounding depend on."""
        name = self.where.type if self.accelerated else f"CPU × {torch.get_num_threads()}"
        if self.where.type == "cuda":
            name = torch.cuda.get_device_name(self.where)
        return f"{name}, {self.precision}"

    @property
    def dtype(self) -> torch.dtype | None:
        """Of reduced precision, if it is used."""
        return _DTYPES[self.precision]

    @property
    def _takes_channels_last(self) -> bool:
        """On MPS, several backward passes fail with it."""
        return self.where.type in ("cpu", "cuda")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.where.type, self.dtype, enabled=self.dtype is not None)

    def place[Module: nn.Module](self, module: Module) -> Module:
        """Move a module here, with its convolutions' weights channels-last."""
        for parameter in module.to(self.where).parameters():
            if parameter.ndim == 4 and self._takes_channels_last:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        return module

    def upload(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.where.type != "cuda":  # on MPS a copy that does not block corrupts the tensor
            return tensor.to(self.where)

        # On a stream of its own, the copy runs beside the work that is queued already.
        computing, copying = torch.cuda.current_stream(self.where), _copy_stream(self.where)
        with torch.cuda.device(self.where), torch.cuda.stream(copying):
            tensor = tensor.pin_memory().to(self.where, non_blocking=True)
        computing.wait_stream(copying)
        tensor.record_stream(computing)
        return tensor

    @property
    def can_compile(self) -> bool:
        """`torch.compile` needs Triton, a card that it supports and a C compiler."""
        if self.where.type != "cuda" or torch.cuda.get_device_capability(self.where) < (8, 0):
            return False
        return bool(importlib.util.find_spec("triton") and any(map(shutil.which, ("gcc", "clang"))))

    def has_room_for(self, size: int) -> bool:
        """Whether so many bytes of images can stay on the device beside training."""
        return self.where.type == "cuda" and size < torch.cuda.mem_get_info(self.where)[0] / 4

    def seed(self, value: int) -> None:
        """Seed this device's generator alone, which is quick enough to do every step."""
        if self.accelerated:
            torch.get_device_module(self.where).manual_seed(value)
        else:
            torch.default_generator.manual_seed(value)

    def images(self, pixels: NDArray[np.uint8]) -> Tensor:
        """Still `uint8`, and as (images, channels, height, width) channels-last for free."""
        images = self.upload(pixels).permute(0, 3, 1, 2)
        return images if self._takes_channels_last else images.contiguous()

    def computing(self, function: Callable[[Tensor], Tensor]) -> Compute:
        """Wrap a model that is already here, to take and give NumPy arrays."""

        def compute(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
            with torch.inference_mode(), self.autocast(), _threads_within_quota():
                return function(self.images(pixels)).float().cpu().numpy()

        return WithinMemory(compute, self.where)


def choose_device(
    name: str | None = None, precision: Precision | None = None, group: ProcessGroup = ALONE
) -> Device:
    """The named device, or else CUDA, MPS or the CPU. No setting of the process is changed."""
    where = working_device(name, group)
    return Device(where, precision or _fastest_precision(where), group)


def claim_device(
    name: str | None = None, precision: Precision | None = None, group: ProcessGroup = ALONE
) -> Device:
    """Choose a device, and set this process up for long work on it."""
    device = choose_device(name, precision, group)
    if name in (None, "auto") and not device.accelerated:
        note_unused_gpu()
    keep_freed_memory()
    torch.set_num_threads(min(torch.get_num_threads(), cores()))
    if device.where.type == "cuda":
        torch.cuda.set_device(device.where)
    return device


@cache
def _copy_stream(where: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(where)


def _fastest_precision(where: torch.device) -> Precision:
    if where.type == "cuda":
        capability = torch.cuda.get_device_capability(where)
        return "bf16" if capability >= (8, 0) else "fp16" if capability >= (7, 0) else "fp32"
    if where.type != "cpu":
        return "fp32"

    # oneDNN also claims bf16 where it is slower than fp32: emulated on x86, and in training on Arm.
    is_native = torch_private.has_avx512_bf16() and torch_private.onednn_has_bf16()
    return "bf16" if is_native else "fp32"


@contextmanager
def _threads_within_quota() -> Iterator[None]:
    """torch counts all of a machine's cores, also in a container that allows it fewer."""
    threads = torch.get_num_threads()
    if threads <= cores():
        yield
        return
    torch.set_num_threads(cores())
    try:
        yield
    finally:
        torch.set_num_threads(threads)
