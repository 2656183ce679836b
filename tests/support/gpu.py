"""Helpers for tests that run on a GPU, or else in Triton's interpreter."""

from unittest.mock import patch

import pytest
import torch

import dglke_sub as ks
from dglke_sub.sampling.negatives import TORCH_SAMPLERS
from dglke_sub.sampling.negatives_numba import NUMBA_SAMPLERS

HAS_GPU = torch.cuda.is_available()
requires_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
INTERPRETER_MARKS = [
    pytest.mark.triton,
    pytest.mark.skipif(HAS_GPU, reason="the kernels run on the GPU instead"),
]


def copy_to_device(device, *tensors):
    return [t.to(device, copy=True) if torch.is_tensor(t) else t for t in tensors]


def create_torch_sampler(device, g, *arguments, **options):
    """Return an EdgeSampler that uses the torch negative samplers, even on the CPU."""
    with patch.dict(NUMBA_SAMPLERS, TORCH_SAMPLERS):
        return ks.EdgeSampler(g, *arguments, device=device, **options)
