"""Whether scores tell true triples from false ones: AUROC, AUPRC and accuracy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special

from ..graph.schema import Ids, Schema

Floats = NDArray[np.float64]
Labels = NDArray[np.bool_]

_NUM_FOLDS = 10
_RELATION_SLOPE_SCALE = 0.5
"""The prior standard deviation of a relation's own weight; that of other parameters is 1."""


class LabelledTriples(NamedTuple):
    triples: Ids
    labels: Labels

    @classmethod
    def from_classes(cls, true_triples: Ids, false_triples: Ids) -> "LabelledTriples":
        triples = np.concatenate([true_triples, false_triples])
        return cls(triples, np.arange(len(triples)) < len(true_triples))


def compute_curve_areas(scores: Floats, labels: Labels) -> dict[str, float]:
    """Return AUROC, in which a tie counts half, and AUPRC as the average precision."""
    levels = np.unique(-scores, return_inverse=True)[1]
    positives, negatives = (np.bincount(levels, mask) for mask in (labels, ~labels))
    hits = positives.cumsum()
    auroc = (hits - positives / 2) @ negatives / (hits[-1] * negatives.sum())
    auprc = hits / (hits + negatives.cumsum()) @ positives / hits[-1]
    return {"auroc": float(auroc), "auprc": float(auprc)}


def fit_classifier(
    features: Floats, relations: Ids, labels: Labels, num_relations: int
) -> Callable[[Floats, Ids], Floats]:
    """Fit a logistic regression whose threshold and weights vary by relation, with shrinkage.

    Returns the function of features and relations that gives the log-odds of a true triple.
    """
    if not len(labels):
        return lambda features, relations: np.zeros(len(features))
    sorted_columns, num_features = np.sort(features, axis=0).T, features.shape[1]

    def create_design_matrix(features: Floats, relations: Ids) -> Any:
        # Normal scores make the fit independent of each scorer's scale and of its outliers.
        ranks = [
            column.searchsorted(values, "left") + column.searchsorted(values, "right")
            for column, values in zip(sorted_columns, features.T, strict=True)
        ]
        scores = special.ndtri((np.stack(ranks, 1) + 1) / (2 * len(labels) + 2))
        indices, ones = (np.arange(len(relations)), relations), np.ones(len(relations))
        shape = len(relations), num_relations
        columns = [*(_RELATION_SLOPE_SCALE * scores.T), ones]
        blocks = [sparse.csr_array((column, indices), shape) for column in columns]
        return sparse.hstack([sparse.csr_array(np.column_stack([scores, ones])), *blocks], "csr")

    design = create_design_matrix(features, relations)
    prior_means = np.zeros(design.shape[1])
    prior_means[:num_features] = 1 / num_features  # Without examples, a higher score is better.

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        log_odds, offsets = design @ weights, weights - prior_means
        loss = np.logaddexp(0, log_odds).sum() - log_odds[labels].sum() + offsets @ offsets / 2
        return loss, (special.expit(log_odds) - labels) @ design + offsets

    weights = optimize.minimize(compute_loss, prior_means, jac=True, method="L-BFGS-B").x
    return lambda features, relations: create_design_matrix(features, relations) @ weights


def _assign_folds(triples: Ids) -> Ids:
    """A triple has the fold of every other triple between its entities."""
    low, high = np.sort(triples[:, ::2], axis=1).astype(np.uint64).T
    hashes = (low * np.uint64(0x9E3779B97F4A7C15) ^ high) * np.uint64(0xBF58476D1CE4E5B9)
    return (hashes >> np.uint64(32)).astype(np.int64) % _NUM_FOLDS


def _compute_log_ratio(labels: Labels) -> float:
    return float(np.log((labels.sum() + 1) / ((~labels).sum() + 1)))


def classify_triples(
    schema: Schema,
    fitting: LabelledTriples,
    fitting_features: Floats,
    evaluated: LabelledTriples,
    evaluated_features: Floats,
) -> dict[str, float]:
    """Return the metrics on `evaluated` of a classifier that is fitted on `fitting`.

    If the two share a triple, they are cross-validated, so no triple is judged by a classifier
    that was fitted on it. A row of NaN features is a triple without a score: it is called false.
    """
    is_fitted, is_scored = (~np.isnan(f[:, 0]) for f in (fitting_features, evaluated_features))
    fitting_folds, folds = np.full(len(is_fitted), -1), np.zeros(len(is_scored), np.int64)
    if (schema.find_triples(fitting.triples[is_fitted], evaluated.triples[is_scored]) >= 0).any():
        fitting_folds, folds = _assign_folds(fitting.triples), _assign_folds(evaluated.triples)
    log_odds = np.full(len(folds), -np.inf)
    for fold in np.unique(folds[is_scored]):
        rows = is_fitted & (fitting_folds != fold)
        labels, num_relations = fitting.labels[rows], len(schema.relations)
        classify = fit_classifier(
            fitting_features[rows], fitting.triples[rows, 1], labels, num_relations
        )
        rows = is_scored & (folds == fold)
        log_odds[rows] = classify(evaluated_features[rows], evaluated.triples[rows, 1])
        # The sizes of the two classes are a choice of whoever collected them.
        log_odds[rows] += _compute_log_ratio(evaluated.labels[is_scored]) - _compute_log_ratio(
            labels
        )
    accuracy = float(((log_odds > 0) == evaluated.labels).mean())
    return compute_curve_areas(log_odds, evaluated.labels) | {"accuracy": accuracy}
