"""Scores of fixed inputs, which show whether a model's class still computes the same function.

A run stores parameters and a class name, but no code. Comparing source text would reject a new
comment and miss a changed helper or constant.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..errors import InputError
from ..sides import HEAD, TAIL
from ..storage.tensor_files import read_metadata
from . import Model
from .registry import is_built_in

log = logging.getLogger(__name__)

_NUM_QUERIES = 32
_TOLERANCE = 0.01
"""A fraction of the scores' standard deviation. It covers another device's rounding and TF32."""


@contextmanager
def _use_inference_mode(model: Model) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    device_type = model.relation_embedding.device.type
    with torch.no_grad(), torch.random.fork_rng([]), torch.autocast(device_type, enabled=False):
        torch.default_generator.manual_seed(0)
        model.eval()
        try:
            yield
        finally:
            for module, is_training in modes.items():
                module.training = is_training


def _compute_scores(model: Model, scale: float, use_same_triples: bool = False) -> list[float]:
    """Score fixed entity embeddings in ±`scale`, so that any shard of a model can be probed.

    The scores of the tail side precede those of the head side, whose triples are reversed unless
    `use_same_triples` is set.
    """
    table = model.entity_embedding
    # NumPy freezes the stream of RandomState, unlike that of its newer generators.
    samples = np.random.RandomState(0).uniform(-scale, scale, (2, _NUM_QUERIES, table.shape[1]))
    anchors, answers = torch.from_numpy(samples).to(table)
    relations = torch.linspace(0, len(model.relation_ids) - 1, _NUM_QUERIES).round().long()
    relations = relations.to(table.device)
    with _use_inference_mode(model):
        tail_scores = model.score_embeddings(anchors, relations, answers, TAIL)
        heads, tails = (anchors, answers) if use_same_triples else (answers, anchors)
        head_scores = model.score_embeddings(heads, relations, tails, HEAD)
    return torch.cat([tail_scores, head_scores]).tolist()


def _are_scores_close(actual: ArrayLike, expected: ArrayLike) -> bool:
    tolerance = _TOLERANCE * np.nan_to_num(np.asarray(expected), posinf=0, neginf=0).std()
    return np.allclose(actual, expected, rtol=1e-5, atol=tolerance, equal_nan=True)


def warn_if_sides_disagree(model: Model) -> None:
    """Log a warning if a user's model gives one triple different scores on the two sides."""
    if model.reciprocal or is_built_in(type(model)):
        return
    scores = _compute_scores(model, model.rho, use_same_triples=True)
    if not _are_scores_close(scores[_NUM_QUERIES:], scores[:_NUM_QUERIES]):
        log.warning(
            f"{type(model).__name__} scores the same triple differently for side == ks.TAIL and "
            "side == ks.HEAD, which can lower accuracy and makes predict and score disagree. "
            "Make its query method invert the relation for ks.HEAD (anchor - relation for a "
            "translation), or train with `reciprocal=True`, which uses only ks.TAIL."
        )


def create_score_probe(model: Model) -> dict[str, Any]:
    scale = float(model.entity_embedding.detach()[:_NUM_QUERIES].abs().max().nan_to_num(1, 1)) or 1
    return {"scale": scale, "scores": _compute_scores(model, scale)}


def matches_score_probe(model: Model, probe: dict[str, Any]) -> bool:
    return _are_scores_close(_compute_scores(model, probe["scale"]), probe["scores"])


def check_score_probe(path: Path, model: Model) -> None:
    """Refuse `model`, loaded from `path`, if its class has changed since the file was written."""
    probe = read_metadata(path).get("score_probe")
    if probe and not matches_score_probe(model, probe):
        model_class = type(model)
        raise InputError(
            f"{model_class.__module__}.{model_class.__qualname__} gives other scores than the "
            f"class that wrote {path}; restore that definition, and give the new one another name"
        )
