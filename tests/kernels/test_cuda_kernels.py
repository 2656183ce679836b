"""The Triton kernels against the torch back end, on a GPU or else in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import dglke_sub as ks
from dglke_sub import kernels
from dglke_sub.kernels import TORCH_BACKEND
from dglke_sub.kernels.matmul import _multiply_in_tiles
from dglke_sub.kernels.pairwise import GradientBuffer, Pools

from support.assertions import assert_close_scaled
from support.gpu import HAS_GPU, copy_to_device
from support.kernels import DISTANCES, compute_terms_and_gradients


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize(
    ("dim", "size", "count"), [(1, 1, 1), (17, 11, 37), (500, 2, 3), (70, 3, 67)]
)
@pytest.mark.parametrize("pools", [None, 1, 3], ids=["independent", "shared", "typed"])
def test_distances_match_torch_backend(triton_backend, device, name, dim, size, count, pools):
    torch.manual_seed(dim)
    distance, query_parts, parts = DISTANCES[name]
    queries, table = torch.randn(size, query_parts * dim), torch.randn(13, parts * dim)
    ids, pool_of = (
        torch.randint(13, (pools or size, count)),
        pools and torch.randint(pools, (size,)),
    )
    if name != "dot":  # One pair at distance zero.
        table[ids[pool_of[0] if pools else 0, 0]] = queries[0, : parts * dim]
    expected = compute_terms_and_gradients(
        TORCH_BACKEND, distance, queries, table, Pools(ids, pool_of)
    )
    actual = compute_terms_and_gradients(
        triton_backend,
        distance,
        *copy_to_device(device, queries, table),
        Pools(*copy_to_device(device, ids, pool_of)),
    )
    for ours, plain in zip(actual, expected, strict=True):
        assert_close_scaled(ours.cpu(), plain)


@pytest.mark.parametrize("width", [1, 34, 1100])
@pytest.mark.parametrize("lean", [False, True])
def test_row_updates_match_torch_backend(triton_backend, device, width, lean):
    torch.manual_seed(0)
    table, first = torch.randn(9, width), None if lean else torch.randn(9, width)
    second, gradient = torch.rand(9, 2 - width % 2 if lean else width), torch.randn(4, width)
    gradient[3] = 0
    rows, penalty, step = (
        torch.tensor([7, 0, 3, -1]),
        torch.rand(4),
        torch.tensor([0.1, 0.9, 0.99, 1e-8]),
    )
    ours = copy_to_device(device, rows, table, first, second, gradient, penalty)
    total = triton_backend.update_rows(step.to(device), *ours[:4], GradientBuffer(ours[4]), ours[5])
    buffer = GradientBuffer(gradient[:3])
    assert_close_scaled(
        total.cpu(),
        TORCH_BACKEND.update_rows(step, rows[:3], table, first, second, buffer, penalty[:3]),
    )
    for actual, expected in zip(ours[1:5], (table, first, second, gradient), strict=True):
        if expected is not None:
            assert_close_scaled(actual.cpu(), expected, 1e-5)


@pytest.mark.parametrize(("num_ids", "width"), [(1, 1), (70, 300), (0, 3)])
def test_add_rows_sums_repeated_ids(triton_backend, device, monkeypatch, num_ids, width):
    monkeypatch.setattr("dglke_sub.kernels.cuda.backend._MAX_IDS_PER_LAUNCH", 50)
    torch.manual_seed(0)
    inputs = torch.randn(5, width), torch.randint(4, (num_ids,)), torch.randn(num_ids, width)
    actual = copy_to_device(device, *inputs)
    triton_backend.add_rows(*actual)
    TORCH_BACKEND.add_rows(*inputs)
    assert_close_scaled(actual[0].cpu(), inputs[0], 1e-5)


@pytest.mark.parametrize("num_negatives", [1, 100])
@pytest.mark.parametrize(("temperature", "scale"), [(0.0, 1), (0.7, 1), (0.7, 200)])
@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
def test_sigmoid_loss_matches_torch_backend(
    triton_backend, device, num_negatives, temperature, scale
):
    torch.manual_seed(0)
    mask = torch.rand(9, num_negatives) > 0.2
    mask[3] = False
    scores = torch.randn(9) * scale, torch.randn(9, num_negatives) * scale
    inputs = *scores, mask, torch.rand(9), torch.rand(9), temperature
    results = (
        triton_backend.compute_sigmoid_loss(*copy_to_device(device, *inputs)),
        TORCH_BACKEND.compute_sigmoid_loss(*inputs),
    )
    for actual, expected in zip(*results, strict=True):
        assert_close_scaled(actual.cpu(), expected, 1e-5)


@pytest.mark.parametrize(("num_rows", "num_matrices"), [(1, 1), (200, 3), (5, 9)])
def test_tiled_matmul_matches_indexed_matmul(num_rows, num_matrices):
    torch.manual_seed(0)
    rows = torch.randn(num_rows, 7, requires_grad=True)
    matrices = torch.randn(num_matrices, 7, 7, requires_grad=True)
    index = torch.randint(num_matrices, (num_rows,))
    outputs = (
        _multiply_in_tiles(rows, matrices.mT, index, torch.float32),
        (rows[:, None] @ matrices.mT[index])[:, 0],
    )
    results = [(x.detach(), *torch.autograd.grad(x.sin().sum(), (rows, matrices))) for x in outputs]
    for actual, expected in zip(*results, strict=True):
        assert_close_scaled(actual, expected, 1e-5)


def test_kernels_accept_offsets_above_int32(triton_backend, device):
    if device.type == "cuda" and torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB of GPU memory")
    shape = 2**23 + 2, 256
    # Pages that are never touched take no memory on the host.
    table, gradient = (
        torch.zeros(shape, device=device)
        if HAS_GPU
        else torch.from_numpy(np.zeros(shape, np.float32))
        for _ in range(2)
    )
    table[-1] = 2
    last, queries = torch.tensor([shape[0] - 1], device=device), torch.ones(1, 256, device=device)
    comparison = triton_backend.create_pairwise_distance(ks.L1, queries, table, Pools(last[None]))
    assert comparison.compute_distance_terms().item() == 256
    comparison.add_gradients(queries[None, :, :1], torch.zeros_like(queries), gradient)
    assert gradient[-1].sum() == 256
    second = torch.zeros(shape[0], 1, device=device)
    coefficients = torch.tensor([0.5, 0.0, 0.0, 0.0], device=device)
    triton_backend.update_rows(
        coefficients, last, table, None, second, GradientBuffer(queries), second[:1, 0]
    )
    assert table[-1].tolist() == pytest.approx([1.5] * 256)


@pytest.mark.parametrize(("compiler", "is_installed"), [("missing-cc", True), ("sh", False)])
def test_training_without_triton_logs_the_cause(monkeypatch, caplog, compiler, is_installed):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(kernels, "find_spec", lambda _: is_installed)
    assert kernels._load_backend.__wrapped__("cuda") is TORCH_BACKEND
    assert ("C compiler" if is_installed else "not installed") in caplog.text


KERNEL_NAMES = {
    "score_by_query", "score_by_entity", "add_query_gradients", "add_entity_gradients",
    "update_adam", "update_lean_adam", "add_rows", "compute_sigmoid_loss",
}  # fmt: skip


@pytest.mark.triton
def test_kernels_compile_with_vector_loads_and_no_atomics_for_sm_80_and_sm_90(
    triton_backend, tmp_path
):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("compile_triton.py")]
    compilers = [
        subprocess.Popen([*command, arch], env=environment, stdout=subprocess.PIPE, text=True)
        for arch in ("80", "90")
    ]
    for compiler in compilers:
        lines = compiler.communicate()[0].splitlines()
        assert compiler.returncode == 0
        assert {line.split()[0] for line in lines} == KERNEL_NAMES
        assert [line for line in lines if "atomic" in line or "scalar_loads" in line] == []
