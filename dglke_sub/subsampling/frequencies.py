"""The frequencies that a sub-model implies."""

import math
from typing import Any

import torch
from torch import Tensor

from ..graph.homogeneous import set_feature
from .relation_graphs import build_relation_graphs
from .sub_model_scores import score_edges


def add_model_frequencies(g: Any, sub_model: Any) -> None:
    """Store the edge features "log_freq", (edges,), and "log_query_freq", (edges, 2).

    A triple's frequency is the number of edges times the softmax of the sub-model's scores over
    all edges. A query's frequency is the sum over its answers.

    `sub_model` is a Run, a model or an aligner, whose entities and relations are matched to the
    graph's by name, or a dictionary with one score for each edge of each edge type, or a Scorer.
    A Scorer receives the ids of its attribute `kg` if it has one, and otherwise those of `g`.
    """
    add_frequencies_from_scores(g, score_edges(g, sub_model))


def add_frequencies_from_scores(g: Any, scores: Tensor) -> None:
    """`add_model_frequencies` with one score for each edge, in flat order."""
    log_freq = scores.double().log_softmax(0) + math.log(len(scores))
    log_query_freq = torch.empty(len(scores), 2)
    for eids, relation in build_relation_graphs(g):
        sums = [_log_valuesumexp_by_node(nodes, log_freq[eids]) for nodes in relation.edges()]
        log_query_freq[eids] = torch.stack(sums, dim=1).float()
    set_feature(g, "log_freq", log_freq.float())
    set_feature(g, "log_query_freq", log_query_freq)


def _log_valuesumexp_by_node(nodes: Tensor, log_values: Tensor) -> Tensor:
    """For each edge, the log-sum-exp over the edges that share its node."""
    maximum = torch.full_like(log_values, -math.inf).scatter_reduce_(0, nodes, log_values, "amax")[
        nodes
    ]
    return (
        torch.zeros_like(log_values).index_add_(0, nodes, (log_values - maximum).exp())[nodes].log()
        + maximum
    )
