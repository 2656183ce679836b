"""The distances between a query and a candidate, in plain torch.

A distance is one or more terms, each a sum over the dimensions. The message functions and the
torch back end use these definitions, which are also the reference for the compiled kernels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor


class DistanceCode(IntEnum):
    """The distances that have compiled kernels."""

    DOT = 0
    L1 = 1
    MODULI = 2
    POLAR = 3


PARTS_BY_DISTANCE = {
    DistanceCode.DOT: (1, 1),
    DistanceCode.L1: (1, 1),
    DistanceCode.MODULI: (2, 2),
    DistanceCode.POLAR: (3, 2),
}
"""The number of equal-length parts of a query and of a candidate."""


@dataclass(frozen=True)
class Distance:
    """Compares queries with candidates.

    `Distance(function)` is all that a new distance needs. The function takes queries and
    candidates that broadcast against each other, and reduces their last axis. It may read
    parameters of the model, which then train.
    """

    function: Callable[[Tensor, Tensor], Tensor]
    num_terms: int = 1
    """The number of terms that `function` returns. Several are stacked along a new first axis."""
    code: DistanceCode | None = None
    scale: float = 1.0
    """Radians per unit of a phase, for the distance that has phases."""

    def compute_terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return the terms, with shape (terms, ...)."""
        result = self.function(queries, candidates)
        return result if self.num_terms > 1 else result.unsqueeze(0)


def safe_sqrt(squares: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero, not NaN."""
    return squares.clamp_min(1e-30).sqrt()


def _sum_moduli(queries: Tensor, candidates: Tensor) -> Tensor:
    real, imaginary = (queries - candidates).chunk(2, dim=-1)
    return safe_sqrt(real * real + imaginary * imaginary).sum(-1)


DOT = Distance(lambda queries, candidates: (queries * candidates).sum(-1), code=DistanceCode.DOT)
"""The dot product."""

L1 = Distance(
    lambda queries, candidates: (queries - candidates).abs().sum(-1), code=DistanceCode.L1
)
"""The sum of absolute differences."""

MODULI = Distance(_sum_moduli, code=DistanceCode.MODULI)
"""The sum of the moduli of complex differences. A row is [real | imaginary]."""


def create_polar_distance(scale: float) -> Distance:
    """HAKE's two terms: |sin(scale (phase - phase'))| and (target - factor modulus') ** 2.

    A query is [phase | target | factor] and a candidate is [phase' | modulus'].
    """

    def compute_terms(queries: Tensor, candidates: Tensor) -> Tensor:
        phase, target, factor = queries.chunk(3, dim=-1)
        other_phase, modulus = candidates.chunk(2, dim=-1)
        sines = torch.sin((phase - other_phase) * scale).abs()
        return torch.stack([sines.sum(-1), (target - factor * modulus).square().sum(-1)])

    return Distance(compute_terms, num_terms=2, code=DistanceCode.POLAR, scale=scale)
