"""The second stage's cost: one warm prediction, and fitting on large graphs. Prints Markdown.

Run it on an otherwise idle Linux machine.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from graphs import add_data_option, generate_graph
from harness import measure_in_subprocess, print_table, read_process_gigabytes
from releases import ROOT, Checkout, Comparison, get_baseline_directory, train_run

Row = dict[str, Any]
_SHORT_TRAINING = {"steps": 200, "subsampling": "none", "validate_every": 0}
_NUM_QUERIES, _NUM_HELD_OUT_TRIPLES, _HUB_DEGREE = 200, 10_000, 100_000

_train_cached_run = cache(train_run)


def measure_prediction(data: str, **settings: Any) -> float:
    """Return the median seconds of one `predict` by a briefly trained default run."""
    run, seconds = _train_cached_run(data, **_SHORT_TRAINING, **settings), []
    stage = getattr(run, "second_stage", None)
    if stage and not stage.metadata["summary"]["uses_ranker"]:
        raise RuntimeError("the second stage has no ranker, so its time would be too low")
    for index, (head, relation, tail) in enumerate(run.kg.test[:_NUM_QUERIES].tolist()):
        query = [run.kg.entities[head], run.kg.relations[relation], run.kg.entities[tail]]
        query[index % 2 * 2] = None
        start_time = time.perf_counter()
        run.predict(*query)
        seconds.append(time.perf_counter() - start_time)
    return statistics.median(seconds)


def measure_fit(num_triples: int, hub_degree: int) -> Row:
    """Train the default for a few steps, and then fit its whole second stage."""
    import dglke_sub as ks  # Not at the top, since the baseline's worker imports this module.
    from dglke_sub.presets.resolution import get_resolved_settings

    options = {"device": "cpu", "progress": False}
    ks.train(generate_graph(400, 40, 40), steps=5, **options)  # Loads the kernels.
    kg = generate_graph(num_triples, num_valid=_NUM_HELD_OUT_TRIPLES, hub_degree=hub_degree)
    settings = get_resolved_settings(kg, {"device": "cpu"})
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    run = ks.train(kg, rerank=False, **_SHORT_TRAINING, **options)
    training_seconds = run.history["seconds"] / run.settings.steps * settings.steps
    training_gb, initial_gb = map(read_process_gigabytes, ("VmHWM", "VmRSS"))
    Path("/proc/self/clear_refs").write_text("5")
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    ks.rerank(run, **options)
    seconds = time.perf_counter() - start_time
    return {
        "model": f"{settings.model}, dim {settings.dim}, {settings.steps:,} steps",
        "training s, extrapolated": training_seconds,
        "second stage s": seconds,
        "its CPU s": time.process_time() - start_cpu_time,
        "over training": seconds / training_seconds,
        "training's peak GB": training_gb,
        "second stage's peak GB": (peak_gb := read_process_gigabytes("VmHWM")),
        "of which added": peak_gb - initial_gb,
    }


def compare_predictions(args: argparse.Namespace) -> Iterator[Row]:
    """One warm `predict` of the default: the baseline's embedding against this second stage"""
    with tempfile.TemporaryDirectory() as name:
        directories = get_baseline_directory(args.baseline, Path(name)), ROOT
        checkouts = list(map(partial(Checkout, threads=args.threads), directories))
        comparison = Comparison(args, checkouts, Path(name))
        for graph in ("FB15k-237", "WN18RR"):
            yield comparison.compare_checkouts(graph, measure_prediction, graph)
        for checkout in checkouts:
            checkout.worker.shutdown()


def compare_fits(args: argparse.Namespace) -> Iterator[Row]:
    """Fitting on generated graphs. Training is extrapolated from its first steps"""
    sizes = [{"num_triples": count, "hub_degree": 0} for count in args.triples]
    for size in [sizes[0], sizes[0] | {"hub_degree": _HUB_DEGREE}, *sizes[1:]]:
        result = measure_in_subprocess("second_stage.measure_fit", args.threads, **size)
        del result["wall"], result["peak_gb"]
        yield {"triples": f"{size['num_triples']:,}", "hub": f"{size['hub_degree']:,}"} | result


def main() -> None:
    sections = {"predictions": compare_predictions, "fits": compare_fits}
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--baseline", default="fb38d1c", help="a commit, or a checkout's directory")
    parser.add_argument("--rounds", type=int, default=7, help="paired measurements, at least 2")
    parser.add_argument("--triples", nargs="+", type=int, default=(10**6, 10**7))
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), str(args.threads))
    for name in args.sections:
        print_table(sections[name].__doc__, sections[name](args))


if __name__ == "__main__":
    main()
