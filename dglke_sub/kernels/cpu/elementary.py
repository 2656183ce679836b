"""Elementary functions of vectors, to float32 precision. LLVM would call libm for each lane."""

import math
from collections.abc import Sequence

from .simd import AVX2, AVX512, Value, maximum, to_vector, where


def _evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = to_vector(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def exp(x: Value) -> Value:
    """e ** x for x <= 0. It is clamped at 2 ** -60, so that a product of two is not denormal."""
    exponent = maximum(x * math.log2(math.e), -60.0)
    integer_part = exponent.apply_intrinsic("rint")
    series = [math.log(2) ** n / math.factorial(n) for n in range(7)]
    return _evaluate_polynomial(exponent - integer_part, series) * integer_part.exp2()


def log1p(x: Value) -> Value:
    """log(1 + x) for x in [0, 1], as 2 artanh(x / (2 + x))."""
    ratio = x / (x + 2.0)
    return ratio * _evaluate_polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(7)])


def sincos(angle: Value) -> list[Value]:
    """The sine and cosine of `angle` modulo pi: both are exact, or both are negated."""
    turns = angle * (1 / math.pi)
    fraction = turns - turns.apply_intrinsic("rint")
    series = [(-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in range(13)]
    return [
        fraction * _evaluate_polynomial(fraction * fraction, series[1::2]),
        _evaluate_polynomial(fraction * fraction, series[::2]),
    ]


def compute_doubled_sqrt(x: Value) -> Value:
    """2 sqrt(x) for x > 0. One Newton step on the estimate is faster than `sqrt`."""
    if not (AVX2 or AVX512):
        return x.apply_intrinsic("sqrt") * 2.0
    estimate = x.estimate_rsqrt()
    root = x * estimate
    return root * (3.0 - root * estimate)


def divide_by_sqrt(numerator: Value, x: Value) -> Value:
    """numerator / sqrt(x) for x > 0, to 14 bits or better."""
    estimate = x.estimate_rsqrt()
    if not AVX2:
        return numerator * estimate
    return (numerator * 0.5 * estimate) * (3.0 - x * estimate * estimate)


def flush_to_zero(x: Value) -> Value:
    """Replace negligible values with zero: denormals slow some processors a hundredfold."""
    return where(abs(x) < 1e-25, 0.0, x)
