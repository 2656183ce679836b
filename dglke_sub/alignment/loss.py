"""The triplet loss of Étienne Simon's thesis on unsupervised relation extraction."""

import torch
from torch import Tensor


def triplet_loss(
    ling12: Tensor | float,
    topo12: Tensor | float,
    ling13: Tensor | float,
    topo13: Tensor | float,
    margin: float = 1.0,
) -> Tensor:
    """max(0, margin + 2 (ling12 - topo12)^2 - (ling12 - topo13)^2 - (ling13 - topo12)^2).

    The arguments are the linguistic and topological similarities of sample 1 to samples 2 and 3.
    They broadcast, and the result has one value for each triplet.
    """
    agreement = 2 * (ling12 - topo12) ** 2
    contrast = (ling12 - topo13) ** 2 + (ling13 - topo12) ** 2
    return torch.relu(torch.as_tensor(margin + agreement - contrast))


def compute_batch_loss(ling: Tensor, topo: Tensor, margin: float) -> Tensor:
    """The mean over all triplets of three different samples, from two (n, n) matrices."""
    n = len(ling)
    off_diagonal = ~torch.eye(n, dtype=torch.bool)
    ling, topo = (matrix[off_diagonal].view(n, n - 1) for matrix in (ling, topo))
    losses = triplet_loss(ling[..., None], topo[..., None], ling[:, None], topo[:, None], margin)
    # Where samples 2 and 3 are the same, the loss is the margin.
    return (losses.sum() / (n * (n - 1)) - margin) / (n - 2)
