"""Run five of the paper's cells under its own settings, and print them beside the published MRR.

Finished runs are skipped and interrupted ones resume, so the command can be repeated.
"""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

from graphs import locate_graph
from harness import print_table
from published import PUBLISHED, SETTINGS

import dglke_sub as ks
from dglke_sub.presets.paper import get_published_settings


class Cell(NamedTuple):
    graph: str
    model: str
    subsampling: str
    variant: str = "freq"

    @property
    def name(self) -> str:
        return "-".join(self)

    @property
    def needs_sub_model(self) -> bool:
        return self.subsampling in ("mbs", "mix")

    def get_sub_model(self) -> "Cell":
        """The paper's sub-models are cells too, so one run serves as both."""
        settings = get_published_settings(self.graph, self.model, self.variant)
        subsampling = settings["sub_subsampling"]
        variant = "freq" if subsampling == "none" else "base"
        return Cell(self.graph, settings["sub_model"], subsampling, variant)


CELLS = (
    Cell("WN18RR", "ComplEx", "none"),
    Cell("WN18RR", "ComplEx", "cbs"),
    Cell("WN18RR", "ComplEx", "mbs"),
    Cell("WN18RR", "TransE", "mbs"),
    Cell("FB15k-237", "RotatE", "mix"),
)


def train_cell(cell: Cell, args: argparse.Namespace) -> ks.Run:
    settings = {"preset": "paper", "subsampling": cell.subsampling, "variant": cell.variant}
    if cell.needs_sub_model:
        settings["sub_model"] = args.out / cell.get_sub_model().name
    kg = ks.load(locate_graph(cell.graph, args.data, args.out))
    options = {"out": args.out / cell.name, "resume": True, "progress": False}
    return ks.train(kg, cell.model, **options, **settings | args.overrides)


def summarize_run(cell: Cell, run: ks.Run) -> dict[str, Any]:
    metrics, index = run.evaluate("test"), SETTINGS.index((cell.subsampling, cell.variant))
    row: dict[str, Any] = {"cell": cell.name}
    for name in ("mrr", "hits@1", "hits@10"):
        expected = PUBLISHED[cell.graph, cell.model][name][index]
        row[f"{name} (published)"] = f"{100 * metrics[name]:.2f} ({expected})"
    return row | {"best step": run.history["best_step"], "seconds": run.history["seconds"]}


def main(argv: list[str] | None = None) -> None:
    cells = {cell.name: cell for cell in CELLS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="holds the data sets (default: download)")
    parser.add_argument("--cells", nargs="+", choices=cells, default=[*cells])
    parser.add_argument("--overrides", type=json.loads, default={}, help="settings, as JSON")
    args = parser.parse_args(argv)
    queue = []
    for cell in map(cells.get, args.cells):
        queue += [cell.get_sub_model(), cell] if cell.needs_sub_model else [cell]
    rows = (summarize_run(cell, train_cell(cell, args)) for cell in dict.fromkeys(queue))
    print_table("Test metrics in percent", rows)


if __name__ == "__main__":
    main()
