"""Measure dglke_sub and each installed peer on the same workload and threads. Prints Markdown.

Run it on an otherwise idle machine.
"""

import argparse
import importlib.util
import itertools
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from graphs import GRAPHS, add_data_option, locate_graph, write_generated_triples
from harness import measure_in_subprocess, print_table, run_cli, run_process
from releases import TRAININGS

Records = Iterator[dict[str, Any]]

MODELS = ("TransE", "RotatE", "HAKE", "ComplEx", "DistMult")
# Operations for one pair and one float of an entity's row: (forward, backward).
OPERATIONS = {
    "TransE": (3, 4),
    "RotatE": (3.5, 6),
    "HAKE": (4.5, 9),
    "ComplEx": (2, 4),
    "DistMult": (2, 4),
    "RESCAL": (2, 4),
}
SUB_BATCHES = (16, 64)
QUERY_COUNTS = (2, 4, 8, 9, 10, 16, 64, 128, 129, 256)


def get_dim(model: str) -> int:
    return 1000 if model == "DistMult" else 500


def get_embedding_dim(model: str, dim: int) -> int:
    return dim if model in ("TransE", "DistMult", "RESCAL") else 2 * dim


def count_fast_step_work(
    model: str,
    dim: int,
    batch_size: int,
    negatives: int,
    nearby_negatives: int,
    gradient_samples: int,
    predicted_relations: int,
) -> tuple[float, float]:
    """Return the bytes of the rows that a step reads and writes, and its float32 operations.

    A quantized score costs the time of one operation for each float of a row.
    """
    width, (forward, backward) = get_embedding_dim(model, dim), OPERATIONS[model]
    num_samples = gradient_samples * (2 if predicted_relations else 1)
    per_float = negatives + predicted_relations + num_samples * backward
    per_float += (1 + nearby_negatives) * (forward + backward) + 6 * dim * (model == "RESCAL")
    num_rows = negatives + batch_size * (2 + nearby_negatives)
    return 8 * num_rows * width, batch_size * width * per_float


