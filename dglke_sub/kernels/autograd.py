"""The back ends' operations as differentiable functions.

With a `buffer`, a table's gradient is added to it and autograd gets none. That avoids a
table-sized allocation for each use of the table.
"""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from . import TORCH_BACKEND, get_backend
from .distances import Distance
from .pairwise import GradientBuffer, IndexedRows, Pools


class _Gather(Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, buffer: GradientBuffer | None) -> Tensor:
        ctx.ids, ctx.shape, ctx.buffer = ids, table.shape, buffer
        return table.index_select(0, ids)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_rows: Tensor) -> tuple[Tensor | None, None, None]:
        grad_table = grad_rows.new_zeros(ctx.shape) if ctx.buffer is None else ctx.buffer.dense
        get_backend(grad_rows).add_rows(grad_table, ctx.ids, grad_rows)
        return grad_table if ctx.buffer is None else None, None, None


class _PairwiseDistanceTerms(Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        table: Tensor,
        distance: Distance,
        pools: Sequence[Pools],
        buffer: GradientBuffer | None,
        *parameters: Tensor,
    ) -> tuple[Tensor, ...]:
        create = partial(get_backend(table).create_pairwise_distance, distance, queries, table)
        ctx.pairwise = [create(pool) for pool in pools]
        ctx.buffer, ctx.parameters = buffer, parameters
        return tuple(pairwise.compute_distance_terms() for pairwise in ctx.pairwise)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grad_terms: Tensor) -> tuple[Tensor | None, ...]:
        grad_queries = torch.zeros_like(ctx.pairwise[0].queries)
        buffer = ctx.buffer or GradientBuffer(torch.zeros_like(ctx.pairwise[0].embedding_table))
        grad_parameters = dict.fromkeys(ctx.parameters)
        for pairwise, grad_output in zip(ctx.pairwise, grad_terms, strict=True):
            if 0 < pairwise.pools.gradient_samples < grad_output.shape[2]:
                backend = get_backend(grad_output)
                grad_output, pools = backend.resample_gradients(grad_output, pairwise.pools)
                pairwise = backend.create_pairwise_distance(
                    pairwise.distance, pairwise.queries, pairwise.embedding_table, pools
                )
            if grad_parameters:
                gradients = grad_queries, buffer.dense, grad_parameters
                pairwise.add_gradients_by_autograd(grad_output, *gradients)
            else:
                pairwise.accumulate_gradients(grad_output, grad_queries, buffer)
        grad_table = None if ctx.buffer else buffer.materialize()
        return grad_queries, grad_table, None, None, None, *grad_parameters.values()


class _ComplexProduct(Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, sign: int) -> Tensor:
        ctx.save_for_backward(left, right)
        # Loading Numba takes longer than a prediction, so only training uses its kernel.
        ctx.backend = get_backend(left) if any(ctx.needs_input_grad) else TORCH_BACKEND
        ctx.sign = sign
        return ctx.backend.multiply_complex(left, right, sign)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        left, right = ctx.saved_tensors
        factors = (grad_output, left) if ctx.sign > 0 else (left, grad_output)
        multiply = ctx.backend.multiply_complex
        return multiply(grad_output, right, -ctx.sign), multiply(*factors, -1), None


class _GradientSource(Function):
    @staticmethod
    def forward(ctx: Any, gradients: Sequence[Tensor], *outputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return outputs[0].new_empty(())

    @staticmethod
    def backward(ctx: Any, _grad_output: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients


def backpropagate_gradients(outputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    """`torch.autograd.backward`, whose check of `gradients` would take a second to import SymPy."""
    _GradientSource.apply(gradients, *outputs).backward()


def gather_rows(table: Tensor, ids: Tensor, buffer: GradientBuffer | None = None) -> Tensor:
    """`table[ids]`."""
    return _Gather.apply(table, ids, buffer)


def compute_pairwise_terms(
    distance: Distance,
    queries: Tensor,
    table: Tensor,
    pools: Sequence[Pools],
    buffer: GradientBuffer | None = None,
    parameters: Iterable[Tensor] = (),
) -> tuple[Tensor, ...]:
    """For each of `pools`, the distance's terms with shape (terms, queries, candidates).

    Those of `parameters` that a user's distance function reads receive their gradients too.
    """
    trainable = [p for p in parameters if p.requires_grad] if distance.code is None else []
    dtype = torch.promote_types(table.dtype, torch.float32)  # Autocast's sums would overflow.
    with torch.autocast(table.device.type, enabled=False) if not table.is_meta else nullcontext():
        queries, table = queries.to(dtype), table.to(dtype)
        return _PairwiseDistanceTerms.apply(queries, table, distance, pools, buffer, *trainable)


def multiply_complex(
    left: Tensor | IndexedRows, right: Tensor | IndexedRows, conjugate: bool = False
) -> Tensor:
    """Multiply rows of [real | imaginary], in a third of the passes that autograd would take.

    With `conjugate`, `right` is conjugated first.
    """
    sign = -1 if conjugate else 1
    if isinstance(left, IndexedRows) and isinstance(right, IndexedRows) and _can_fuse(left, right):
        from .cpu.functions import IndexedComplexProduct

        return IndexedComplexProduct.apply(left, right, sign, left.table, right.table)
    factors = (gather_rows(*x) if isinstance(x, IndexedRows) else x for x in (left, right))
    return _ComplexProduct.apply(*torch.broadcast_tensors(*factors), sign)


def _can_fuse(left: IndexedRows, right: IndexedRows) -> bool:
    """Whether the operands suit the CPU kernel, which neither broadcasts nor converts."""
    is_float32 = left.table.dtype == right.table.dtype == torch.float32
    is_aligned = left.ids.shape == right.ids.shape and left.table.shape[1:] == right.table.shape[1:]
    return left.table.is_cpu and is_float32 and is_aligned and left.table.shape[1] % 2 == 0
