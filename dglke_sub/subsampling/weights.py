"""From frequencies to the weights of positives (A) and negatives (B). Feng et al. 2023."""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..graph.edge_features import read_weight_features
from ..graph.homogeneous import get_feature, has_feature, require_edges, set_feature
from ..settings import Settings, validate_setting
from .counts import add_counts
from .frequencies import add_frequencies_from_scores


def add_weights(
    g: Any,
    method: str | None,
    variant: str = "freq",
    alpha: float = 0.5,
    mix: float = 0.5,
    smoothing: float = 3.0,
) -> None:
    """Store the edge features "pos_weight" and "neg_weight", each with shape (edges, 2).

    Args:
        method: "none", "cbs" (counts), "mbs" (after `add_model_frequencies`) or "mix" (both).
        variant: "base", "freq" or "uniq".
        alpha: The exponent of MBS.
        mix: The fraction of MBS in MIX.
        smoothing: Added to each count. The paper's code adds 3, and its equations 0.
    """
    require_edges(g)
    method = validate_setting("subsampling", method or "none")
    variant = validate_setting("variant", variant)
    alpha, mix = validate_setting("alpha", alpha), validate_setting("mix", mix)
    smoothing = validate_setting("smoothing", smoothing)
    if method == "none":
        triple = query = torch.ones(g.num_edges(), 2)
    elif method == "cbs":
        triple, query = _compute_count_based_weights(g, smoothing)
    elif method == "mbs":
        triple, query = _compute_model_based_weights(g, alpha)
    else:
        by_count = _compute_count_based_weights(g, smoothing)
        by_model = _compute_model_based_weights(g, alpha)
        triple, query = (torch.lerp(*pair, mix) for pair in zip(by_count, by_model, strict=True))
    positive = query if variant == "uniq" else triple
    negative = triple if variant == "base" else query
    set_feature(g, "pos_weight", positive)
    set_feature(g, "neg_weight", negative.clone() if negative is positive else negative)


def create_weighted_view(g: Any, settings: Settings, scores: Tensor | None) -> Any:
    """`g` with the weights of these settings and flat sub-model scores. `g` itself is unchanged."""
    view, s = g.local_var(), settings
    if scores is not None:
        add_frequencies_from_scores(view, scores)
    add_weights(view, s.subsampling, s.variant, s.alpha, s.mix, s.smoothing)
    if settings.edge_weights_hash:
        for name, weights in read_weight_features(g).items():
            set_feature(view, name, weights)
    return view


def _compute_count_based_weights(g: Any, smoothing: float) -> tuple[Tensor, Tensor]:
    # A stored count may come from a larger graph or be the user's own feature, so count anew.
    view = g.local_var()
    add_counts(view)
    query = get_feature(view, "count").float() + smoothing
    return _compute_weights(query.mean(1).log(), query.log(), 0.5)


def _compute_model_based_weights(g: Any, alpha: float) -> tuple[Tensor, Tensor]:
    if not has_feature(g, "log_freq"):
        raise InputError("mbs and mix need a sub-model: call add_model_frequencies first")
    return _compute_weights(get_feature(g, "log_freq"), get_feature(g, "log_query_freq"), alpha)


def _compute_weights(
    log_triple: Tensor, log_query: Tensor, exponent: float
) -> tuple[Tensor, Tensor]:
    """frequency ** -exponent for triples and for queries, scaled to mean 1 on each side."""

    def normalize_weights(log_frequency: Tensor) -> Tensor:
        weight = (log_frequency - log_frequency.min()).mul_(-exponent).exp_()
        return weight.div_(weight.mean())

    triple = normalize_weights(log_triple)
    query = torch.stack([normalize_weights(side) for side in log_query.T], 1)
    return torch.stack([triple, triple], 1), query


def effective_sample_size(g: Any) -> dict[str, float]:
    """mean(w) ** 2 / mean(w ** 2) for both weights: 1 if even, near 0 if a few edges hold all."""
    weights = {name: get_feature(g, name) for name in ("pos_weight", "neg_weight")}
    return {name: float(w.mean() ** 2 / w.square().mean()) for name, w in weights.items()}
