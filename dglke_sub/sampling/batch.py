"""The batch of positive and negative triples that `EdgeSampler` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..kernels.pairwise import Pools
from ..sides import TAIL


@dataclass(frozen=True)
class Batch:
    """Training examples of one side. Entities have flat ids: node types follow one another."""

    side: int
    """`TAIL` for the query (anchor, relation, ?), and `HEAD` for (?, relation, anchor)."""
    eids: Tensor
    """The examples' flat edge ids."""
    anchors: Tensor
    relations: Tensor
    """Indices of the sorted relation names."""
    answers: Tensor
    pools: Pools
    """The negatives, with each shared pool stored once."""
    mask: Tensor
    """(batch, n): False where a negative is a true answer, and must not count."""
    pos_weight: Tensor
    neg_weight: Tensor
    random_walk_negatives: Tensor | None = None
    """Each example's own hard negatives, which follow those of its pool."""
    num_entities: int = 0
    """The number of rows that an entity table needs for these ids."""
    pos_graph: Any = None
    """On request, the positives as a DGL graph on the sampled graph's nodes."""
    neg_graph: Any = None
    """Likewise the unmasked negatives. The edge feature "example" indexes the batch."""

    @property
    def negatives(self) -> Tensor:
        """(batch, n)."""
        return self._append_walks(self.pools.get_ids_per_query())

    def _append_walks(self, ids: Tensor) -> Tensor:
        walks = self.random_walk_negatives
        return ids if walks is None else torch.cat([ids, walks], dim=1)

    def get_per_example_candidates(self) -> Tensor:
        """Return each example's answer, followed by its random-walk negatives."""
        return self._append_walks(self.answers[:, None])

    def _get_entity_fields(self) -> dict[str, Tensor]:
        fields = {"anchors": self.anchors, "answers": self.answers, "pools": self.pools.ids}
        walks = self.random_walk_negatives
        return fields if walks is None else fields | {"random_walk_negatives": walks}

    def get_entity_ids(self) -> Tensor:
        """Return all entity ids as one vector that begins with the anchors and the answers."""
        return torch.cat([ids.flatten() for ids in self._get_entity_fields().values()])

    def remap_entity_ids(self, ids: Tensor, num_entities: int) -> Batch:
        """Return a copy in which `ids` replaces the result of `get_entity_ids`."""
        fields: dict[str, Any] = self._get_entity_fields()
        chunks = ids.split([field.numel() for field in fields.values()])
        fields = {name: c.view_as(fields[name]) for name, c in zip(fields, chunks, strict=True)}
        fields["pools"] = self.pools._replace(ids=fields["pools"])
        return replace(self, num_entities=num_entities, **fields)

    def select_examples(self, indices: Tensor) -> Batch:
        def select_rows(value: Any) -> Any:
            return value.index_select(0, indices) if isinstance(value, Tensor) else value

        fields = {name: select_rows(value) for name, value in vars(self).items()}
        name = "ids" if self.pools.pool_index is None else "pool_index"
        fields["pools"] = self.pools._replace(**{name: select_rows(getattr(self.pools, name))})
        return replace(self, **fields)

    def split_into_micro_batches(self, max_scores: int) -> Iterator[Batch]:
        """Split into equal micro-batches of at most about `max_scores` scores each."""
        num_batches = min(len(self.eids), -(-self.mask.numel() // max_scores))
        if num_batches <= 1:
            return iter([self])
        indices = torch.arange(len(self.eids), device=self.eids.device)
        return map(self.select_examples, indices.tensor_split(num_batches))

    def get_triples(self, answers: Tensor | None = None) -> Tensor:
        """(head, relation, tail) along a new last axis, for the true answers or for `negatives`."""
        answers = self.answers if answers is None else answers
        shape = (-1,) + (1,) * (answers.dim() - 1)
        anchors, relations = self.anchors.view(shape), self.relations.view(shape)
        columns = torch.broadcast_tensors(anchors, relations, answers)
        return torch.stack(columns if self.side == TAIL else columns[::-1], dim=-1)

    def get_tensors(self) -> list[Tensor]:
        return [value for value in (*vars(self).values(), *self.pools) if isinstance(value, Tensor)]

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Batch:
        def convert_value(value: Any) -> Any:
            return function(value) if isinstance(value, Tensor) else value

        fields = {name: convert_value(value) for name, value in vars(self).items()}
        fields["pools"] = Pools(*map(convert_value, self.pools))
        return replace(self, **fields)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Batch:
        """Move the tensors. Pair graphs stay, since DGL's CPU build cannot leave the host."""
        return self.map_tensors(lambda tensor: tensor.to(device, non_blocking=non_blocking))
