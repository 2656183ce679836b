"""RotatE's test MRR against wall time: the `fast` preset, and the peers given the same time.

Our time is that of the whole command. A peer's is that of its training loop alone, and its
settings are the best of a few by validation MRR on the shortest budget.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphs import add_data_option, locate_graph
from harness import measure_in_subprocess, print_table, run_cli

PYKEEN_SETTINGS = [
    {"dim": 32, "batch_size": 1024, "negatives": 8, "lr": 0.03, "gamma": 3.0},
    {"dim": 64, "batch_size": 1024, "negatives": 8, "lr": 0.01, "gamma": 3.0},
    {"dim": 64, "batch_size": 512, "negatives": 32, "lr": 0.02, "gamma": 6.0},
]
# DGL-KE's RotatE builds every difference in memory, so its ComplEx is a candidate too.
DGLKE_SETTINGS = [
    {"model": "RotatE", "dim": 64, "batch_size": 512, "negatives": 16, "lr": 0.05, "gamma": 6.0},
    {
        "model": "ComplEx",
        "dim": 128,
        "batch_size": 1024,
        "negatives": 128,
        "lr": 0.1,
        "regularization": 1e-5,
    },
]


def measure_dglke_sub(data: str, threads: int, *flags: Any) -> dict[str, Any]:
    """Without node types, so that every library ranks among all entities."""
    with tempfile.TemporaryDirectory() as run_directory:
        arguments = "train", data, "--model", "RotatE", "--subsampling", "mix", "--types", "none"
        process = run_cli(
            *arguments, "--device", "cpu", "--out", run_directory, "--json", *flags, threads=threads
        )
        history = json.loads(Path(run_directory, "history.json").read_text())
        mrr = json.loads(run_cli("evaluate", run_directory, "--json", threads=threads)["output"])[
            "mrr"
        ]
    sub_model_fraction = history["sub_model_seconds"] / process["wall"]
    return {
        "seconds": process["wall"],
        "test": mrr,
        "steps": history["steps"],
        "sub_model_fraction": sub_model_fraction,
        "peak_gb": process["peak_gb"],
    }


def measure_pykeen(data: str, budgets: list[float], threads: int) -> Iterator[dict[str, Any]]:
    def run_trial(settings: dict[str, Any], seconds: float) -> dict[str, Any]:
        result = measure_in_subprocess(
            "peer_pykeen.measure_accuracy", threads, data=data, settings=settings, seconds=seconds
        )
        return result | {"seconds": seconds, "settings": settings}

    trial_seconds = min(budgets[0], 15)
    best = max(
        (run_trial(settings, trial_seconds) for settings in PYKEEN_SETTINGS),
        key=lambda r: r["valid"],
    )
    return (
        best if seconds == trial_seconds else run_trial(best["settings"], seconds)
        for seconds in budgets
    )


def measure_dglke(
    data: str, budgets: list[float], threads: int, program: str
) -> Iterator[dict[str, Any]]:
    def run_trial(settings: dict[str, Any], steps: float) -> dict[str, Any]:
        settings = settings | {"steps": round(steps)}
        result = measure_in_subprocess(
            "peer_dglke.measure_accuracy",
            threads,
            data=data,
            settings=settings,
            program=program,
            num_cores=threads,
        )
        return result | {"settings": settings}

    def run_within_budget(seconds: float, pilot_trial: dict[str, Any]) -> dict[str, Any]:
        return run_trial(
            pilot_trial["settings"],
            pilot_trial["settings"]["steps"] * seconds / pilot_trial["seconds"],
        )

    best = max(
        (run_within_budget(budgets[0], run_trial(s, 50)) for s in DGLKE_SETTINGS),
        key=lambda r: r["valid"],
    )
    yield best
    yield from (run_within_budget(seconds, best) for seconds in budgets[1:])


def plot_accuracy(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.subplots()
    for library in dict.fromkeys(row["library"] for row in rows):
        points = sorted(
            (row["seconds"], float(row["test MRR"])) for row in rows if row["library"] == library
        )
        axes.plot(*zip(*points, strict=True), marker="o", label=library)
    axes.margins(y=0.2)
    axes.set(xlabel="wall time (s)", ylabel="test MRR", title=rows[0]["graph"], xlim=0, ylim=0)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)


def collect_measurements(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for graph in args.graphs:
        data = locate_graph(graph, args.data, Path())
        runs = [measure_dglke_sub(data, args.threads)]
        if args.plot:
            runs = [
                measure_dglke_sub(data, args.threads, "--steps", runs[0]["steps"] // n)
                for n in (10, 3)
            ] + runs
        budgets = [run["seconds"] for run in runs]
        results: dict[str, Any] = {"dglke_sub": runs}
        if not args.no_peers:
            results["PyKEEN"] = measure_pykeen(data, budgets, args.threads)
        if args.dglke:
            results["DGL-KE"] = measure_dglke(data, budgets, args.threads, args.dglke)
        for library, points in results.items():
            for point in points:
                yield {
                    "graph": graph,
                    "library": library,
                    "seconds": point["seconds"],
                    "test MRR": f"{point['test']:.4f}",
                    "sub-model's share": point.get("sub_model_fraction"),
                    "peak GB": point.get("peak_gb"),
                    "settings": point.get("settings"),
                }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+", help="names or paths")
    add_data_option(parser)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--dglke", metavar="PROGRAM", help="the path of dglke_train")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument(
        "--plot", type=Path, help="add two shorter budgets, and draw the first graph"
    )
    args = parser.parse_args()
    rows = print_table("Accuracy", collect_measurements(args))
    if args.plot:
        plot_accuracy([row for row in rows if row["graph"] == args.graphs[0]], args.plot)


if __name__ == "__main__":
    main()
