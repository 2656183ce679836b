"""The processes of a distributed job, and their collectives through torch.distributed."""

import os
import re
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import InputError

_COLLECTIVE_TIMEOUT = timedelta(minutes=10)
"""`timeout` of `init_process_group`. A crashed rank closes its sockets and fails the collective
immediately; this limit applies when a host becomes unreachable."""
_TRANSPORT_ERROR = re.compile(r"^\[(?!enforce)[^]]*gloo.transport|pair closure|ncclRemoteError")
"""Gloo raises a plain RuntimeError, so only the message distinguishes a lost peer from a bug."""


@dataclass
class _CudaState:
    """The part of `distributed` that is deferred until a GPU is used, so CPU jobs need none."""

    is_managed: bool = False
    """False outside `distributed`, and for a process group that the caller created."""
    is_gpu_selected: bool = False
    nccl_group: Any = None

    def reset(self, is_managed: bool) -> None:
        self.is_managed, self.is_gpu_selected, self.nccl_group = is_managed, False, None

    def get_group(self, tensor: Tensor) -> Any:
        """The process group for a collective on `tensor`, with None for the default group."""
        if not (self.is_managed and tensor.is_cuda):
            return None
        if self.nccl_group is None:  # All workers reach their first CUDA collective together.
            self.nccl_group = dist.new_group(backend="nccl", timeout=_COLLECTIVE_TIMEOUT)
        return self.nccl_group


_CUDA_STATE = _CudaState()


def select_local_gpu() -> None:
    """Within `distributed`, make the GPU with this worker's `LOCAL_RANK` the current one."""
    if _CUDA_STATE.is_managed and not _CUDA_STATE.is_gpu_selected:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
        _CUDA_STATE.is_gpu_selected = True


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank. Entity i is row i // world_size on rank i % world_size.

    Every worker must call the methods that communicate, in the same order.
    """

    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Only rank 0 writes files and reports progress."""
        return self.rank == 0

    @property
    def is_distributed(self) -> bool:
        return self.world_size > 1

    @property
    def local_world_size(self) -> int:
        """The number of workers on this machine, as torchrun reports it."""
        return int(os.environ.get("LOCAL_WORLD_SIZE", "1")) if self.is_distributed else 1

    def select_local_rows(self, rows: Any) -> Any:
        """Return this worker's shard of a full table."""
        return rows[self.rank :: self.world_size]

    def is_local(self, entities: Any) -> Any:
        return entities % self.world_size == self.rank

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` with its sum over the workers."""
        if self.is_distributed:
            with _translate_collective_errors():
                dist.all_reduce(tensor, group=_CUDA_STATE.get_group(tensor))
        return tensor

    def all_gather_object(self, value: Any) -> list[Any]:
        """Return the `value` of each worker, by rank."""
        values = [value] * self.world_size
        if self.is_distributed:
            with _translate_collective_errors():
                dist.all_gather_object(values, value)
        return values

    def run_on_main_process(self, action: Callable[[], object]) -> None:
        """Run `action` on rank 0, and raise its InputError or OSError on every rank."""
        try:
            if self.is_main_process:
                action()
        except (InputError, OSError) as error:
            self.all_gather_object(str(error))
            raise
        if message := self.all_gather_object("")[0]:
            raise InputError(message)

    def check_devices(self, device: torch.device) -> None:
        """NCCL needs a separate GPU for each worker."""
        gpu = None
        if self.is_distributed and device.type == "cuda":
            select_local_gpu()
            index = torch.cuda.current_device() if device.index is None else device.index
            gpu = socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"), index
        if 0 < (num_gpus := len(set(self.all_gather_object(gpu)) - {None})) < self.world_size:
            raise InputError(
                f"each of {self.world_size} workers needs a GPU of its own, but they use "
                f"{num_gpus}; start fewer processes, or pass `device='cpu'`"
            )

    def barrier(self) -> None:
        self.all_reduce(torch.zeros(1))

    def all_to_all(
        self, rows: Tensor, send_counts: Sequence[int], out: Tensor, receive_counts: Sequence[int]
    ) -> None:
        """Send `send_counts[w]` rows to each rank w, and receive `receive_counts[w]` into `out`."""
        with _translate_collective_errors():
            group = _CUDA_STATE.get_group(rows)
            dist.all_to_all_single(out, rows, list(receive_counts), list(send_counts), group)


SINGLE_PROCESS = DistributedContext()
_CURRENT_CONTEXT = ContextVar("distributed_context", default=SINGLE_PROCESS)


def get_distributed_context() -> DistributedContext:
    return _CURRENT_CONTEXT.get()


@contextmanager
def _translate_collective_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, dist.DistNetworkError) or _TRANSPORT_ERROR.search(str(error))):
            raise
        cause = str(error).partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
        raise ConnectionError(
            f"lost contact with another worker ({cause}), whose own output may give the cause; "
            "any checkpoint is intact, and training continues from it with `resume=True`"
        ) from error


@contextmanager
def _use_batch_scheduling() -> Iterator[None]:
    """Threads that start here do not preempt others when they wake.

    On busy cores, gloo's reader would otherwise spin on a lock whose holder it has just preempted.
    That costs a millisecond or two in every collective.
    """
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    with suppress(OSError):  # Some sandboxes deny the call.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextmanager
def distributed() -> Iterator[DistributedContext]:
    """Within this block, the processes that torchrun started share `train` and `evaluate`.

    All must make the same calls. An existing process group is used; it needs gloo for the CPU.
    Otherwise the workers join over gloo, and add NCCL only if they compute on GPUs.
    Without torchrun the block changes nothing.
    """
    owns_group = not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", "1")) > 1
    if owns_group:
        try:
            with _use_batch_scheduling():
                dist.init_process_group("gloo", timeout=_COLLECTIVE_TIMEOUT)
        except (RuntimeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"cannot join the other workers: {cause}") from error
        _CUDA_STATE.reset(is_managed=True)
    context = SINGLE_PROCESS
    if dist.is_initialized():
        context = DistributedContext(dist.get_rank(), dist.get_world_size())
    token = _CURRENT_CONTEXT.set(context)
    try:
        yield context
    finally:
        _CURRENT_CONTEXT.reset(token)
        if owns_group:
            _CUDA_STATE.reset(is_managed=False)
            dist.destroy_process_group()
