"""Measure the alignment of text with topology, beside its controls. Prints Markdown."""

import argparse
import gzip
import json
import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from graphs import locate_graph
from harness import print_table

import dglke_sub as ks
from dglke_sub.alignment.api import (
    DEFAULT_STEPS,
    build_corpus,
    create_topology_view,
    train_and_evaluate,
)
from dglke_sub.alignment.corpus import Corpus
from dglke_sub.alignment.text_view import TextView
from dglke_sub.alignment.training import AlignTrainer
from dglke_sub.experiments.comparison import compute_paired_interval
from dglke_sub.experiments.report import compute_mean_and_std
from dglke_sub.settings import AlignSettings
from dglke_sub.text.encoder import TextEncoder

Records = Iterator[dict[str, Any]]


def write_entity_texts(data: Path, graph: str, temporary_directory: Path) -> Path:
    """WN18RR's glosses, or FB15k-237's names with their Wikidata descriptions."""
    directory = Path(locate_graph(graph, data, temporary_directory))
    if graph == "WN18RR":
        return next(directory.glob("entity2text.txt*"))
    wikidata = json.loads(gzip.decompress((directory / "entity2wikidata.json.gz").read_bytes()))
    with (path := temporary_directory / "descriptions.tsv").open("w", encoding="utf-8") as file:
        for line in (directory / "entity2text.txt").read_text("utf-8").splitlines():
            description = wikidata.get(line.split("\t")[0], {}).get("description")
            print(f"{line}, {description}" if description else line, file=file)
    return path


def format_percent(values: list[float]) -> str:
    mean, deviation = compute_mean_and_std([100 * value for value in values])
    return f"{mean:.1f}" + (f" ± {deviation:.1f}" if deviation else "")


def compute_loss_without_negative_terms(
    ling: torch.Tensor, topo: torch.Tensor, margin: float
) -> torch.Tensor:
    return margin + 2 * (ling - topo).square().mean()


def run_alignment(
    corpus: Corpus, text_embeddings: torch.Tensor, view: str, seed: int, control: str = ""
) -> Any:
    settings = AlignSettings(view=view, seed=seed, steps=DEFAULT_STEPS[view])
    text, topology = (
        TextView(text_embeddings, corpus.span_indices),
        create_topology_view(corpus, text_embeddings, settings),
    )
    if control == "untrained projection":
        torch.nn.init.normal_(text.projection.weight, generator=torch.manual_seed(seed))
        settings = replace(settings, steps=0)
    if control == "shuffled topology":
        topology.triples = np.random.default_rng(seed).permutation(topology.triples)
    trainer = AlignTrainer(text, topology, corpus, settings)
    if control == "no negative terms":
        trainer.loss_function = compute_loss_without_negative_terms
    return train_and_evaluate(trainer, corpus, progress=False)


def encode_corpus(kg: Any, entity_text: Any, edge_text: Any) -> tuple[Corpus, torch.Tensor]:
    corpus = build_corpus(kg, entity_text, edge_text)
    return corpus, TextEncoder(AlignSettings.encoder).encode_with_cache(
        corpus.passages, progress=False
    )


def summarize_results(results: list[dict[str, Any]], *keys: str) -> dict[str, str]:
    columns = {key: [result[key] for result in results] for key in keys}
    for name, index in (("valid, first step", 0), ("valid, last step", -1)):
        columns[name] = [result["validations"][index]["accuracy"] for result in results]
    return {name: format_percent(values) for name, values in columns.items()}


def measure_controls(args: argparse.Namespace, temporary_directory: Path) -> Records:
    """FB15k-237: 5-way 1-shot accuracy with the histogram view"""
    kg = ks.load(locate_graph("FB15k-237", args.data, temporary_directory))
    inputs = encode_corpus(
        kg, write_entity_texts(args.data, "FB15k-237", temporary_directory), None
    )
    for control in ("", "untrained projection", "shuffled topology", "no negative terms"):
        results = [run_alignment(*inputs, "histogram", seed, control) for seed in args.seeds]
        keys = "accuracy_before", "accuracy_after", "topology"
        yield {"control": control or "none"} | summarize_results(results, *keys)


def measure_fewrel(args: argparse.Namespace, temporary_directory: Path) -> Records:
    """FewRel: 5-way 1-shot accuracy, with no label in training"""
    inputs = encode_corpus(
        None, None, Path(locate_graph("fewrel", args.data, temporary_directory), "val_wiki.json.gz")
    )
    for view in ("wasserstein", "gcn"):
        results = [run_alignment(*inputs, view, seed) for seed in args.seeds]
        keys = "accuracy_before", "topology", "combined", "accuracy_after"
        yield {"view": view} | summarize_results(results, *keys)


def measure_sub_model(args: argparse.Namespace, temporary_directory: Path) -> Records:
    """ComplEx's test MRR under `fast`, by the sub-model of its weights"""
    for graph in ("WN18RR", "FB15k-237"):
        kg = ks.load(locate_graph(graph, args.data, temporary_directory))
        aligner = ks.align(
            kg, write_entity_texts(args.data, graph, temporary_directory), progress=False
        )
        cells: dict[str, dict[str, Any]] = {"CBS": {"subsampling": "cbs"}}
        for method in ("mbs", "mix"):
            cells[f"{method.upper()}, ComplEx"] = {"subsampling": method}
            cells[f"{method.upper()}, aligner"] = {"subsampling": method, "sub_model": aligner}
        ranks = defaultdict(list)
        for name, settings in cells.items():
            for seed in args.seeds:
                out = None
                if args.study and name in ("CBS", "MIX, ComplEx"):
                    out = args.study / graph / f"ComplEx/{settings['subsampling']}-freq-seed{seed}"
                options = {"out": out, "resume": bool(out), "seed": seed, "progress": False}
                ranks[name].append(
                    1 / ks.train(kg, "ComplEx", alpha=0.1, **options, **settings).evaluate().ranks
                )
            gains = np.mean(ranks[name], axis=0) - np.mean(ranks["CBS"], axis=0)
            low, high = compute_paired_interval(100 * gains)
            yield {
                "graph": graph,
                "weights": name,
                "MRR": format_percent([seed_ranks.mean() for seed_ranks in ranks[name]]),
                "against CBS": f"{100 * gains.mean():+.1f} ({low:+.1f} to {high:+.1f})",
            }


def main() -> None:
    sections = {
        section.__name__.removeprefix("measure_"): section
        for section in (measure_controls, measure_fewrel, measure_sub_model)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds the data sets and texts")
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--seeds", nargs="+", type=int, default=(0, 1, 2))
    parser.add_argument(
        "--study", type=Path, help="an output directory of run.py, whose runs are reused"
    )
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in args.sections:
            print_table(sections[name].__doc__, sections[name](args, Path(temporary_directory)))


if __name__ == "__main__":
    main()
