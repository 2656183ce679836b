"""The counting baseline."""

from collections import Counter

import numpy as np
import pytest

import dglke_sub as ks
from dglke_sub.graph.schema import Schema
from dglke_sub.scoring.baseline_scorer import BaselineScorer


@pytest.mark.parametrize("side", [ks.TAIL, ks.HEAD])
def test_scores_match_naive_counts(side):
    triples = np.random.default_rng(0).integers(0, [6, 3, 6], (60, 3))
    schema = Schema({"node": 6}, [("node", name, "node") for name in "abc"])
    counts = Counter(
        edge for h, r, t in triples.tolist() for edge in ((h, r, t), (t, r + 3, h))
    )  # fmt: skip

    def compute_precision(relation, other):
        pairs = [(a, c) for a, r, c in counts if r == other]
        return sum(counts[a, relation, c] > (relation == other) for a, c in pairs) / (
            len(pairs) + 3
        )

    def compute_score(anchor, relation, answer):
        answers = [c for _, r, c in counts.elements() if r == relation]
        links = sum(counts[anchor, r, answer] * compute_precision(relation, r) for r in range(6))
        return links + answers.count(answer) / len(answers)

    queries = np.array(list(np.ndindex(6, 3, 6)))
    edges = queries[:, ::-1] + [0, 3, 0] if side == ks.HEAD else queries
    scorer = BaselineScorer(schema, triples)
    expected = np.array([compute_score(*edge) for edge in edges.tolist()])
    assert scorer.score_triples(queries, side).numpy() == pytest.approx(expected, rel=1e-5)
    [(rows, _, scores)] = scorer.score_candidates(queries, side)
    actual = scores.numpy()[np.arange(len(rows)), edges[rows, 2]]
    assert actual == pytest.approx(expected[rows], rel=1e-5)


def test_evaluate_warns_only_when_baseline_wins(synthetic_kg, synthetic_run, caplog):
    metrics = synthetic_run.evaluate()
    assert metrics["baseline"]["mrr"] == metrics.baseline.mrr > metrics.mrr
    assert "counting baseline beats this run" in caplog.text
    caplog.clear()
    assert "baseline" not in synthetic_run.evaluate(baseline=False).to_dict()
    counting_run = ks.Run(BaselineScorer(synthetic_kg.schema, synthetic_kg.train), synthetic_kg)
    assert counting_run.evaluate().mrr == metrics.baseline.mrr
    assert "baseline" not in caplog.text
