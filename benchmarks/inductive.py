"""Train on each inductive set's `seen` graph, and rank in its `new` graph. Prints Markdown.

Finished runs in `--out` are reused.
"""

import argparse
from pathlib import Path
from typing import Any

from harness import print_table

import dglke_sub as ks

DATASETS = ("WN18RR_v1", "fb237_v1", "WN18RR_v2", "fb237_v2", "ILPC22-small")


def measure_dataset(directory: Path, output_directory: Path) -> dict[str, Any]:
    run = ks.train(ks.load(directory / "seen"), out=output_directory, resume=True, progress=False)
    metrics = run.evaluate(graph=directory / "new/graph.txt", test=directory / "new/test.txt")
    return {"graph": directory.name} | {n: f"{metrics[n]:.4f}" for n in ("mrr", "hits@10")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds the data sets")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    args = parser.parse_args()
    rows = (measure_dataset(args.data / name, args.out / name) for name in args.datasets)
    print_table("Test metrics among all entities of the new graph", rows)


if __name__ == "__main__":
    main()
