"""Weighted batches of positives and negatives from a DGL graph."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import dgl
import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, match_choice
from ..graph.homogeneous import get_feature, get_homogeneous_triples, has_feature, require_edges
from ..graph.schema import Ids, Schema
from ..settings import check_negative_mode, validate_setting
from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN, SIDES
from .answer_index import AnswerIndex
from .batch import Batch
from .negatives import TORCH_SAMPLERS, NegativeSampler
from .negatives_numba import NUMBA_SAMPLERS


class EdgeSampler(dgl.dataloading.Sampler):
    """Turns edge ids into a `Batch`.

    The edges and their "pos_weight" and "neg_weight" are read once, here; a graph without
    weights gets ones. Negatives come from the node types that the relation reaches, and a
    training answer never counts as one.

    Args:
        negatives: The number of negatives for each example.
        mode: "shared" samples one pool for the examples with the same candidate types.
            "independent" samples for each example, as the paper does. "all" uses every candidate.
        pair_graphs: Also build the batch's `pos_graph` and `neg_graph`.
        nearby_negatives: Further negatives for each example, from random walks from its anchor.
        device: The device that samples. The default is the graph's.
        loss: "sigmoid" or "softmax". Under "softmax", a pool favours frequent answers, and only
            an example's own answer is masked.
    """

    def __init__(
        self,
        g: Any,
        negatives: int = 256,
        mode: str = "shared",
        seed: int = 0,
        pair_graphs: bool = False,
        nearby_negatives: int = 0,
        device: torch.device | str | None = None,
        loss: str = "sigmoid",
    ) -> None:
        super().__init__()
        require_edges(g)
        self.negatives = validate_setting("negatives", negatives)
        self.mode = validate_setting("negative_mode", mode)
        self.seed, self.pair_graphs = validate_setting("seed", seed), pair_graphs
        self.nearby_negatives = validate_setting("nearby_negatives", nearby_negatives)
        self.loss = match_choice("loss", loss, ("sigmoid", "softmax"))
        check_negative_mode(self.mode, self.loss)
        self.schema, self.device = Schema.from_graph(g), torch.device(device or g.device)
        triples = get_homogeneous_triples(g, self.schema)
        self._negative_samplers = self._create_negative_samplers(triples)
        self.triples = torch.from_numpy(triples).to(self.device)
        names = "pos_weight", "neg_weight"
        self.weights = [_get_edge_weights(g, name).to(self.device) for name in names]
        etypes = self.schema.edge_types
        bounds = np.cumsum([0, *map(g.num_edges, etypes)]).tolist()
        self._edge_ranges = dict(zip(etypes, map(range, bounds, bounds[1:]), strict=True))
        self._call_count, self._graph_device = 0, g.device

    def _create_negative_samplers(self, triples: Ids) -> list[list[NegativeSampler]]:
        """For each side: the sampler of the pools and, if requested, that of the random walks."""
        classes: dict[str, Any] = NUMBA_SAMPLERS if self.device.type == "cpu" else TORCH_SAMPLERS
        samplers: list[list[NegativeSampler]] = [[], []]
        counts = {"random_walk": self.nearby_negatives} if self.nearby_negatives else {}
        if self.loss == "softmax":
            pool_size = None if self.mode == "all" else self.negatives
            for side, sets in enumerate(self.schema.candidate_sets):
                answers = triples[:, ANSWER_COLUMN[side]]
                samplers[side].append(classes["importance"](sets, answers, pool_size, self.device))
        else:
            counts = {self.mode: self.negatives} | counts
        if counts:
            schema, device = self.schema, self.device
            indexes = [AnswerIndex.from_triples(schema, triples, side, device) for side in SIDES]
            for side, (name, count) in product(SIDES, counts.items()):
                samplers[side].append(classes[name](indexes[side], indexes[1 - side], count))
        return samplers

    def sample(self, g: Any, indices: Tensor | Mapping[Any, Tensor]) -> Batch:
        """Return the next batch, for flat edge ids or ids by edge type. Sides alternate."""
        if isinstance(indices, Mapping):
            ids_by_etype = [
                _validate_edge_ids(ids, len(edges)) + edges.start
                for etype, ids in indices.items()
                for edges in [self._edge_ranges[g.to_canonical_etype(etype)]]
            ]
            eids = np.concatenate(ids_by_etype)
        else:
            eids = _validate_edge_ids(indices, len(self.triples))
        step, self._call_count = self._call_count, self._call_count + 1
        if worker := torch.utils.data.get_worker_info():
            # Each worker starts each epoch with a copy of the counter, and with a seed of its own.
            # The seeds are consecutive, so they are hashed: a sum would repeat between workers.
            step += 2 * hash((worker.seed,)) + worker.id
        return self.sample_step_batch(eids, step)

    def sample_step_batch(self, eids: Tensor | Ids, step: int) -> Batch:
        """Return the batch of these flat edge ids: a pure function of them, the seed and `step`."""
        eids = torch.as_tensor(eids, device=self.device)
        return self.sample_batch(eids, step % 2, self.compute_keys(step))

    def compute_keys(self, step: int) -> tuple[int, int]:
        """Return the RNG keys of a step's pools and of its nearby negatives."""
        key = hash((self.seed, step))  # Python's hash of integers is the same in every process.
        return key, hash((key,))

    def sample_batch(self, eids: Tensor, side: int, keys: Any) -> Batch:
        """`keys` is the result of `compute_keys`, which off the CPU may be a device tensor."""
        columns = self.triples.index_select(0, eids).T.contiguous()
        queries = columns[ANCHOR_COLUMN[side]], columns[1], columns[ANSWER_COLUMN[side]]
        pool_sampler, *walk_samplers = self._negative_samplers[side]
        (pools, mask), walk_ids = pool_sampler.sample_negatives(keys[0], queries), None
        if walk_samplers:
            walks, walk_mask = walk_samplers[0].sample_negatives(keys[1], queries)
            walk_ids, mask = walks.ids, torch.cat([mask, walk_mask], dim=1)
        pos_weight, neg_weight = (w[:, side].index_select(0, eids) for w in self.weights)
        fields = *queries, pools, mask, pos_weight, neg_weight, walk_ids, self.schema.num_entities
        batch = Batch(side, eids, *fields)
        return self._add_pair_graphs(batch) if self.pair_graphs else batch

    def _add_pair_graphs(self, batch: Batch) -> Batch:
        host, examples = batch.to("cpu"), torch.arange(len(batch.eids))
        pos_graph = self._build_pair_graph(host.get_triples().numpy(), examples, host.pos_weight)
        examples = examples[:, None].expand_as(host.mask)[host.mask]
        triples = host.get_triples(host.negatives)[host.mask].numpy()
        neg_graph = self._build_pair_graph(triples, examples, host.neg_weight)
        return replace(batch, pos_graph=pos_graph, neg_graph=neg_graph)

    def _build_pair_graph(self, triples: Ids, examples: Tensor, weights: Tensor) -> Any:
        schema, ntypes = self.schema, list(self.schema.node_counts)
        # A negative can join two types that no training edge of its relation joins.
        shape = len(ntypes), len(schema.relations), len(ntypes)
        head_types, tail_types = (schema.get_node_types(triples[:, c]) for c in (0, 2))
        codes = np.ravel_multi_index((head_types, triples[:, 1], tail_types), shape)
        order = np.argsort(codes, kind="stable")
        unique_codes, starts = np.unique(codes[order], return_index=True)
        indices_by_etype = dict.fromkeys(schema.edge_types, order[:0])
        for code, indices in zip(unique_codes, np.split(order, starts[1:]), strict=False):
            source, relation, target = np.unravel_index(code, shape)
            indices_by_etype[ntypes[source], schema.relations[relation], ntypes[target]] = indices
        edges, nodes = {}, schema.node_slices
        for etype, indices in indices_by_etype.items():
            endpoints = (triples[indices, c] - nodes[etype[c]].start for c in (0, 2))
            edges[etype] = tuple(map(torch.from_numpy, endpoints))
        graph = dgl.heterograph(edges, schema.node_counts)
        for etype, indices in indices_by_etype.items():
            edge_examples = examples[indices]
            graph.edges[etype].data.update(example=edge_examples, weight=weights[edge_examples])
        return graph.to(self._graph_device)


def _get_edge_weights(g: Any, name: str) -> Tensor:
    if not has_feature(g, name):
        return torch.ones(1, 2).expand(g.num_edges(), 2)
    weights = get_feature(g, name).detach().float()
    if weights.shape != (g.num_edges(), 2):
        raise InputError(f"the edge feature {name!r} must have one column for each side")
    return weights


def _validate_edge_ids(ids: Any, num_edges: int) -> Ids:
    eids = torch.as_tensor(ids).cpu().long().numpy()
    if len(eids) and not 0 <= eids.min() <= eids.max() < num_edges:
        raise InputError(f"edge ids must lie between 0 and {num_edges - 1}")
    return eids
