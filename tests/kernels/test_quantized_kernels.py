"""The approximate scores of training's negatives, against the exact distances."""

import pytest
import torch

from dglke_sub.kernels import matmul
from dglke_sub.kernels.cpu.simd import AVX2, HAS_INTEGER_VECTORS
from dglke_sub.kernels.distances import DOT, MODULI
from dglke_sub.kernels.pairwise import Pools

from support.kernels import NUMBA_BACKEND

requires_avx2 = pytest.mark.skipif(not AVX2, reason="only AVX2 quantizes dot products")
pytestmark = pytest.mark.skipif(not HAS_INTEGER_VECTORS, reason="needs AVX2 or AVX-512")


def compute_terms(distance, queries, table, num_pools=1, gradient_samples=16):
    """Return the kernel's terms and the exact ones, for pools of 71 candidates."""
    pool_index = torch.randint(num_pools, (len(queries),))
    pools = Pools(torch.randint(len(table), (num_pools, 71)), pool_index, gradient_samples)
    with matmul.use_matmul_precision("bfloat16"):
        pairwise = NUMBA_BACKEND.create_pairwise_distance(distance, queries, table, pools)
    expected = distance.compute_terms(queries[:, None], table[pools.get_ids_per_query()])
    return pairwise.compute_distance_terms(), expected


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


@requires_avx2
@pytest.mark.parametrize("dim", [1, 17, 512])
@pytest.mark.parametrize(("num_rows", "num_pools"), [(13, 1), (13, 4), (300, 4)])
def test_int16_products_have_a_small_error(dim, num_rows, num_pools):
    queries, table = 50 * torch.randn(21, dim), 0.01 * torch.randn(num_rows, dim)
    actual, expected = compute_terms(DOT, queries, table, num_pools)
    largest_product = queries.norm(dim=1).max() * table.norm(dim=1).max()
    assert 0 < (actual - expected).abs().max() < 1e-4 * largest_product


@requires_avx2
def test_int16_products_of_parallel_rows_do_not_overflow():
    rows = torch.ones(2, 4096) * torch.tensor([[1.0], [-1.0]])
    torch.testing.assert_close(*compute_terms(DOT, rows, rows), rtol=1e-3, atol=0)


@pytest.mark.parametrize("dim", [128, 301])
@pytest.mark.parametrize(("num_rows", "num_pools"), [(50, 1), (300, 4)])
def test_moduli_from_bytes_are_close_and_unbiased(dim, num_rows, num_pools):
    queries, table = (torch.randn(n, 2 * dim) * 5 / dim for n in (41, num_rows))
    actual, expected = compute_terms(MODULI, queries, table, num_pools)
    errors = actual / expected - 1
    assert 1e-4 < errors.std() < 0.035 / dim**0.5
    assert errors.mean().abs() < 5e-4


def test_moduli_stay_in_float32_without_sampling_or_with_an_outlier():
    queries, table = torch.randn(2, 9, 256) * 0.04
    exact_terms = compute_terms(MODULI, queries, table, gradient_samples=0)
    torch.testing.assert_close(*exact_terms, rtol=2e-6, atol=0)
    table[:, 0] = 20
    torch.testing.assert_close(*compute_terms(MODULI, queries, table), rtol=4e-4, atol=0)


@pytest.mark.parametrize("distance", [DOT, MODULI], ids=["dot", "moduli"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_embedding_reaches_the_scores(distance, value):
    queries, table = torch.randn(2, 9, 256) * 0.04
    queries[3, 5] = value
    actual, expected = compute_terms(distance, queries, table)
    assert torch.equal(actual.isfinite(), expected.isfinite())
