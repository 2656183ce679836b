"""Distances, and their results on any back end."""

import torch

from dglke_sub.kernels import get_backend
from dglke_sub.kernels.distances import DOT, L1, MODULI, create_polar_distance

NUMBA_BACKEND = get_backend(torch.zeros(1))
DISTANCES = {
    "dot": (DOT, 1, 1),
    "l1": (L1, 1, 1),
    "moduli": (MODULI, 2, 2),
    "polar": (create_polar_distance(7.0), 3, 2),
}


def compute_terms_and_gradients(backend, distance, queries, table, pools):
    pairwise = backend.create_pairwise_distance(distance, queries, table, pools)
    grad_terms = torch.randn(pairwise.shape, generator=torch.Generator().manual_seed(1)).to(
        table.device
    )
    gradients = torch.ones_like(queries), torch.ones_like(table)
    terms = pairwise.compute_distance_terms()
    pairwise.add_gradients(grad_terms, *gradients)
    return terms, *(gradient - 1 for gradient in gradients)
