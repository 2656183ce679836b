"""Measure large graphs on one machine, and two workers against one. Prints Markdown.

Run it on an otherwise idle Linux machine. A hundred million triples need 20 GB.
"""

import argparse
import itertools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphs import add_data_option, locate_graph
from harness import measure_in_subprocess, print_table, run_cli

Records = Iterator[dict[str, Any]]


def measure_stages(args: argparse.Namespace) -> Records:
    """Seconds (and peak GB) of each stage, with an entity for every 20 triples"""
    for num_triples in args.triples:
        result = measure_in_subprocess("ours_at_scale.measure_stages", 2, num_triples=num_triples)
        cells = {name: f"{s:,.2f} ({gb:.1f})" for name, (s, gb) in result["stages"].items()}
        yield {"triples": f"{num_triples:,}", **cells, "step ms": 1e3 * result["step"]}


def measure_workers(args: argparse.Namespace) -> Records:
    """The default step on workers of one thread each"""
    for batch_size, world_size in itertools.product((1024, 2048, 4096), (1, 2)):
        result = measure_in_subprocess(
            "ours_at_scale.measure_steps",
            1,
            world_size,
            num_triples=args.worker_triples,
            batch_size=batch_size,
        )
        yield {
            "batch": batch_size,
            "workers": world_size,
            "dim": result["dim"],
            "step ms": 1e3 * result["seconds"],
            "GB a worker gains with the model": result["held_gb"],
            "MB of entity rows it sends a step": result["sent"] / 1e6,
            "MB of relation rows summed a step, at most": result["shared"] / 1e6 * (world_size > 1),
        }


def measure_accuracy(args: argparse.Namespace) -> Records:
    """Test MRR of RotatE under `fast`"""
    for graph in ("CoDEx-S", "WN18RR"):
        row = {"graph": graph}
        for world_size in (1, 2):
            with tempfile.TemporaryDirectory() as run_directory:
                process_options = {"threads": 2 // world_size, "world_size": world_size}
                data = locate_graph(graph, args.data, Path())
                run_cli(
                    "train", data, "--model", "RotatE", "--out", run_directory, **process_options
                )
                mrr = json.loads(
                    run_cli("evaluate", run_directory, "--json", **process_options)["output"]
                )["mrr"]
            row[f"{world_size} worker(s)"] = f"{mrr:.4f}"
        yield row


def main() -> None:
    sections = {
        section.__name__.removeprefix("measure_"): section
        for section in (measure_stages, measure_workers, measure_accuracy)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--triples", nargs="+", type=int, default=(10**6, 10**7, 10**8))
    parser.add_argument("--worker-triples", type=int, default=10**7, help="for the workers section")
    args = parser.parse_args()
    for name in args.sections:
        print_table(sections[name].__doc__, sections[name](args))


if __name__ == "__main__":
    main()
