"""Differentiable float32 products that read their operands by index, without gathering them."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from .. import get_backend
from ..distances import DOT
from ..pairwise import IndexedRows, Pools
from . import rows as row_kernels
from .pairwise import SharedPoolDistance, count_column_tasks, to_index_array, to_numpy


def _to_arrays(rows: IndexedRows) -> tuple[Any, Any]:
    return to_numpy(rows.table), to_index_array(rows.ids, len(rows.table))


class IndexedComplexProduct(Function):
    """The tables are repeated as arguments because autograd ignores tensors within tuples."""

    @staticmethod
    def forward(ctx: Any, left: IndexedRows, right: IndexedRows, sign: int, *_: Tensor) -> Tensor:
        product = left.table.new_empty(len(left.ids), left.table.shape[1])
        ctx.operands, ctx.sign, ctx.arrays = (left, right), sign, [*map(_to_arrays, (left, right))]
        ctx.num_tasks, ctx.all_rows = count_column_tasks(product.shape[1]), np.arange(len(product))
        arrays = product.numpy(), ctx.all_rows, *ctx.arrays[0], *ctx.arrays[1]
        row_kernels.multiply_complex(*arrays, float(sign), 0, ctx.num_tasks)
        return product

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), grad, sign = ctx.arrays, (to_numpy(grad_output), ctx.all_rows), ctx.sign
        factors = (*grad, *right, -sign), (*(grad + left if sign > 0 else left + grad), -1)
        grad_tables = []
        for rows, (_, ids), (*arrays, sign) in zip(ctx.operands, ctx.arrays, factors, strict=True):
            target = rows.buffer.dense if rows.buffer else grad_output.new_zeros(rows.table.shape)
            row_kernels.multiply_complex(
                target.numpy(), ids, *arrays, float(sign), 1, ctx.num_tasks
            )
            grad_tables.append(None if rows.buffer else target)
        return None, None, None, *grad_tables


class IndexedMatmul(Function):
    """`rows[i] @ matrices[index[i]]` is the query's gradient of a dot product with a pool.

    The pool is a matrix's rows, and `rows` has the role of the terms' gradient.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrices: Tensor, index: Tensor) -> Tensor:
        table = matrices.flatten(0, 1).contiguous()
        pools = Pools(torch.arange(len(table)).view(len(matrices), -1), index)
        ctx.create = partial(SharedPoolDistance, get_backend(rows), DOT, table=table, pools=pools)
        ctx.rows, ctx.shape = rows, matrices.shape
        result = rows.new_zeros(len(rows), table.shape[1])
        ctx.create(result).add_dot_gradient(rows, result, is_for_table=False)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        pairwise, grad_matrices = ctx.create(grad_output), grad_output.new_zeros(ctx.shape)
        pairwise.add_dot_gradient(ctx.rows, grad_matrices.flatten(0, 1), is_for_table=True)
        return pairwise.compute_distance_terms()[0], grad_matrices, None
