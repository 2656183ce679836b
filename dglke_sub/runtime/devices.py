"""Device selection, device capabilities and autograd modes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch

from ..errors import InputError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` selects CUDA if it is available, and otherwise the CPU."""
    name = str(name).lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"unknown device {name!r}; choose from auto, cpu, cuda, cuda:N")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    index = device.index or 0
    if name != "cpu" and not (torch.cuda.is_available() and index < torch.cuda.device_count()):
        cause = "finds no such GPU" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"cannot use {name}: torch {cause}; pass `device='cpu'`, "
            "or install a CUDA build of torch and a driver"
        )
    return device


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware. Elsewhere it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if torch.backends.cpu.get_cpu_capability() != "AVX512":  # ATEN_CPU_CAPABILITY can lower it.
        return False
    from llvmlite.binding import get_host_cpu_features

    return bool(get_host_cpu_features().get("avx512bf16"))


@contextmanager
def translate_cuda_oom() -> Iterator[None]:
    """Raise a CUDA out-of-memory error as a MemoryError that names the settings to change."""
    try:
        yield
    except RuntimeError as error:
        # A GPU with too little free memory for a context raises a plain CUDA error.
        is_oom = isinstance(error, torch.cuda.OutOfMemoryError)
        if not is_oom and "CUDA error: out of memory" not in str(error):
            raise
        raise MemoryError(
            "the GPU ran out of memory, and any checkpoint is intact; free the GPU or pass "
            "`device='cpu'` (with `resume=True` to continue), or start a new run with a lower "
            "`dim`, `batch_size` or `negatives`"
        ) from error


@contextmanager
def enable_training() -> Iterator[None]:
    """Undo a caller's `no_grad`, `inference_mode` and `autocast` within the block."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False) if torch.cuda.is_available() else nullcontext(),
    ):
        yield
