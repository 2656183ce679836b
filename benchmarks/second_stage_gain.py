"""The second stage's test MRR against its embedding's, with and without the cue of linked pairs.

FB15k-237 holds out no pair of entities that a training triple links. To deny the ranker that cue,
the second comparison removes such wrong candidates for both scorers.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

import dglke_sub as ks
from dglke_sub.evaluation.evaluator import RankEvaluator
from dglke_sub.evaluation.reliability import compute_reliability
from dglke_sub.graph.adjacency import AdjacencyIndex, expand_ranges
from dglke_sub.scoring.protocol import ScoreBlock, Scorer
from dglke_sub.sides import ANCHOR_COLUMN, ANSWER_COLUMN


@dataclass
class UnlinkedScorer:
    scorer: Scorer
    graph: AdjacencyIndex

    def score_candidates(self, queries: np.ndarray, side: int) -> Iterator[ScoreBlock]:
        offsets = self.graph.group_offsets[self.graph.entity_offsets]
        for block in self.scorer.score_candidates(queries, side):
            anchors = queries[block.query_indices, ANCHOR_COLUMN[side]]
            rows, indices = expand_ranges(offsets[anchors], offsets[anchors + 1])
            linked = self.graph.neighbours[indices]
            is_wrong = linked != queries[block.query_indices[rows], ANSWER_COLUMN[side]]
            block.scores[block.find_indices(rows[is_wrong], linked[is_wrong])] = -1e9
            yield block

    def score_triples(self, triples: np.ndarray, side: int) -> Tensor:
        return self.scorer.score_triples(triples, side)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--without-cue", action="store_true", help="add the second comparison")
    args = parser.parse_args()
    run = ks.load_run(args.run)
    reranker, evaluator = run.second_stage.get_reranker("test"), RankEvaluator(run.kg, run.kg.test)
    scorers = {"embedding": run.second_stage.scorers[0], "second stage": reranker}
    if args.without_cue:
        graph = reranker.builder.graph
        scorers |= {f"{name}, unlinked": UnlinkedScorer(s, graph) for name, s in scorers.items()}
    for name, scorer in scorers.items():
        ranks = evaluator.compute_ranks(scorer)
        hits = ", ".join(f"Hits@{k} {(ranks <= k).mean():.4f}" for k in (1, 10))
        print(f"{name}: MRR {(1 / ranks).mean():.4f}, {hits}", flush=True)
    error = compute_reliability(reranker, run.kg, "test").expected_calibration_error
    print(f"calibration error: {error:.4f}")
