"""`subsampling=function`: a user's function that writes the weights on the training graph."""

import copy
import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..graph.edge_features import WEIGHT_FEATURES, get_edge_weights, map_edges, read_weight_features
from ..graph.homogeneous import get_feature, set_feature
from ..graph.knowledge_graph import KnowledgeGraph
from ..settings import SUBSAMPLING_METHODS

WeightFunction = Callable[[Any], object]
_MAX_ARGUMENT_LENGTH = 40


def get_function_name(function: WeightFunction) -> str:
    """The value of the setting `subsampling`. That of a `partial` includes its arguments."""
    if isinstance(function, partial):
        keywords = (f"{k}={_format_argument(v)}" for k, v in sorted(function.keywords.items()))
        arguments = ", ".join([*map(_format_argument, function.args), *keywords])
        return f"{get_function_name(function.func)}({arguments})"
    name = getattr(function, "__name__", type(function).__name__)
    if name.lower() in SUBSAMPLING_METHODS:
        raise InputError(f"the function {name} has the name of a built-in subsampling; rename it")
    return name


def _format_argument(value: Any) -> str:
    """Return a short text that is equal in every process, as resuming and workers require."""
    if isinstance(value, torch.Tensor | np.ndarray):
        value = value.tolist()  # Their repr rounds and omits elements.
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
    if len(text) > _MAX_ARGUMENT_LENGTH:
        return "#" + hashlib.sha256(text.encode()).hexdigest()[:8]
    return text


def apply_weight_function(
    function: WeightFunction, source_kg: KnowledgeGraph, kg: KnowledgeGraph, seed: int
) -> KnowledgeGraph:
    """Return a copy of `kg` whose graph has the weight features that `function` writes.

    Args:
        source_kg: The graph from which `kg` was prepared. `function` can read its features.
        seed: For torch's generator, so that workers and resumed runs get equal weights.
    """
    if get_edge_weights(source_kg):
        raise InputError("`subsampling` would replace the graph's own pos_weight and neg_weight")
    g = kg.graph.local_var()
    if kg is not source_kg and "graph" in vars(source_kg):
        _copy_features(source_kg, kg, g)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        function(g)
    if not (features := read_weight_features(g)):
        raise InputError(
            f"{get_function_name(function)}(g) must write the edge feature "
            f"{' or '.join(WEIGHT_FEATURES)} on g"
        )
    weighted_kg = copy.copy(kg)
    weighted_kg.graph = kg.graph.local_var()
    for name, weights in features.items():
        set_feature(weighted_kg.graph, name, weights)
    return weighted_kg


def _copy_features(source_kg: KnowledgeGraph, kg: KnowledgeGraph, g: Any) -> None:
    """Copy to `g`, a view of `kg.graph`, the node features and those that all edge types have."""
    source_g = source_kg.graph
    for ntype in g.ntypes:
        g.nodes[ntype].data.update(source_g.nodes[ntype].data)
    edge_ids = torch.from_numpy(map_edges(source_kg, kg)[0])
    etypes = filter(source_g.num_edges, source_g.canonical_etypes)
    for name in set.intersection(*(set(source_g.edges[etype].data) for etype in etypes)):
        set_feature(g, name, get_feature(source_g, name)[edge_ids])
