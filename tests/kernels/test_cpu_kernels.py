"""The compiled kernels against plain torch."""

import os
import subprocess
import sys

import pytest
import torch

import dglke_sub as ks
from dglke_sub.kernels import TORCH_BACKEND
from dglke_sub.kernels.autograd import compute_pairwise_terms, multiply_complex
from dglke_sub.kernels.distances import L1
from dglke_sub.kernels.matmul import multiply_by_indexed_matrices
from dglke_sub.kernels.pairwise import GradientBuffer, IndexedRows, Pools

from support.assertions import assert_close_scaled, have_equal_parameters
from support.data import SMALL_TRAIN_SETTINGS
from support.kernels import DISTANCES, NUMBA_BACKEND, compute_terms_and_gradients


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize("dim", [1, 17, 500])
@pytest.mark.parametrize("mode", ["independent", "shared", "typed"])
@pytest.mark.parametrize(("num_queries", "num_candidates"), [(1, 1), (37, 9), (11, 70)])
def test_kernels_match_torch_backend(name, dim, mode, num_queries, num_candidates):
    torch.manual_seed(dim)
    distance, query_parts, parts = DISTANCES[name]
    queries, table = torch.randn(num_queries, query_parts * dim), torch.randn(13, parts * dim)
    pools = {  # Thirteen rows make the candidates repeat.
        "independent": Pools(torch.randint(13, (num_queries, num_candidates))),
        "shared": Pools(
            torch.randint(13, (1, num_candidates)), torch.zeros(num_queries, dtype=torch.long)
        ),
        "typed": Pools(torch.randint(13, (4, num_candidates)), torch.randint(4, (num_queries,))),
    }[mode]
    inputs = distance, queries, table, pools
    results = (compute_terms_and_gradients(b, *inputs) for b in (NUMBA_BACKEND, TORCH_BACKEND))
    for actual, expected in zip(*results, strict=True):
        assert_close_scaled(actual, expected)


@pytest.mark.parametrize("name", ["l1", "moduli", "polar"])
@pytest.mark.parametrize("backend", [NUMBA_BACKEND, TORCH_BACKEND], ids=["numba", "torch"])
@pytest.mark.parametrize("pool_index", [None, torch.tensor([0])])
def test_zero_distance_has_zero_gradient(name, backend, pool_index):
    distance, query_parts, parts = DISTANCES[name]
    table = torch.linspace(-2, 2, parts * 17)[None]
    queries = torch.cat([table, torch.ones(1, 17 * (query_parts - parts))], dim=1)
    for result in compute_terms_and_gradients(
        backend, distance, queries, table, Pools(torch.tensor([[0]]), pool_index)
    ):
        assert result.abs().max() < 1e-5


@pytest.mark.parametrize("name", DISTANCES)
def test_chunked_torch_backend_matches_autograd(name, monkeypatch):
    monkeypatch.setattr("dglke_sub.kernels.pairwise._CHUNK_ELEMENTS", 40)
    torch.manual_seed(0)
    distance, query_parts, parts = DISTANCES[name]
    inputs = [
        torch.randn(n, p * 3, dtype=torch.double, requires_grad=True)
        for n, p in ((5, query_parts), (9, parts))
    ]
    for pools in (
        Pools(torch.randint(9, (5, 20))),
        Pools(torch.randint(9, (1, 20)), torch.zeros(5).long()),
    ):
        results = (
            compute_pairwise_terms(distance, *inputs, [pools])[0],
            distance.compute_terms(inputs[0][:, None], inputs[1][pools.get_ids_per_query()]),
        )
        assert_close_scaled(results[0].detach(), results[1].detach(), 1e-12)
        for actual, expected in zip(
            *(torch.autograd.grad(r.square().sum(), inputs) for r in results), strict=True
        ):
            assert_close_scaled(actual, expected, 1e-12)


def test_kernels_reject_out_of_bounds_ids_and_widths():
    queries, table = torch.zeros(1, 4), torch.zeros(3, 4)
    for row in (-1, 3):
        with pytest.raises(IndexError):
            NUMBA_BACKEND.create_pairwise_distance(L1, queries, table, Pools(torch.tensor([[row]])))
    with pytest.raises(ValueError, match="width"):
        NUMBA_BACKEND.create_pairwise_distance(
            L1, torch.zeros(1, 3), table, Pools(torch.tensor([[0]]))
        )


@pytest.mark.parametrize("num_candidates", [1, 17, 100])
@pytest.mark.parametrize("temperature", [0.0, 0.7])
@pytest.mark.parametrize("scale", [1, 200])
def test_sigmoid_loss_kernel_matches_torch_backend(num_candidates, temperature, scale):
    torch.manual_seed(0)
    mask = torch.rand(9, num_candidates) > 0.2
    mask[3] = False
    inputs = (
        torch.randn(9) * scale,
        torch.randn(9, num_candidates) * scale,
        mask,
        torch.rand(9),
        torch.rand(9),
        temperature,
    )
    for actual, expected in zip(
        NUMBA_BACKEND.compute_sigmoid_loss(*inputs),
        TORCH_BACKEND.compute_sigmoid_loss(*inputs),
        strict=True,
    ):
        assert_close_scaled(actual, expected, 1e-5)


