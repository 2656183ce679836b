"""Each distance and its derivative, on one vector of dimensions. The loops are elsewhere."""

from collections.abc import Callable
from functools import wraps

from ..distances import PARTS_BY_DISTANCE, DistanceCode
from .elementary import compute_doubled_sqrt, divide_by_sqrt, sincos
from .integer_vectors import add_int16_products, compute_doubled_sign, convert_int32_lanes
from .intrinsics import Array, Variable, compile_intrinsic, emit_if
from .simd import AVX2, AVX512, Operand, Value, where

Parts = list[Value]
Gradients = tuple[Parts, Parts]


class Formula:
    """A distance on rows that consist of equal-length parts. Zero padding must add nothing."""

    num_terms = 1
    query_parts, candidate_parts = PARTS_BY_DISTANCE[DistanceCode.DOT]
    extra_parts = 0
    """The number of parts that `prepare_parts` adds."""
    tile_size = 8 if AVX512 else 4
    """The number of queries that fit in the registers at once."""

    def __init__(self, scale: Value) -> None:
        self.scale = scale

    def prepare_parts(self, parts: Parts) -> Parts:
        """Work that is done once for a query or a candidate, not for every pair."""
        return parts

    def compute_summands(self, query: Parts, candidate: Parts) -> Parts:
        """One vector for each term."""
        raise NotImplementedError

    def add_summands(self, totals: list[Variable], query: Parts, candidate: Parts) -> None:
        for total, summand in zip(totals, self.compute_summands(query, candidate), strict=True):
            total.add(summand)

    def convert_total(self, total: Value) -> Value:
        """Turn a sum of summands into a term."""
        return total

    def compute_gradients(self, grad_terms: Parts, query: Parts, candidate: Parts) -> Gradients:
        """The gradients of the stored parts of both rows, given that of each term."""
        raise NotImplementedError

    def load_parts(
        self, table: Array, row: Operand, parts: int, k: Value, dim: Value, is_masked: bool = True
    ) -> Parts:
        """Load and prepare the vector at dimension `k` of each part of a row."""
        num_lanes = dim - k if is_masked else None
        vectors = [table.load(row, p * dim + k, num_lanes=num_lanes) for p in range(parts)]
        return self.prepare_parts(vectors)


class Dot(Formula):
    tile_size = 8 if AVX512 else 5

    def compute_summands(self, query: Parts, candidate: Parts) -> Parts:
        return [query[0] * candidate[0]]

    def compute_gradients(self, grad_terms: Parts, query: Parts, candidate: Parts) -> Gradients:
        return [grad_terms[0] * candidate[0]], [grad_terms[0] * query[0]]


class Int16Dot(Dot):
    """On rows from `quantized`, where `scale` is the product of the two units. Forward only."""

    def add_summands(self, totals: list[Variable], query: Parts, candidate: Parts) -> None:
        totals[0].set(add_int16_products(totals[0].get(), query[0], candidate[0]))

    def convert_total(self, total: Value) -> Value:
        return convert_int32_lanes(total) * self.scale


class L1(Formula):
    def compute_summands(self, query: Parts, candidate: Parts) -> Parts:
        return [abs(query[0] - candidate[0])]

    def compute_gradients(self, grad_terms: Parts, query: Parts, candidate: Parts) -> Gradients:
        sign = compute_doubled_sign(query[0] - candidate[0])
        return [sign * (grad_terms[0] * 0.5)], [sign * (grad_terms[0] * -0.5)]


class Moduli(Formula):
    query_parts, candidate_parts = PARTS_BY_DISTANCE[DistanceCode.MODULI]
    tile_size = 4 if AVX512 else 3
    sum_scale = 0.5

    def convert_total(self, total: Value) -> Value:
        return total * self.sum_scale

    @staticmethod
    def _compute_difference(query: Parts, candidate: Parts) -> tuple[Value, Value, Value]:
        real, imaginary = query[0] - candidate[0], query[1] - candidate[1]
        # The constant keeps the reciprocal root of a zero difference finite.
        return real, imaginary, real * real + (imaginary * imaginary + 1e-30)

    def compute_summands(self, query: Parts, candidate: Parts) -> Parts:
        return [compute_doubled_sqrt(self._compute_difference(query, candidate)[2])]

    def compute_gradients(self, grad_terms: Parts, query: Parts, candidate: Parts) -> Gradients:
        real, imaginary, square = self._compute_difference(query, candidate)
        scale = divide_by_sqrt(grad_terms[0], square)
        return [scale * real, scale * imaginary], [-scale * real, -scale * imaginary]


class EstimatedModuli(Moduli):
    """Square roots without a Newton step. Only for the forward pass of a sampled gradient."""

    sum_scale = 1.0

    def compute_summands(self, query: Parts, candidate: Parts) -> Parts:
        square = self._compute_difference(query, candidate)[2]
        return [square * square.estimate_rsqrt()]


class Polar(Formula):
    """No pair needs a sine: sin(a - b) = sin a cos b - cos a sin b."""

    num_terms = 2
    query_parts, candidate_parts = PARTS_BY_DISTANCE[DistanceCode.POLAR]
    extra_parts = 1
    tile_size = Formula.tile_size // 2

    def prepare_parts(self, parts: Parts) -> Parts:
        return sincos(parts[0] * self.scale) + parts[1:]

    def compute_summands(self, query: Parts, candidate: Parts) -> Parts:
        (sin_a, cos_a, target, factor), (sin_b, cos_b, modulus) = query, candidate
        difference = target - factor * modulus
        return [abs(sin_a * cos_b - cos_a * sin_b), difference * difference]

    def compute_gradients(self, grad_terms: Parts, query: Parts, candidate: Parts) -> Gradients:
        (sin_a, cos_a, target, factor), (sin_b, cos_b, modulus) = query, candidate
        cosine = cos_a * cos_b + sin_a * sin_b
        left, right = sin_a * cos_b, cos_a * sin_b  # A fused `left - right` is rarely zero.
        grad_phase = (grad_terms[0] * self.scale * cosine).flip_sign(left - right)
        grad_phase = where(left.not_equals(right), grad_phase, 0.0)
        grad_target = grad_terms[1] * 2.0 * (target - factor * modulus)
        grad_factor, grad_modulus = -(grad_target * modulus), -(grad_target * factor)
        return [grad_phase, grad_target, grad_factor], [-grad_phase, grad_modulus]


ESTIMATED_MODULI, INT16_DOT = len(DistanceCode), len(DistanceCode) + 1
EXACT_FORMULAS: dict[int, type[Formula]] = {
    DistanceCode.DOT: Dot,
    DistanceCode.L1: L1,
    DistanceCode.MODULI: Moduli,
    DistanceCode.POLAR: Polar,
}
FORMULAS = EXACT_FORMULAS | {ESTIMATED_MODULI: EstimatedModuli}
SHARED_POOL_FORMULAS = FORMULAS | ({INT16_DOT: Int16Dot} if AVX2 else {})

Emitter = Callable[..., None]


def specialize_for(formulas: dict[int, type[Formula]]) -> Callable[[Emitter], Emitter]:
    """Emit `body(formula, ...)` once for each formula. Callers pass `code, scale, ...`."""

    def compile_body(body: Emitter) -> Emitter:
        @wraps(body)
        def dispatch_distance(code: Value, scale: Value, *arguments: Array | Value) -> None:
            for case, formula in formulas.items():
                with emit_if(code.equals(int(case))):
                    body(formula(scale), *arguments)

        return compile_intrinsic(dispatch_distance)

    return compile_body