class Benchmark:
    def __init__(self, args: argparse.Namespace, temporary_directory: Path) -> None:
        self.args, self.temporary_directory, self.threads = args, temporary_directory, args.threads
        skips_pykeen = args.no_peers or args.no_pykeen
        self.has_pykeen = not skips_pykeen and importlib.util.find_spec("pykeen") is not None

    def locate_graph(self, graph: str) -> str:
        return locate_graph(graph, self.args.data, self.temporary_directory)

    def iterate_cases(self) -> Iterator[tuple[dict[str, str], str, str]]:
        for graph, model in itertools.product(self.args.graphs, self.args.models):
            yield {"graph": graph, "model": model}, self.locate_graph(graph), model

    @cached_property
    def peak_rates(self) -> dict[str, Any]:
        return measure_in_subprocess("ours.measure_peak_throughput", self.threads)

    def compute_limit(self, bytes_moved: float, operations: float) -> dict[str, Any]:
        """The time that memory or arithmetic needs at its peak rate, whichever is longer."""
        limits = {
            "memory": bytes_moved / self.peak_rates["bytes"],
            "arithmetic": operations / self.peak_rates["operations"],
        }
        return {"limit ms": 1e3 * max(limits.values()), "set by": max(limits, key=limits.get)}

    def compare_with_peers(
        self,
        ours: dict[str, Any],
        peers: dict[str, float | None],
        bytes_moved: float,
        operations: float,
    ) -> dict[str, Any]:
        """Times, the ratio to the fastest peer, and the machine's limit."""
        seconds, fastest = ours["seconds"], min(filter(None, peers.values()), default=None)
        return {
            "ours ms": 1e3 * seconds,
            **{f"{name} ms": time and 1e3 * time for name, time in peers.items()},
            "ratio": fastest and fastest / seconds,
            "peak GB": ours["peak_gb"],
            **self.compute_limit(bytes_moved, operations),
        }

    def measure_ceilings(self) -> Records:
        """The machine's ceilings"""
        yield {
            "memory GB/s": self.peak_rates["bytes"] / 1e9,
            "float32 GFLOP/s": self.peak_rates["operations"] / 1e9,
        }

    def measure_paper(self) -> Records:
        """The paper's step: its settings for the graph, independent negatives, dense Adam"""
        for labels, data, model in self.iterate_cases():
            settings = get_paper_settings(labels["graph"], model)
            workload = {"threads": self.threads, "data": data, "settings": settings}
            peers: dict[str, float | None] = {"torch.compile": None, "PyKEEN": None}
            if not self.args.no_peers:
                peers["torch.compile"] = measure_in_subprocess(
                    "peer_torch.measure_step", **workload
                )["seconds"]
            if self.has_pykeen and model != "HAKE":
                peers["PyKEEN"] = min(
                    measure_in_subprocess("peer_pykeen.measure_step", **workload, sub_batch=n)[
                        "seconds"
                    ]
                    for n in SUB_BATCHES
                )
            ours = measure_in_subprocess("ours.measure_step", **workload)
            num_elements = (
                settings["batch_size"]
                * settings["negatives"]
                * get_embedding_dim(model, settings["dim"])
            )
            # Dense Adam must read and write the table and both moments.
            yield labels | self.compare_with_peers(
                ours, peers, 24 * ours["table_floats"], num_elements * sum(OPERATIONS[model])
            )

    def measure_shared(self) -> Records:
        """A step with 512 examples and 512 shared negatives; both keep one moment for a row"""
        for labels, data, model in self.iterate_cases():
            settings = {
                "model": model,
                "dim": get_dim(model),
                "batch_size": 512,
                "negatives": 512,
                "optimizer": "lean",
            }
            settings |= {"nearby_negatives": 0, "gradient_samples": 0, "regularization": 0.0}
            workload = {"data": data, "settings": settings}
            peers = {"DGL-KE": None}
            if self.args.dglke and model != "HAKE":
                peer_workload = workload | {"program": self.args.dglke, "num_cores": self.threads}
                peers["DGL-KE"] = measure_in_subprocess(
                    "peer_dglke.measure_step", self.threads, **peer_workload
                )["seconds"]
            ours = measure_in_subprocess("ours.measure_step", self.threads, **workload)
            embedding_dim = get_embedding_dim(model, get_dim(model))
            bytes_moved = 8 * min(ours["table_floats"], 3 * 512 * embedding_dim)
            row = self.compare_with_peers(
                ours, peers, bytes_moved, 512 * 512 * embedding_dim * sum(OPERATIONS[model])
            )
            adam = measure_in_subprocess(
                "ours.measure_step",
                self.threads,
                data=data,
                settings=settings | {"optimizer": "rows"},
            )
            yield labels | row | {"ours with full Adam ms": 1e3 * adam["seconds"]}

    def measure_softmax(self) -> Records:
        """A softmax step: 512 examples against all entities, every gradient, and dense Adam"""
        for labels, data, model in self.iterate_cases():
            if model not in ("ComplEx", "DistMult"):
                continue
            settings = {"model": model, "dim": get_dim(model), "batch_size": 512}
            settings |= {"loss": "softmax", "negative_mode": "all", "optimizer": "dense"}
            settings |= {"gradient_samples": 0, "relation_prediction": 0.0}
            workload = {"threads": self.threads, "data": data, "settings": settings}
            peer = (
                measure_in_subprocess("peer_pykeen.measure_step", **workload)["seconds"]
                if self.has_pykeen
                else None
            )
            for precision in ("bfloat16", "float32"):
                ours = measure_in_subprocess(
                    "ours.measure_step",
                    **workload | {"settings": settings | {"precision": precision}},
                )
                table_floats = ours["table_floats"]
                row = self.compare_with_peers(
                    ours, {"PyKEEN": peer}, 24 * table_floats, 6 * 512 * table_floats
                )
                yield labels | {"precision": precision} | row

    def measure_ranking(self) -> Records:
        """One filtered rank among all entities"""
        for labels, data, model in self.iterate_cases():
            workload = {
                "threads": self.threads,
                "data": data,
                "model": model,
                "dim": get_dim(model),
            }
            peer = (
                measure_in_subprocess("peer_pykeen.measure_ranking", **workload)["seconds"]
                if self.has_pykeen and model != "HAKE"
                else None
            )
            ours = measure_in_subprocess("ours.measure_ranking", **workload)
            # The table is read once for a block of up to 256 queries.
            table_floats = ours["table_floats"]
            yield labels | self.compare_with_peers(
                ours, {"PyKEEN": peer}, 4 * table_floats / 256, table_floats * OPERATIONS[model][0]
            )

    def measure_scaling(self) -> Records:
        """A step on all threads against one"""
        for (labels, data, model), preset in itertools.product(
            self.iterate_cases(), ("fast", "paper")
        ):
            settings = (
                {"model": model} if preset == "fast" else get_paper_settings(labels["graph"], model)
            )
            times = measure_in_subprocess(
                "ours.measure_scaling", self.threads, data=data, settings=settings
            )
            one_thread, all_threads = times["one"], times["all"]
            yield labels | {
                "preset": preset,
                "one ms": 1e3 * one_thread,
                "all ms": 1e3 * all_threads,
                "ratio": one_thread / all_threads,
            }

    def measure_fast(self) -> Records:
        """A step of `fast` on one thread and on all, for the trainings of releases.py"""
        for name, (graph, settings) in TRAININGS.items():
            workload = {"data": self.locate_graph(graph), "settings": settings}
            times = measure_in_subprocess("ours.measure_scaling", self.threads, **workload)
            yield {
                "step": name,
                "one ms": 1e3 * times["one"],
                "all ms": 1e3 * times["all"],
                "ratio": times["one"] / times["all"],
                **self.compute_limit(*count_fast_step_work(**times["sizes"])),
            }

    def measure_prediction(self) -> Records:
        """Predictions of a plain ComplEx embedding on FB15k-237"""
        workload = {"data": self.locate_graph("FB15k-237"), "query_counts": QUERY_COUNTS}
        times = measure_in_subprocess("ours.measure_predictions", self.threads, **workload)[
            "seconds"
        ]
        bare_seconds = next(iter(times.values()))
        for name, seconds in times.items():
            yield {"call": name, "ms": 1e3 * seconds, "ratio to bare": seconds / bare_seconds}

    def measure_jobs(self) -> Records:
        """Loading, a sub-model, MIX weights and 100 steps of `fast`, without validation"""
        for (labels, data, model), mode in itertools.product(
            self.iterate_cases(), ("shared", "independent")
        ):
            settings = {"model": model, "negative_mode": mode, "steps": 100, "validate_every": 0}
            api = measure_in_subprocess(
                "ours.measure_job", self.threads, data=data, settings=settings
            )
            flags = [
                argument
                for name, value in settings.items()
                for argument in ("--" + name.replace("_", "-"), value)
            ]
            with tempfile.TemporaryDirectory() as run_directory:
                process = run_cli(
                    "train", data, "--out", run_directory, *flags, threads=self.threads
                )
            yield labels | {
                "negatives": mode,
                "API s": api["seconds"],
                "command s": process["wall"],
                "peak GB": process["peak_gb"],
            }

    def measure_memory(self) -> Records:
        """The `paper` preset through the command, with its sub-model, validation and checkpoints"""
        for labels, data, model in self.iterate_cases():
            flags = "--steps", 4, "--validate-every", 2, "--checkpoint-every", 3
            with tempfile.TemporaryDirectory() as run_directory:
                arguments = (
                    "train",
                    data,
                    "--out",
                    run_directory,
                    "--preset",
                    "paper",
                    "--model",
                    model,
                )
                process = run_cli(*arguments, *flags, "--device", "cpu", threads=self.threads)
            yield labels | {"peak GB": process["peak_gb"]}

    def measure_loading(self) -> Records:
        """From a TSV file of names to CBS weights, and `load` alone; medians, without imports"""
        for num_triples in self.args.triples:
            path = write_generated_triples(
                self.temporary_directory / "named.tsv", num_triples, num_triples // 10, 200
            )
            results = [
                measure_in_subprocess("ours.measure_loading", self.threads, data=str(path))
                for _ in range(3)
            ]
            yield {"triples": f"{num_triples:,}"} | {
                key: statistics.median(result[key] for result in results)
                for key in ("load_seconds", "load_peak_gb", "seconds", "peak_gb")
            }

    def measure_startup(self) -> Records:
        """Commands, as the median of five runs; `predict` uses a `fast` run on WN18RR"""
        run_directory = self.temporary_directory / "run"
        flags = "--model", "RotatE", "--steps", 10, "--validate-every", 0
        run_cli(
            "train",
            self.locate_graph("WN18RR"),
            "--out",
            run_directory,
            *flags,
            threads=self.threads,
        )
        program = sys.executable, "-m", "dglke_sub"
        commands = {
            "--help": [*program, "--help"],
            "import torch": [sys.executable, "-c", "import torch"],
            "predict": [
                *program,
                "predict",
                run_directory,
                "--head",
                "00260881",
                "--relation",
                "_hypernym",
            ],
        }
        for name, arguments in commands.items():
            yield {
                "command": name,
                "seconds": sorted(run_process(arguments, self.threads)["wall"] for _ in range(5))[
                    2
                ],
            }


def get_paper_settings(graph: str, model: str) -> dict[str, Any]:
    data = {"WN18RR": "WN18RR", "YAGO-shaped": "YAGO3-10"}.get(graph, "FB15k-237")
    return measure_in_subprocess("ours.get_paper_settings", 1, data=data, model=model)["settings"]


SECTIONS = (
    "ceilings",
    "paper",
    "shared",
    "softmax",
    "ranking",
    "scaling",
    "fast",
    "prediction",
    "jobs",
    "memory",
    "loading",
    "startup",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=["WN18RR"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument(
        "--triples", nargs="+", type=int, default=(10**6, 10**7), help="for the loading section"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--dglke", metavar="PROGRAM", help="the path of dglke_train")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--no-pykeen", action="store_true", help="skip only the slowest peer")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark = Benchmark(args, Path(temporary_directory))
        for name in args.sections:
            section = getattr(benchmark, f"measure_{name}")
            print_table(section.__doc__, section())


if __name__ == "__main__":
    main()
