"""Each distance and its gradients, elementwise on Triton blocks.

A query has up to three parts (q0, q1, q2) and a candidate up to two (c0, c1). The compiler removes
the parts and gradients that a kernel does not use.
"""

import os

import triton
import triton.language as tl

from ..distances import DistanceCode

DOT, L1, MODULI, POLAR = (tl.constexpr(int(code)) for code in DistanceCode)
_HAS_INLINE_ASSEMBLY = tl.constexpr(os.environ.get("TRITON_INTERPRET") != "1")


@triton.jit
def load_parts(
    pointers: tl.tensor, mask: tl.tensor, STRIDE: tl.constexpr, PARTS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Load three parts, with zero outside `mask`. A missing part repeats the first."""
    first = tl.load(pointers, mask=mask, other=0.0)
    second, third = first, first
    if PARTS > 1:
        second = tl.load(pointers + STRIDE, mask=mask, other=0.0)
    if PARTS > 2:
        third = tl.load(pointers + 2 * STRIDE, mask=mask, other=0.0)
    return first, second, third


@triton.jit
def add_to(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """Add `values` in memory that no other program writes."""
    tl.store(pointers, tl.load(pointers, mask=mask) + values, mask=mask)


@triton.jit
def _compute_sin(angle: tl.tensor) -> tl.tensor:
    """One hardware instruction, with an absolute error below 1e-6 for |angle| <= pi."""
    if _HAS_INLINE_ASSEMBLY:
        return tl.inline_asm_elementwise(
            "sin.approx.ftz.f32 $0, $1;", "=f,f", [angle], tl.float32, True, 1
        )
    return tl.sin(angle)


@triton.jit
def _apply_sign(magnitude: tl.tensor, value: tl.tensor) -> tl.tensor:
    return tl.where(value > 0, magnitude, tl.where(value < 0, -magnitude, 0.0))


@triton.jit
def compute_terms(
    q0: tl.tensor, q1: tl.tensor, q2: tl.tensor, c0: tl.tensor, c1: tl.tensor,
    scale: float, CODE: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Return the summands of the first and second sum. Both are 0 where all inputs are 0."""
    if CODE == DOT:
        terms = q0 * c0
    elif CODE == L1:
        terms = tl.abs(q0 - c0)
    elif CODE == MODULI:
        terms = tl.sqrt((q0 - c0) * (q0 - c0) + (q1 - c1) * (q1 - c1))
    else:
        terms = tl.abs(_compute_sin((q0 - c0) * scale))
    return terms, (q1 - q2 * c1) * (q1 - q2 * c1)


@triton.jit
def compute_gradients(
    q0: tl.tensor, q1: tl.tensor, q2: tl.tensor, c0: tl.tensor, c1: tl.tensor,
    grad0: tl.tensor, grad1: tl.tensor, scale: float, CODE: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Return the gradients of (q0, q1, q2, c0, c1), given those of the two sums."""
    if CODE == DOT:
        grad_q0, grad_c0 = grad0 * c0, grad0 * q0
    elif CODE == L1:
        grad_q0 = _apply_sign(grad0, q0 - c0)
    elif CODE == MODULI:
        factor = grad0 * tl.rsqrt((q0 - c0) * (q0 - c0) + ((q1 - c1) * (q1 - c1) + 1e-30))
        grad_q0, grad_q1 = factor * (q0 - c0), factor * (q1 - c1)
        grad_c1 = -grad_q1
    else:
        angle = (q0 - c0) * scale
        cosine = _compute_sin(angle + 1.5707963267948966)
        grad_q0 = _apply_sign(grad0 * scale * cosine, _compute_sin(angle))
    if CODE != DOT:
        grad_c0 = -grad_q0
    if CODE != MODULI:
        grad_q1 = 2 * grad1 * (q1 - q2 * c1)
        grad_c1 = -grad_q1 * q2
    return grad_q0, grad_q1, -grad_q1 * c1, grad_c0, grad_c1
