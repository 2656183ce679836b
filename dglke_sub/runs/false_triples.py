"""The true and false triples of `Run.evaluate(false_triples=...)`, and their classification."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.directories import find_held_out_files
from ..errors import InputError
from ..evaluation.classification import Floats, LabelledTriples, classify_triples
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.named_triples import NamedTriples, read_named_triples
from ..graph.schema import Ids
from ..scoring.protocol import Scorer
from ..scoring.validation import compute_triple_scores, require_finite
from ..sides import SIDES
from ..tables.roles import ReadOptions
from ..tables.sources import find_part_files

log = logging.getLogger(__name__)

_MAX_SHARE_WITHOUT_FALSE_TRIPLES = 0.1
_REFERENCES = ("embedding",)
"""The scorers whose scores the run's own classifier also reads."""


def _find_sources(source: Any, split: str) -> Mapping[str, Any]:
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and path.is_dir() and not find_part_files(path):
        source = find_held_out_files(path)
        if split not in source:
            raise InputError(f"{path} has no file of false triples such as {split}.txt")
    if not isinstance(source, Mapping):
        return {split: source}
    if split not in source or source.keys() - {"valid", "test"}:
        raise InputError(f"`false_triples` needs the key {split!r}; it may have valid and test")
    return {name: source[name] for name in ("valid", split) if name in source}


class ClassificationTask:
    """Reads and checks the false triples, before any scoring.

    Args:
        true_triples: Those of `split` that are evaluated.
        relation_ids: The relations to keep; empty for all.
    """

    def __init__(
        self,
        kg: KnowledgeGraph,
        true_triples: NamedTriples,
        source: Any,
        split: str,
        relation_ids: Sequence[int],
        options: ReadOptions,
    ) -> None:
        if split == "train":
            raise InputError("`false_triples` needs held-out true triples, not the train split")
        self.kg, self.true_triples = kg, true_triples

        def select_relations(triples: Ids) -> Ids:
            return triples[np.isin(triples[:, 1], relation_ids)] if relation_ids else triples

        known = [true_triples.ids[true_triples.find_scorable_rows()]]
        if not kg.events:  # An earlier event may fail to repeat.
            known.append(kg.concatenate_splits())
        false_triples = {}
        for name, part in _find_sources(source, split).items():
            triples = select_relations(read_named_triples(part, kg, options, False, name).ids)
            is_true = kg.schema.find_triples(np.concatenate(known), triples) >= 0
            if is_true.any():
                message = "%s false %s triples are known to be true; they are left out."
                log.warning(message, f"{is_true.sum():,}", name)
            false_triples[name] = triples[~is_true]
        if not len(false_triples[split]):
            scope = " of those relations" * bool(relation_ids)
            raise InputError(f"`false_triples` has no triple{scope} that is not known to be true")
        self.evaluated = LabelledTriples.from_classes(true_triples.ids, false_triples[split])
        validation = select_relations(kg.valid), false_triples.get("valid", kg.valid[:0])
        # Where validation lacks a class, the evaluated triples stand in for it, out of fold.
        pairs = zip(validation, (true_triples.ids, false_triples[split]), strict=True)
        self.fitting = LabelledTriples.from_classes(*(a if len(a) else b for a, b in pairs))
        has_validation = split != "valid" and all(map(len, validation))
        self.description = {
            "true_triples": len(true_triples.ids),
            "false_triples": len(false_triples[split]),
            "thresholds": "validation" if has_validation else "cross-validation",
        }
        share = 1 - np.isin(true_triples.ids[:, 1], false_triples[split][:, 1]).mean()
        if share > _MAX_SHARE_WITHOUT_FALSE_TRIPLES:
            log.warning(
                "%.0f%% of the true triples have a relation without false triples, which makes "
                "them easy to classify; select the other `relations`.",
                100 * share,
            )

    def _compute_features(self, scorer: Scorer, triples: Ids) -> Floats:
        """Return the scores of both sides; NaN for a triple that cannot be scored."""
        is_scorable = replace(self.true_triples, ids=triples).find_scorable_rows()
        features = np.full((len(triples), len(SIDES)), np.nan)
        for side in SIDES:
            scores = compute_triple_scores(scorer, triples[is_scorable], side)
            features[is_scorable, side] = require_finite(scores).numpy()
        return features

    def compute_metrics(
        self, scorers: Mapping[str, Scorer], validation_scorers: Mapping[str, Scorer]
    ) -> dict[str, dict[str, Any]]:
        """Return the metrics of each of `scorers`, of which "run" also reads `_REFERENCES`."""
        features, results = {}, {}
        for name, scorer in scorers.items():
            features[name] = (
                self._compute_features(validation_scorers[name], self.fitting.triples),
                self._compute_features(scorer, self.evaluated.triples),
            )
        parts = [features[name] for name in ("run", *_REFERENCES) if name in features]
        features["run"] = np.hstack([p[0] for p in parts]), np.hstack([p[1] for p in parts])
        for name, (fitting_features, evaluated_features) in features.items():
            arguments = self.fitting, fitting_features, self.evaluated, evaluated_features
            results[name] = classify_triples(self.kg.schema, *arguments) | self.description
        return results