@pytest.mark.parametrize("dim", [1, 17, 500])
@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.parametrize("power", [None, 2, 3])
def test_row_kernels_match_torch_backend(dim, lean, power):
    torch.manual_seed(0)
    rows = torch.tensor([7, 0, 3])
    repeated_ids = torch.tensor([2, 2, 0, 2])
    values = torch.randn(4, dim)
    exp_avg_sq = torch.rand(9, 2 - dim % 2 if lean else dim)
    state = [torch.randn(9, dim), torch.randn(9, dim), exp_avg_sq, torch.randn(3, dim)]
    coefficients = torch.tensor([0.1, 0.9, 0.99, 1e-8])
    row_weights = torch.tensor([0.0, 0.1, 0.5])
    results = []
    for backend in (NUMBA_BACKEND, TORCH_BACKEND):
        table, exp_avg, exp_avg_sq, gradient = copies = [tensor.clone() for tensor in state]
        backend.add_rows(gradient, repeated_ids, values)
        moments = None if lean else exp_avg, exp_avg_sq
        arguments = (
            coefficients,
            rows,
            table,
            *moments,
            GradientBuffer(gradient),
            row_weights.clone(),
        )
        if power:
            penalty = backend.update_regularized_rows(*arguments, 2 - dim % 2, power)
        else:
            penalty = backend.update_rows(*arguments)
        results.append([*copies, penalty, *backend.find_unique_ids(repeated_ids, 5)])
    for actual, expected in zip(*results, strict=True):
        assert_close_scaled(actual.float(), expected.float(), 1e-5)


@pytest.mark.parametrize("backend", [NUMBA_BACKEND, TORCH_BACKEND], ids=["numba", "torch"])
def test_count_higher_scores_halves_ties_and_reports_nan(backend):
    scores = torch.tensor([[3, 2, 2, -torch.inf], [1, torch.nan, 0, 0]])
    counts = backend.count_higher_scores(scores, torch.tensor([2.0, 0.5]))
    assert counts[0] == 2
    assert counts[1].isnan()


@pytest.mark.parametrize("backend", [NUMBA_BACKEND, TORCH_BACKEND], ids=["numba", "torch"])
@pytest.mark.parametrize("num_candidates", [9, 70])
def test_resampling_is_unbiased_and_keeps_hardest_negative(backend, num_candidates):
    torch.manual_seed(0)
    queries, grads = 4000, -torch.rand(2, 1, num_candidates)
    grads[:, :, 3], grads[:, :, 5] = 0, -num_candidates
    scales = 1 + torch.rand(queries, 1)  # These vary the offsets, which come from the totals.
    scales[0] = 0
    pools = Pools(
        torch.arange(num_candidates)[None] + 100, torch.zeros(queries).long(), gradient_samples=8
    )
    sampled, sampled_pools = backend.resample_gradients(grads * scales, pools)
    assert (sampled_pools.ids[1:] == 105).any(1).all()
    assert not sampled[:, 0].any()
    totals = torch.zeros(2, num_candidates).index_add_(
        1, sampled_pools.ids.flatten() - 100, sampled.flatten(1)
    )
    torch.testing.assert_close(totals / scales.sum(), grads[:, 0], atol=0.25, rtol=0.01)
    assert (totals / scales.sum() - grads[:, 0]).mean().abs() < 0.02


def test_complex_product_passes_gradcheck():
    torch.manual_seed(0)
    inputs = [torch.randn(n, 6, dtype=torch.double, requires_grad=True) for n in (4, 1)]
    assert torch.autograd.gradcheck(multiply_complex, inputs)


def compute_gradients(result, inputs):
    return result.detach(), *torch.autograd.grad(result.square().sum(), inputs)


@pytest.mark.parametrize("dim", [1, 75])
@pytest.mark.parametrize("conjugate", [False, True])
def test_indexed_complex_product_matches_gathered_rows(dim, conjugate):
    torch.manual_seed(0)
    tables = [torch.randn(n, 2 * dim, requires_grad=True) for n in (5, 3)]
    operands = [IndexedRows(table, torch.randint(len(table), (11,))) for table in tables]
    gathered = [rows.table.double()[rows.ids] for rows in operands]
    results = (
        compute_gradients(multiply_complex(*x, conjugate), tables) for x in (operands, gathered)
    )
    for actual, expected in zip(*results, strict=True):
        assert_close_scaled(actual, expected.float())
    with pytest.raises(IndexError):
        multiply_complex(operands[0], operands[1]._replace(ids=torch.full((11,), 3)))


@pytest.mark.parametrize(("dim", "num_rows"), [(1, 1), (19, 450), (270, 9)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_indexed_matmul_matches_batched_product(dim, num_rows, is_transposed):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((num_rows, dim), (4, dim, dim))]
    rows, matrices = inputs[0], inputs[1].mT if is_transposed else inputs[1]
    index = 2 * torch.randint(2, (num_rows,))  # Two matrices have no rows.
    products = (
        multiply_by_indexed_matrices(rows, matrices, index),
        (rows[:, None] @ matrices[index])[:, 0],
    )
    for actual, expected in zip(*(compute_gradients(p, inputs) for p in products), strict=True):
        assert_close_scaled(actual, expected)


@pytest.mark.parametrize("mode", ["shared", "independent"])
def test_training_does_not_depend_on_the_thread_count(synthetic_kg, mode):
    settings = SMALL_TRAIN_SETTINGS | {"dim": 64, "steps": 4, "batch_size": 32, "negatives": 40}
    runs = (
        ks.train(synthetic_kg, subsampling="cbs", negative_mode=mode, threads=threads, **settings)
        for threads in (1, 2)
    )
    assert have_equal_parameters(*runs)


def test_kernels_run_on_generic_processor():
    # As after a fork, the kernels compile without their thread pool: the vector code is the same.
    script = "import pytest; from dglke_sub.runtime import jit; jit._IMPORT_PID = 0; "
    script += "raise SystemExit(pytest.main())"
    command = [sys.executable, "-c", script, "-q", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": os.path.join(os.environ["NUMBA_CACHE_DIR"], "generic"),
    }
    command += ["-k", "not (generic_processor or thread_count)"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:]
