"""Time candidate tiles of the Triton kernels on the paper's shapes. Prints Markdown.

The best tiles belong in dglke_sub/kernels/cuda/tiles.py.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from harness import print_table
from triton.testing import do_bench_cudagraph

from dglke_sub.kernels.cuda.backend import TritonBackend
from dglke_sub.kernels.cuda.pairwise_distances import PairGradient
from dglke_sub.kernels.cuda.tiles import TILES, Tile
from dglke_sub.kernels.distances import DOT, L1, MODULI, PARTS_BY_DISTANCE, create_polar_distance
from dglke_sub.kernels.pairwise import GradientBuffer, Pools

WORKLOADS = {
    # The distance, and the numbers of queries, candidates, entities and dimensions.
    "TransE": (L1, 512, 1024, 40_943, 500),
    "RotatE": (MODULI, 512, 1024, 40_943, 500),
    "HAKE": (create_polar_distance(2.0), 512, 1024, 40_943, 500),
    "ComplEx": (DOT, 512, 1024, 40_943, 1000),
    "RotatE FB15k-237": (MODULI, 1024, 256, 14_541, 1000),
}
_SORTED_TILES = [
    Tile(*sizes)
    for sizes in [
        (1, 1, 512, 1), (1, 2, 512, 1), (1, 4, 512, 4), (1, 2, 512, 2), (1, 2, 512, 4),
        (1, 4, 256, 1), (1, 4, 256, 2), (1, 4, 128, 1), (1, 8, 128, 1), (4, 4, 128, 4),
        (1, 4, 1024, 4), (1, 2, 1024, 2), (4, 4, 128, 4, True), (8, 4, 64, 4, True),
        (2, 4, 64, 1, True), (4, 4, 32, 1, True), (16, 4, 32, 4, True), (16, 2, 32, 4, True),
        (32, 4, 16, 4, True), (8, 2, 32, 1, True), (128, 2, 32, 32, False, 132),
        (128, 4, 32, 32, False, 132), (64, 4, 64, 32, False, 132), (256, 2, 16, 32, False, 132),
    ]
]  # fmt: skip
CANDIDATES = {
    "score_sorted": _SORTED_TILES,
    "entity_gradient": _SORTED_TILES,
    "query_gradient": [
        Tile(1, *sizes)
        for sizes in [
            (32, 32, 2), (16, 32, 1), (32, 32, 1), (64, 32, 4), (128, 32, 4), (16, 64, 2),
            (32, 64, 4), (64, 64, 4), (64, 64, 8), (16, 128, 4), (32, 128, 8), (32, 128, 4),
            (64, 128, 16), (64, 16, 2),
        ]
    ],
    "score_shared": [
        Tile(*sizes)
        for sizes in [
            (8, 16, 32, 4), (8, 32, 16, 4), (16, 16, 32, 4), (8, 32, 32, 4), (16, 32, 16, 4),
            (16, 32, 32, 8), (8, 64, 16, 4), (16, 64, 8, 4), (16, 128, 4, 4), (8, 128, 8, 4),
        ]
    ],
}  # fmt: skip


@cache
def _create_inputs(workload: str) -> tuple[torch.Tensor, ...]:
    distance, num_queries, num_candidates, num_entities, dim = WORKLOADS[workload]
    query_parts, parts = PARTS_BY_DISTANCE[distance.code]
    with torch.device("cuda"):
        return (
            torch.randn(num_queries, query_parts * dim),
            torch.randn(num_entities, parts * dim),
            torch.randint(num_entities, (num_queries, num_candidates)),
            torch.randn(distance.num_terms, num_queries, num_candidates),
        )


def create_action(name: str, tile: Tile, workload: str) -> Callable[[], Any]:
    """Return a function that runs the kernel that `name` configures. Sorting is left out."""
    TILES[name], backend = tile, TritonBackend()
    queries, table, ids, grad_terms = _create_inputs(workload)
    rows = torch.arange(len(table), device="cuda")
    pools = Pools(rows[None], ids[:, 0] * 0) if name == "score_shared" else Pools(ids)
    comparison = backend.create_pairwise_distance(WORKLOADS[workload][0], queries, table, pools)
    if name.startswith("score"):
        return comparison.compute_distance_terms
    if name == "query_gradient":
        gradient = torch.zeros_like(queries)
        return lambda: comparison.accumulate_gradients(grad_terms, gradient, GradientBuffer(table))
    exp_avg, exp_avg_sq, gradient = (torch.zeros_like(table) for _ in range(3))
    coefficients, weights = table.new_tensor([1e-4, 0.9, 0.999, 1e-8]), table.new_zeros(len(rows))
    pairs = PairGradient(comparison, grad_terms)
    return lambda: backend.update_rows(
        coefficients, rows, table, exp_avg, exp_avg_sq, GradientBuffer(gradient, pairs), weights
    )


def compile_case(case: tuple[str, Tile, str]) -> None:
    create_action(*case)()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", nargs="+", choices=CANDIDATES, default=[*CANDIDATES])
    names = parser.parse_args().kernels
    cases = [(n, *case) for n in names for case in itertools.product(CANDIDATES[n], WORKLOADS)]
    with multiprocessing.get_context("fork").Pool(min(12, os.cpu_count() or 1)) as pool:
        pool.map(compile_case, cases, chunksize=1)  # Fills Triton's cache on disk.
    best = {}
    for name in names:
        rows = [
            {"tile": tuple(tile)}
            | {w: 1e3 * do_bench_cudagraph(create_action(name, tile, w), rep=2) for w in WORKLOADS}
            for tile in CANDIDATES[name]
        ]
        rows.sort(key=lambda row: statistics.geometric_mean(row[w] for w in WORKLOADS))
        TILES[name] = best[name] = Tile(*print_table(f"{name}, µs", rows)[0]["tile"])
    print(json.dumps(best))


if __name__ == "__main__":
    main()
