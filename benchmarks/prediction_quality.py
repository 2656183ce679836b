"""Check a run's best pairs and its explanations on its validation triples. Prints Markdown."""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from harness import print_table

import dglke_sub as ks
from dglke_sub.evaluation import prediction_pairs
from dglke_sub.evaluation.prediction_pairs import PairScorer
from dglke_sub.sides import SIDES

_TOP = 100
_MAX_DENSE_ANCHORS = 2100


def _count_hits(kg: Any, triples: np.ndarray, scores: np.ndarray) -> tuple[int, float]:
    """Return the validation triples among the first 100, and the sum of their probabilities.

    Test triples are skipped, as in a filtered ranking.
    """
    rows = np.flatnonzero(kg.schema.find_triples(kg.test, triples) < 0)[:_TOP]
    hits = kg.schema.find_triples(kg.valid, triples[rows]) >= 0
    return int(hits.sum()), float(np.exp(scores[rows]).sum())


def _compare_orders(kg: Any, pair_scorer: PairScorer) -> dict[str, int]:
    """Score every pair of the anchors with the highest priors, and order them in each way."""
    is_allowed = prediction_pairs.find_allowed_ends(pair_scorer)
    anchors = [pair_scorer.select_anchors(is_allowed[s], s, 0)[:_MAX_DENSE_ANCHORS] for s in SIDES]
    heads, tails = np.meshgrid(*anchors, indexing="ij")
    triples = np.stack([heads, np.full_like(heads, pair_scorer.relation), tails], 2).reshape(-1, 3)
    by_side = []
    for side in SIDES:
        scores = np.empty((len(anchors[side]), len(anchors[1 - side])), np.float32)
        for block in pair_scorer.iterate_blocks(anchors[side], side):
            columns = block.candidates.searchsorted(anchors[1 - side])
            scores[block.query_indices] = block.scores.numpy()[:, columns]
        by_side.append((scores.T if side else scores).ravel())
    without_prior = [by_side[s] - pair_scorer.log_priors[s, triples[:, 2 * s]] for s in SIDES]
    orders = {
        "tail side": without_prior[0],
        "both sides": np.logaddexp(*without_prior),
        "tail side, prior": by_side[0],
        "both sides, prior, geometric mean": by_side[0] + by_side[1],
        "both sides, prior": np.logaddexp(*by_side),
    }
    best = {name: torch.from_numpy(s).topk(4 * _TOP).indices for name, s in orders.items()}
    return {name: _count_hits(kg, triples[i], orders[name][i])[0] for name, i in best.items()}


def measure_pairs(
    run: ks.Run, relations: list[int], reranked: bool, compare: bool
) -> Iterator[dict[str, Any]]:
    """Only training triples are known, and no query meets a network that was fitted on it."""
    kg, rows = run.kg, []
    training_kg = kg.replace_splits({"train": kg.train})
    scorer = run.second_stage.get_reranker("valid") if reranked else ks.Run(run.model, kg).scorer
    for relation in relations:
        start_time, ratio = time.process_time(), prediction_pairs.compute_held_out_ratio(kg)
        pair_scorer = PairScorer.create(scorer, training_kg, relation, reranked, ratio)
        hits, expected = _count_hits(kg, *prediction_pairs.find_best_pairs(pair_scorer, 250))
        row = {"valid": int((kg.valid[:, 1] == relation).sum()), "predict": hits}
        row |= {"sum of probabilities": expected} if reranked else {}
        row["CPU seconds"] = time.process_time() - start_time
        rows.append(row | (_compare_orders(kg, pair_scorer) if compare else {}))
        yield {"relation": kg.relations[relation]} | rows[-1]
    yield {"relation": "mean"} | {name: np.mean([row[name] for row in rows]) for name in rows[0]}


def _score_without_edges(run: ks.Run, prediction: ks.Prediction, rows: np.ndarray) -> float:
    kg = run.kg.replace_splits({"train": np.delete(run.kg.train, rows, axis=0)})
    return replace(run, kg=kg, second_stage=replace(run.second_stage, kg=kg)).score(
        [prediction[:3]]
    )[0]


def measure_explanations(run: ks.Run, num_queries: int) -> Iterator[dict[str, Any]]:
    """Remove from the evidence the edges that explain a best tail, or as many others."""
    rng, kg = np.random.default_rng(0), run.kg.replace_splits({"train": run.kg.train})
    queries = [(h, r, None) for h, r, _ in rng.permutation(run.kg.get_named_triples("valid"))]
    run = replace(run, kg=kg, second_stage=replace(run.second_stage, kg=kg))
    predictions = [rows[0] for rows in run.predict_many(queries[:num_queries], 1, explain=True)]
    encoders, drops = (kg.get_entity_id, kg.get_relation_id, kg.get_entity_id), []
    for prediction in filter(lambda prediction: prediction.explanations, predictions):
        names = sorted({edge for path in prediction.explanations for edge in path.edges})
        edges = np.array([[f(name) for f, name in zip(encoders, e, strict=True)] for e in names])
        ends = [kg.get_entity_id(name) for name in prediction[:3:2]]
        # A removed answer of this query would become a candidate that the embedding has learned.
        is_removable = (kg.train[:, :2] != (ends[0], kg.get_relation_id(prediction.relation))).any(
            1
        )
        explained_rows = kg.schema.find_triples(kg.train, edges)
        removals = [explained_rows := explained_rows[is_removable[explained_rows]]]
        edges = kg.train[explained_rows]
        for entities in (edges[:, ::2], np.tile(ends, (len(edges), 1))):
            rows = list(explained_rows)
            for entity in rng.permuted(entities, axis=1)[:, 0]:  # A hub counts no more than others.
                is_incident = (kg.train[:, ::2] == entity).any(1)
                others = np.setdiff1d(np.flatnonzero(is_incident & is_removable), rows)
                rows += [rng.choice(others)] if len(others) else []
            removals.append(np.array(rows[len(edges) :], np.int64))
        if all(len(rows) == len(edges) for rows in removals):
            drops.append(
                [prediction.score - _score_without_edges(run, prediction, r) for r in removals]
            )
    drops = np.array(drops)
    labels = "explanations", "others of the paths' entities", "others of the head and the tail"
    for label, column in zip(labels, drops.T, strict=True):
        yield {
            "edges removed": label,
            "predictions": len(predictions),
            "with a path": sum(bool(prediction.explanations) for prediction in predictions),
            "with enough other edges": len(column),
            "mean drop in log-odds": column.mean(),
            "standard error": column.std() / np.sqrt(len(column)),
            "explanations drop more, %": 100 * np.mean(drops[:, 0] > column),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run's directory")
    parser.add_argument("--relations", nargs="*", help="default: the 8 largest in validation")
    parser.add_argument("--compare", action="store_true", help="also other orders of the pairs")
    parser.add_argument("--queries", type=int, default=200, help="to explain; 0 for none")
    args = parser.parse_args()
    run = ks.load_run(args.run)
    relations = np.argsort(-np.bincount(run.kg.valid[:, 1]), kind="stable")[:8].tolist()
    relations = relations if args.relations is None else run.kg.get_relation_ids(args.relations)
    for reranked in [False, True][: 1 + bool(run.second_stage)] if relations else ():
        title = f"Validation triples among the best {_TOP} pairs, "
        title += "with the second stage" if reranked else "embedding alone"
        print_table(title, measure_pairs(run, relations, reranked, args.compare))
    if run.second_stage and args.queries:
        print_table("Removing edges from the evidence", measure_explanations(run, args.queries))


if __name__ == "__main__":
    main()
