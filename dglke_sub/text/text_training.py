"""Training the text network on the training triples, with in-batch negatives."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.adjacency import AdjacencyIndex, to_directed_edges
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Ids
from ..runtime.progress import show_progress_bar
from ..sides import SIDES
from .encoded_texts import EncodedTexts
from .text_model import TextModel
from .text_network import EntityInputs, InputTable, TextNetwork

_MAX_BATCH_SIZE, _MIN_BATCHES_PER_EPOCH = 512, 8
_EPOCHS, _MAX_STEPS = 8, 900
_LEARNING_RATE, _RELATION_LEARNING_RATE, _WEIGHT_DECAY = 3e-3, 9e-3, 0.1
_LINKED_WEIGHT = 0.1
"""Of a triple whose two entities have another edge: the graph alone predicts it."""
_ISOLATION_RATE = 0.05
"""How often an entity is shown without its edges, as one that has only a text is."""
_MASKED_LOGIT = -1e4


def _iterate_batches(
    weights: NDArray[np.float64], batch_size: int, rng: np.random.Generator
) -> Iterator[Ids]:
    """An epoch has each triple with its weight as the probability."""
    while True:
        rows = rng.permutation(np.flatnonzero(rng.random(len(weights)) < weights))
        starts = range(0, max(1, len(rows) - batch_size + 1), batch_size)
        yield from (rows[start : start + batch_size] for start in starts)


def _mask_candidates(graph: AdjacencyIndex, edges: Ids) -> Tensor:
    """Mask, for each of `edges` as a query, its anchor and its answers among all the anchors."""
    entities, columns = np.unique(edges[:, 0], return_inverse=True)
    rows, answers = graph.find_answers(edges[:, 0], edges[:, 1])
    is_candidate = np.isin(answers, entities)
    mask = torch.zeros(len(edges), len(entities))
    mask[rows[is_candidate], entities.searchsorted(answers[is_candidate])] = _MASKED_LOGIT
    mask[np.arange(len(edges)), columns] = _MASKED_LOGIT
    return mask.index_select(1, torch.from_numpy(columns))


def _compute_loss(
    model: TextModel, table: InputTable, edges: Ids, text_rows: Ids, log_frequencies: Tensor
) -> Tensor:
    """The second half of `edges` reverses the first. The last two arguments are for the anchors.

    Each anchor is a query and its reverse's answer without that edge, and a negative of the other
    queries with all of its edges, as it is when a missing edge is ranked.
    """
    network, anchors, relations = model.network, edges[:, 0], torch.from_numpy(edges[:, 1])
    has_context = torch.rand(len(edges), 1) >= _ISOLATION_RATE
    inputs, negative_inputs = (
        EntityInputs(vectors, neighbour_vectors * has_context, log_degrees * has_context)
        for vectors, neighbour_vectors, log_degrees in (
            table.select(anchors, e) for e in (edges, None)
        )
    )
    states, negative_states = map(network.compute_states, (inputs, negative_inputs))
    queries, overlap_weights = network.build_queries(inputs, states, relations)
    # Subtracting the sampling frequency makes this an estimate of the full softmax.
    logits = _mask_candidates(table.graph, edges).sub_(log_frequencies)
    logits += network.compute_priors(negative_states, relations)
    logits.addmm_(queries, network.build_candidates(negative_inputs, negative_states).T)
    model.word_overlap.add_to_scores(logits, overlap_weights, text_rows, text_rows)
    parts, candidates = [], network.build_candidates(inputs, states)
    for rows in (np.roll(np.arange(len(edges)), shift) for shift in (len(edges) // 2, 0)):
        scores = (queries * candidates[rows]).sum(1) - log_frequencies[rows]
        scores += network.compute_pair_priors(states[rows], relations)
        overlaps = model.word_overlap.compare_pairs(text_rows, text_rows[rows])
        parts.append(scores + (overlap_weights * overlaps).sum(1))
    # The parts are the answer, and the anchor as a negative of its own query.
    return -torch.cat([torch.stack(parts, 1), logits], 1).log_softmax(1)[:, 0].mean()


def _create_schedule(network: TextNetwork, num_steps: int) -> torch.optim.lr_scheduler.OneCycleLR:
    layers = [parameter for layer in network.children() for parameter in layer.parameters()]
    groups: list[dict[str, Any]] = [
        {"params": layers},
        {"params": network.parameters(recurse=False), "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)
    rates = [_LEARNING_RATE, _RELATION_LEARNING_RATE]
    return torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rates, max(20, num_steps + 1), pct_start=0.1, anneal_strategy="linear"
    )


def _train_network(model: TextModel, kg: KnowledgeGraph, seed: int, progress: bool) -> None:
    network, text_rows = model.network, model.find_rows(kg.entities)
    triples = kg.train[(text_rows[kg.train[:, ::2]] >= 0).all(axis=1)]
    if not len(triples):
        return
    graph = AdjacencyIndex.from_triples(kg.train, kg.num_entities, kg.num_relations)
    table = InputTable(model.get_vectors(text_rows), graph)
    weights = np.where(table.edge_counts[triples[:, 0], triples[:, 2]] > 1, _LINKED_WEIGHT, 1.0)
    weights /= weights.max()
    frequencies = np.bincount(triples[:, ::2].ravel(), weights.repeat(2), kg.num_entities)
    log_frequencies = torch.from_numpy(frequencies).float().log()
    batch_size = int(np.clip(weights.sum() // _MIN_BATCHES_PER_EPOCH, 1, _MAX_BATCH_SIZE))
    num_steps = min(_MAX_STEPS, int(_EPOCHS * weights.sum() / batch_size))
    schedule = _create_schedule(network, num_steps)
    batches = _iterate_batches(weights, batch_size, np.random.default_rng(seed))
    with show_progress_bar("text", 0, num_steps, progress) as report:
        for step, rows in enumerate(itertools.islice(batches, num_steps), 1):
            batch = triples[rows]
            edges = np.concatenate([to_directed_edges(batch, s, kg.num_relations) for s in SIDES])
            anchors = edges[:, 0]
            loss = _compute_loss(model, table, edges, text_rows[anchors], log_frequencies[anchors])
            schedule.optimizer.zero_grad()
            loss.backward()
            schedule.optimizer.step()
            schedule.step()
            report(step, f"loss {loss.item():.4f}")


def train_text_model(
    kg: KnowledgeGraph, texts: EncodedTexts, seed: int = 0, progress: bool = False
) -> TextModel:
    """Train on the triples of `kg.train` whose head and tail both have a text."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = TextNetwork(texts.vectors.shape[1], 2 * kg.num_relations)
        model = TextModel(texts, network, texts.vectors.float().mean(0))
        _train_network(model, kg, seed, progress)
    network.eval()
    return model
