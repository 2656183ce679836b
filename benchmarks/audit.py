"""How well `audit` finds planted errors, and how long it takes.

A share of the training edges gets a wrong tail, drawn uniformly from the relation's distinct tails.
"""

import argparse
import time

import numpy as np

import dglke_sub as ks
from dglke_sub.evaluation.classification import compute_curve_areas


def plant_errors(kg: ks.KnowledgeGraph, share: float, seed: int) -> tuple[ks.KnowledgeGraph, set]:
    """Return the corrupted graph, and its wrong edges by name. None is true in any split."""
    rng, train, rows = np.random.default_rng(seed), kg.train.copy(), []
    known = set(map(tuple, kg.concatenate_splits().tolist()))
    tails = [np.unique(train[train[:, 1] == r, 2]) for r in range(kg.num_relations)]
    for row in rng.permutation(len(train)):
        head, relation, _ = train[row].tolist()
        for tail in rng.permutation(tails[relation]).tolist():
            if (head, relation, tail) not in known:
                known.add((head, relation, tail))
                train[row, 2] = tail
                rows.append(row)
                break
        if len(rows) == round(share * len(train)):
            break
    corrupted = kg.replace_splits(kg.splits | {"train": train})
    names = corrupted.get_named_triples()
    return corrupted, {names[row] for row in rows}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="CoDEx-S")
    parser.add_argument("--share", type=float, default=0.01)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    graph = ks.load(args.data)
    for seed in args.seeds:
        corrupted_graph, wrong_edges = plant_errors(graph, args.share, seed)
        start, cpu_start = time.perf_counter(), time.process_time()
        edges = ks.audit(corrupted_graph, progress=False)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        edges = list(edges)
        is_wrong = np.array([edge[:3] in wrong_edges for edge in edges])
        areas = compute_curve_areas(-np.array([edge.support for edge in edges]), is_wrong)
        print(
            f"seed {seed}: AUROC {areas['auroc']:.4f}, AUPRC {areas['auprc']:.4f}, "
            f"{is_wrong[:100].sum()} of the first 100 are planted, "
            f"{seconds:.1f} s ({cpu_seconds:.1f} CPU seconds)"
        )
