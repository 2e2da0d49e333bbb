"""A ProcessGroup on torch.distributed: gloo for messages, and NCCL for CUDA gradients."""

import gc
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

# Its functions take the current group as a default argument when they are defined. Imported any
# later, as timm and DDP would, it keeps gloo's threads alive, and they abort the process at exit.
import torch.distributed.nn
from torch import Tensor, nn

from regraft.errors import Abandoned
from regraft.flags import option, usage
from regraft.parallel import cores, sharing_machine
from regraft.runtime.group import ProcessGroup
from regraft.runtime.torch_private import abort_process_group

# A process may wait while the main one downloads or plans. One that dies is noticed at once.
_PATIENCE = timedelta(hours=12)


class _Connected(ProcessGroup):
    def all_gather[Value](self, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def broadcast[Value](self, value: Value) -> Value:
        values = [value]
        dist.broadcast_object_list(values)
        return values[0]

    def all_reduce(self, values: Tensor) -> Tensor:
        dist.all_reduce(values)
        return values

    def any(self, flag: bool) -> bool:
        return bool(self.all_reduce(torch.tensor([int(flag)])))


@contextmanager
def connected(place: ProcessGroup, meeting_file: Path | None) -> Iterator[ProcessGroup]:
    """Take `place` in a group that meets through a file, or else where torchrun says."""
    threads = torch.get_num_threads()
    try:
        with _stdout_closed():
            dist.init_process_group(
                "cpu:gloo,cuda:nccl" if _has_nccl() else "gloo",
                store=dist.FileStore(str(meeting_file), place.size) if meeting_file else None,
                rank=place.rank,
                world_size=place.size,
                timeout=_PATIENCE,
            )
        with sharing_machine(place.local_size):
            torch.set_num_threads(cores())
            yield _Connected(**vars(place))
    except BaseException as error:
        is_lost = isinstance(error, dist.DistError) or not dist.is_initialized()
        is_lost |= isinstance(error, RuntimeError) and "gloo" in str(error)
        abandon()
        if not (is_lost and isinstance(error, RuntimeError | ValueError)):
            raise
        raise Abandoned(
            "Another process of this run has stopped. To go on from the last checkpoint, run it "
            f"again with {option('out')} and {usage(resume=True)}."
        ) from error
    finally:
        torch.set_num_threads(threads)
        if dist.is_initialized():
            gc.collect()  # a DDP wrapper that is garbage still holds the group
            dist.destroy_process_group()


def abandon() -> None:
    """End what the GPUs are waiting for. Unlike gloo, NCCL does not notice a dead process."""
    if _has_nccl() and dist.is_initialized():
        abort_process_group()


@contextmanager
def _stdout_closed() -> Iterator[None]:
    """Some versions of gloo greet on the system's stdout, which is for results."""
    with open(os.devnull, "wb") as nowhere, os.fdopen(os.dup(1), "wb") as real:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(real.fileno(), 1)


def _has_nccl() -> bool:
    return torch.cuda.is_available() and dist.is_nccl_available()


def replicated(model: nn.Module, group: ProcessGroup, may_skip_layers: bool) -> nn.Module:
    """The module to call for gradients that are averaged over the group."""
    if group.size == 1:
        return model
    # The newer name for `broadcast_buffers` is not in every supported torch.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, find_unused_parameters=may_skip_layers
        )


def broadcast_buffers(model: nn.Module, group: ProcessGroup) -> None:
    """Each process has batch-norm statistics of its own, and the main one's are kept."""
    for buffer in model.buffers() if group.size > 1 else ():
        dist.broadcast(buffer, 0)
