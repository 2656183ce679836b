import pytest
import torch

import dglke_sub as ks
from dglke_sub.kernels import TORCH_BACKEND, matmul
from dglke_sub.kernels.pairwise import Pools

from support.assertions import assert_close_scaled
from support.kernels import NUMBA_BACKEND, compute_terms_and_gradients


@pytest.mark.parametrize(("num_negatives", "scale"), [(1, 1), (37, 1), (200, 300)])
def test_softmax_loss_kernel_matches_torch_backend(num_negatives, scale):
    torch.manual_seed(num_negatives)
    scores = scale * torch.randn(9), scale * torch.randn(9, num_negatives)
    inputs = (
        torch.rand(9, num_negatives) < 0.7,
        torch.rand(9),
        torch.randn(3, num_negatives),
        torch.randint(3, (9,)),
    )
    results = (
        backend.compute_softmax_loss(*scores, *inputs) for backend in (NUMBA_BACKEND, TORCH_BACKEND)
    )
    for actual, expected in zip(*results, strict=True):
        assert_close_scaled(actual, expected)


@pytest.mark.parametrize("num_pools", [1, 4])
def test_bfloat16_matmul_is_close_to_float32(monkeypatch, num_pools):
    torch.manual_seed(0)
    monkeypatch.setattr(matmul, "has_bfloat16", lambda _: True)
    monkeypatch.setitem(matmul._CHUNK_FLOATS, "cpu", 500)
    inputs = ks.DOT, torch.randn(21, 33), torch.randn(13, 33)
    pool = Pools(torch.randint(13, (num_pools, 40)), torch.randint(min(num_pools, 3), (21,)))
    with matmul.use_matmul_precision("bfloat16"):
        results = [
            compute_terms_and_gradients(backend, *inputs, pool)
            for backend in (NUMBA_BACKEND, TORCH_BACKEND)
        ]
    for actual, expected in zip(*results, strict=True):
        assert_close_scaled(actual, expected, 0.02)
        assert (actual - expected).abs().max() > 1e-3
