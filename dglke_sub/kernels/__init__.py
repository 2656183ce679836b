"""Distances between queries and candidates, the loss and row updates, for each kind of device."""

import logging
import os
import shutil
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from .backend import Backend

log = logging.getLogger(__name__)

TORCH_BACKEND = Backend()


def get_backend(tensor: Tensor) -> Backend:
    """Return the fastest back end for the device and dtype of `tensor`."""
    return _load_backend(tensor.device.type) if tensor.dtype == torch.float32 else TORCH_BACKEND


@cache
def _load_backend(device: str) -> Backend:
    if device == "cpu":
        from .cpu.backend import NumbaBackend

        return NumbaBackend()
    if device != "cuda":
        return TORCH_BACKEND
    if obstacle := _find_triton_obstacle():
        log.warning("Using plain torch on the GPU, which is many times slower: %s.", obstacle)
        return TORCH_BACKEND
    from .cuda.backend import TritonBackend

    return TritonBackend()


def _find_triton_obstacle() -> str | None:
    if not find_spec("triton"):
        return "Triton is not installed (pip install triton)"
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "Triton needs a C compiler (install gcc or clang, or set CC to one)"
    return None
