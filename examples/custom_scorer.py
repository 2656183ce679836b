"""A baseline with no embedding table. As a Scorer, it is evaluated and predicts like any run."""

import numpy as np
import torch

import dglke_sub as ks


class Popularity:
    """Scores an entity by how often it answers the relation in training."""

    def __init__(self, kg):
        self.counts = torch.zeros(2, kg.num_relations, kg.num_entities)
        heads, relations, tails = kg.train.T
        np.add.at(self.counts[ks.TAIL].numpy(), (relations, tails), 1)
        np.add.at(self.counts[ks.HEAD].numpy(), (relations, heads), 1)

    def score_candidates(self, queries, side):
        candidates = np.arange(self.counts.shape[2])
        for start in range(0, len(queries), 256):
            rows = np.arange(start, min(start + 256, len(queries)))
            yield ks.ScoreBlock(rows, candidates, self.counts[side, queries[rows, 1]])

    def score_triples(self, triples, side):
        answers = triples[:, 2] if side == ks.TAIL else triples[:, 0]
        return self.counts[side, triples[:, 1], answers]


def main():
    kg = ks.synthetic_graph()
    run = ks.Run(Popularity(kg), kg)
    print(run.evaluate("test"))
    print(run.predict(*kg.get_named_triples("test")[0][:2], k=3))


if __name__ == "__main__":
    main()
