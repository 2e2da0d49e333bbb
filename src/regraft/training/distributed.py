"""A Team on torch.distributed: gloo for what members tell each other, NCCL for CUDA gradients."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from regraft.data.parallel import cores
from regraft.errors import Abandoned
from regraft.team import Team, Value, member_of, team

# A member may wait while the leader downloads or plans. One that dies is noticed at once.
_PATIENCE = timedelta(hours=12)


class _Connected(Team):
    def gathered(self, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def leaders(self, value: Value) -> Value:
        values = [value]
        dist.broadcast_object_list(values)
        return values[0]

    def any(self, flag: bool) -> bool:
        return bool(summed(torch.tensor([int(flag)])))


@contextmanager
def connected(place: Team, meeting_file: Path | None) -> Iterator[None]:
    """Take `place` in a team that meets through a file, or else where torchrun says."""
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
        with member_of(_Connected(**vars(place))):
            torch.set_num_threads(cores())
            yield
    except BaseException as error:
        is_lost = isinstance(error, dist.DistError) or not dist.is_initialized()
        is_lost |= isinstance(error, RuntimeError) and "gloo" in str(error)
        abandon()
        if not (is_lost and isinstance(error, RuntimeError | ValueError)):
            raise
        raise Abandoned(
            "Another process of this run has stopped. To go on from the last checkpoint, repeat "
            "the command with --out and --resume."
        ) from error
    finally:
        torch.set_num_threads(threads)
        if dist.is_initialized():
            dist.destroy_process_group()


def abandon() -> None:
    """End what the GPUs are waiting for. Unlike gloo, NCCL does not notice a dead process."""
    if _has_nccl() and dist.is_initialized():
        dist.distributed_c10d._abort_process_group()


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


def summed(values: Tensor) -> Tensor:
    """Over the team, in place."""
    if team().size > 1:
        dist.all_reduce(values)
    return values


def replicated(model: nn.Module, may_skip_layers: bool) -> nn.Module:
    """The module to call for gradients that are averaged over the team."""
    if team().size == 1:
        return model
    # The newer name for `broadcast_buffers` is not in every supported torch.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, find_unused_parameters=may_skip_layers
        )


def adopt_leaders_buffers(model: nn.Module) -> None:
    """Each member has batch-norm statistics of its own, and the leader's are the ones kept."""
    for buffer in model.buffers() if team().size > 1 else ():
        dist.broadcast(buffer, 0)
