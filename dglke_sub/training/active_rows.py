"""The embedding rows that one step uses, gathered from the local table or from all workers."""

import torch
from torch import Tensor

from ..kernels import TORCH_BACKEND
from ..kernels.pairwise import GradientBuffer
from ..runtime.process_group import DistributedContext
from ..sampling.batch import Batch
from .optimizer import RowAdam


def _find_unique_ids(
    optimizer: RowAdam, ids: Tensor, limit: int, context: DistributedContext
) -> tuple[Tensor, Tensor]:
    """Workers must agree on the order, which only the CPU kernel and `torch.unique` guarantee."""
    backend = TORCH_BACKEND if context.is_distributed and ids.is_cuda else optimizer.backend
    return backend.find_unique_ids(ids, limit)


def find_active_rows(
    optimizer: RowAdam, ids: Tensor, context: DistributedContext
) -> tuple[Tensor, Tensor]:
    """Return the unique row indices, with -1 for padding, and `ids` as indices into them."""
    if optimizer.is_dense:
        return optimizer.all_row_indices, ids
    return _find_unique_ids(optimizer, ids, len(optimizer.embedding_table), context)


def gather_embeddings(optimizer: RowAdam, row_indices: Tensor) -> Tensor:
    embeddings = table = optimizer.embedding_table
    if len(row_indices) != len(table):
        embeddings = optimizer.get_buffer("embeddings", len(row_indices))
        torch.index_select(table, 0, row_indices.clamp_min(0), out=embeddings)
    return embeddings.detach().requires_grad_()


class ActiveRows:
    """The part of the entity table that a step reads and updates."""

    batch: Batch
    """The examples that this process scores, with their entities as indices into `embeddings`."""
    row_indices: Tensor
    """The table rows that this process updates."""
    positive_indices: Tensor
    """The endpoints of the positive triples, as indices into `row_indices`."""
    selected_endpoints: slice | Tensor = slice(None)
    """Selects those endpoints from the batch's concatenated anchors and answers."""

    def __init__(self, optimizer: RowAdam, batch: Batch, context: DistributedContext) -> None:
        self.row_indices, ids = find_active_rows(optimizer, batch.get_entity_ids(), context)
        self.batch = batch.remap_entity_ids(ids, len(self.row_indices))
        self.embeddings = gather_embeddings(optimizer, self.row_indices)
        self.grad_embeddings = optimizer.get_gradient_buffer(len(self.row_indices))
        self.positive_indices = ids[: 2 * len(batch.eids)]

    def collect_gradient(self) -> GradientBuffer:
        """Return the gradient of the rows `row_indices`, after the backward pass."""
        return self.grad_embeddings


class DistributedActiveRows(ActiveRows):
    """Each worker scores a part of the batch. `embeddings` holds local rows, then remote rows.

    All workers sample the same batch, so each computes all transfers without communication.
    """

    def __init__(self, optimizer: RowAdam, batch: Batch, context: DistributedContext) -> None:
        self.optimizer, self.distributed_context = optimizer, context
        rank, world_size = context.rank, context.world_size
        # Most examples go to the worker that owns their anchor, which avoids sending that row.
        order = (batch.anchors % world_size).argsort(stable=True)
        batches = [batch.select_examples(examples) for examples in order.tensor_split(world_size)]
        shard_size = -(-batch.num_entities // world_size)
        # A transfer key encodes (receiving rank, owning rank, the owner's row) as one integer.
        keys = [
            (receiver * world_size + ids % world_size) * shard_size + ids // world_size
            for receiver, ids in enumerate(map(Batch.get_entity_ids, batches))
        ]
        key_limit = world_size * world_size * shard_size
        transfers, inverse = _find_unique_ids(optimizer, torch.cat(keys), key_limit, context)
        pair_starts = torch.arange(0, key_limit + 1, shard_size, device=transfers.device)
        bounds = torch.searchsorted(transfers, pair_starts)
        rows_by_pair = list((transfers % shard_size).split(bounds.diff().tolist()))
        own_pair = rank * world_size + rank
        local_rows, rows_by_pair[own_pair] = rows_by_pair[own_pair], transfers[:0]
        counts = [len(rows) for rows in rows_by_pair]
        self.send_counts = counts[rank::world_size]
        self.receive_counts = counts[rank * world_size :][:world_size]

        endpoints = torch.cat([batch.anchors, batch.answers])
        self.selected_endpoints = context.is_local(endpoints)
        positive_rows = endpoints[self.selected_endpoints] // world_size
        groups = local_rows, torch.cat(rows_by_pair[rank::world_size]), positive_rows
        self.row_indices, ids = find_active_rows(optimizer, torch.cat(groups), context)
        local_indices, self.send_indices, self.positive_indices = ids.split([*map(len, groups)])

        num_local = len(self.row_indices)
        num_rows = num_local + sum(self.receive_counts)
        embeddings = optimizer.get_buffer("embeddings", num_rows)
        local, remote = embeddings.tensor_split([num_local])
        self.grad_embeddings = optimizer.get_gradient_buffer(num_rows)
        self.send_buffer = optimizer.get_buffer("send_buffer", len(self.send_indices))
        torch.index_select(optimizer.embedding_table, 0, self.row_indices, out=local)
        torch.index_select(local, 0, self.send_indices, out=self.send_buffer)
        context.all_to_all(self.send_buffer, self.send_counts, remote, self.receive_counts)
        self.embeddings = embeddings.detach().requires_grad_()

        indices = [*torch.arange(num_local, num_rows, device=ids.device).split(self.receive_counts)]
        indices[rank] = local_indices
        own_transfers = inverse.split([*map(len, keys)])[rank] - bounds[rank * world_size]
        self.batch = batches[rank].remap_entity_ids(torch.cat(indices)[own_transfers], num_rows)

    def collect_gradient(self) -> GradientBuffer:
        local, remote = self.grad_embeddings.materialize().tensor_split([len(self.row_indices)])
        context = self.distributed_context
        context.all_to_all(remote, self.receive_counts, self.send_buffer, self.send_counts)
        remote.zero_()
        self.optimizer.backend.add_rows(local, self.send_indices, self.send_buffer)
        return GradientBuffer(local)
