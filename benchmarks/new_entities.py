"""Measure predictions for new entities, the cost of extra edges, and the gain from text."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from alignment import write_entity_texts
from graphs import locate_graph
from harness import print_table

import dglke_sub as ks

REMOVED_FRACTION, NUM_EXTRA_EDGES = 0.1, 1000


def train_default(kg: ks.KnowledgeGraph, out: Path, **options: Any) -> tuple[ks.Run, float]:
    """Return the run and the seconds of this call. A run that `out` already holds is resumed."""
    start_time = time.perf_counter()
    run = ks.train(kg, out=out, resume=True, **options)
    return run, time.perf_counter() - start_time


def remove_entities(kg: ks.KnowledgeGraph, seed: int) -> tuple[list[Any], ...]:
    """Return the other entities' train and valid triples, and two halves of the removed edges."""
    rng = np.random.default_rng(seed)
    names = set(rng.choice(kg.entities, round(REMOVED_FRACTION * kg.num_entities), replace=False))
    splits = [kg.get_named_triples(split) for split in kg.splits]
    removed = [triple for rows in splits for triple in rows if not names.isdisjoint(triple[::2])]
    removed = [removed[index] for index in rng.permutation(len(removed))]
    train, valid = ([t for t in rows if names.isdisjoint(t[::2])] for rows in splits[:2])
    return train, valid, removed[::2], removed[1::2]


def measure_accuracy(data: Path, runs: Path, **options: Any) -> list[dict[str, Any]]:
    train, valid, extra, test = remove_entities(ks.load(locate_graph("CoDEx-S", data, runs)), 0)
    create_graph = ks.KnowledgeGraph.from_triples
    reduced_run, _ = train_default(create_graph(train, valid), runs / "reduced", **options)
    retrained_run, _ = train_default(create_graph(train + extra, valid), runs / "again", **options)
    extended, retrained = (
        run.evaluate(test=test, baseline=False).mrr
        for run in (reduced_run.with_extra_edges(extra), retrained_run)
    )
    return [{"extra edges": extended, "trained again": retrained, "ratio": extended / retrained}]


def measure_cost(data: Path, runs: Path, **options: Any) -> list[dict[str, Any]]:
    """Each extra edge is a test triple whose head is renamed. The first prediction is timed too."""
    kg = ks.load(locate_graph("FB15k-237", data, runs))
    run, training_seconds = train_default(kg, runs / "FB15k-237", **options)
    edges = [(f"new{h}", r, t) for h, r, t in kg.get_named_triples("test")[:NUM_EXTRA_EDGES]]
    run, start_time = ks.load_run(runs / "FB15k-237"), time.perf_counter()
    run.with_extra_edges(edges).predict(*edges[0][:2])
    seconds = time.perf_counter() - start_time
    return [
        {
            "training s": training_seconds,
            "extra edges s": seconds,
            "ratio": training_seconds / seconds,
        }
    ]


def measure_text(data: Path, runs: Path, **options: Any) -> list[dict[str, Any]]:
    """The seconds include encoding only if the cache lacks the vectors."""
    rows = []
    for graph in ("WN18RR", "FB15k-237"):
        kg = ks.load(locate_graph(graph, data, runs))
        for suffix, path in ("", None), ("-text", write_entity_texts(data, graph, runs)):
            run, seconds = train_default(kg, runs / (graph + suffix), entity_text=path, **options)
            mrr = run.evaluate(baseline=False).mrr
            rows.append({"run": graph + suffix, "test MRR": mrr, "seconds": seconds})
    return rows


MEASUREMENTS = {"accuracy": measure_accuracy, "cost": measure_cost, "text": measure_text}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("--data", type=Path, required=True, help="a directory of data sets")
    parser.add_argument("--runs", type=Path, help="keep the runs here; times need new ones")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        (runs := args.runs or Path(directory)).mkdir(parents=True, exist_ok=True)
        rows = MEASUREMENTS[args.measurement](args.data, runs, threads=args.threads)
    print_table(args.measurement, rows)


if __name__ == "__main__":
    main()
