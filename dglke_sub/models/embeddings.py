"""Embedding tables, whole or sharded by rank."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..runtime.process_group import SINGLE_PROCESS, DistributedContext

_INIT_ROWS_PER_CHUNK = 1024


@dataclass(frozen=True)
class EntityShard:
    """The `entities` argument of a model that holds only the rows of the local rank."""

    num_entities: int
    distributed_context: DistributedContext = SINGLE_PROCESS


def create_embedding_table(
    row_count: int, embedding_dim: int, bound: float, context: DistributedContext = SINGLE_PROCESS
) -> nn.Parameter:
    """Return the local shard of a table that is uniform in ±`bound`.

    Every rank samples all rows, so the values do not depend on `world_size`.
    """
    table = torch.empty(len(context.select_local_rows(range(row_count))), embedding_dim)
    chunk_size = _INIT_ROWS_PER_CHUNK * context.world_size
    for start in range(0, row_count, chunk_size):
        chunk = table.new_empty(min(chunk_size, row_count - start), embedding_dim)
        local_rows = context.select_local_rows(chunk.uniform_(-bound, bound))
        table[start // context.world_size :][:_INIT_ROWS_PER_CHUNK] = local_rows
    return nn.Parameter(table)


def lookup_embeddings(table: Tensor, ids: Tensor, context: DistributedContext) -> Tensor:
    """Return the rows `ids` of a table of which `table` is the local shard."""
    if not context.is_distributed:
        return table.index_select(0, ids)
    embeddings = table[(ids // context.world_size).clamp_max(len(table) - 1)]
    return context.all_reduce(embeddings.masked_fill_(~context.is_local(ids)[:, None], 0))
