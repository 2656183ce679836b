"""Time this checkout and a baseline side by side: steps, ranking, start-up and whole trainings.

Each checkout has one worker process, and the two alternate, so that drift affects both equally.
Only the public API and the command are used. Run it on an otherwise idle machine. Prints Markdown.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

from graphs import add_data_option, locate_graph
from harness import print_table, run_process

ROOT = Path(__file__).resolve().parents[1]
SECTIONS = ("first-run", "steps", "paper", "shared", "types", "ranking", "start-up")
MODELS = ("TransE", "RotatE", "HAKE", "ComplEx", "DistMult")
TRAININGS = {
    "the default's embedding, FB15k-237": ("FB15k-237", {"model": "ComplEx", "loss": "softmax"}),
    "the default's embedding, WN18RR": ("WN18RR", {"model": "RESCAL"}),
    "RotatE, FB15k-237": ("FB15k-237", {"model": "RotatE"}),
    "RotatE, WN18RR": ("WN18RR", {"model": "RotatE"}),
}
_SHARED_SETTINGS = {"batch_size": 512, "negatives": 512, "nearby_negatives": 0}
_SHARED_SETTINGS |= {"gradient_samples": 0, "regularization": 0.0}
_STEP_SETTINGS = {"subsampling": "none", "validate_every": 0}
_AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
Row = dict[str, Any]

# The functions up to `Checkout` run in a worker process.


def import_checkout(directory: Path) -> None:
    sys.path.insert(0, str(directory))
    import dglke_sub as ks

    if not Path(ks.__file__).is_relative_to(directory):
        raise ImportError(f"dglke_sub was imported from {ks.__file__}, not from {directory}")


@cache
def load_graph(data: str) -> Any:
    return sys.modules["dglke_sub"].load(data)


def train_run(data: str, **settings: Any) -> Any:
    train = sys.modules["dglke_sub"].train
    return train(load_graph(data), device="cpu", progress=False, **settings)


def measure_step(data: str, **settings: Any) -> float:
    return train_run(data, **_STEP_SETTINGS, **settings).history["seconds"] / settings["steps"]


def measure_training(data: str, **settings: Any) -> tuple[float, float]:
    load_graph(data)
    start_time = time.perf_counter()
    run = train_run(data, **settings)
    return time.perf_counter() - start_time, run.evaluate("test").mrr


def measure_rank(data: str, **settings: Any) -> float:
    run, start_time = train_run(data, steps=1, **_STEP_SETTINGS, **settings), time.perf_counter()
    num_ranks = run.evaluate("test").ranks.size
    return (time.perf_counter() - start_time) / num_ranks


def save_run(data: str, run_directory: Path, **settings: Any) -> list[str]:
    """Return the flags of a query that the saved run can answer."""
    run = train_run(data, model="RotatE", steps=1, out=run_directory, **_STEP_SETTINGS, **settings)
    head, relation, _ = run.kg.test[0]
    return ["--head", run.kg.entities[head], "--relation", run.kg.relations[relation]]


class Checkout:
    def __init__(self, directory: Path, threads: int, **settings: Any) -> None:
        self.directory, self.threads, self.settings = directory, threads, settings
        context = multiprocessing.get_context("spawn")
        self.worker = ProcessPoolExecutor(1, context, import_checkout, (directory,))

    def call_in_worker(self, function: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
        settings = {"threads": self.threads} | self.settings | settings
        return self.worker.submit(function, *arguments, **settings).result()

    def time_command(self, *words: Any) -> float:
        os.environ["PYTHONPATH"] = str(self.directory)
        program = sys.executable, "-P", "-m", "dglke_sub"  # -P: ignore the working directory.
        return run_process([*program, *words], self.threads)["wall"]


def write_typed_graph(path: Path, separator: str) -> str:
    """300 groups of 50 entities and a relation from each to the next. "::" makes them types."""
    rows = (
        f"T{group}{separator}{head}\tr{group}\tT{(group + 1) % 300}{separator}{tail % 50}\n"
        for group in range(300)
        for head in range(50)
        for tail in range(head * (group % 7 + 1), head * (group % 7 + 1) + 10)
    )
    path.write_text("head\trelation\ttail\n" + "".join(rows))
    return str(path)


class Comparison:
    """Each `measure_` method yields the rows of one section."""

    def __init__(
        self, args: argparse.Namespace, checkouts: list[Checkout], directory: Path
    ) -> None:
        self.args, self.checkouts, self.directory = args, checkouts, directory
        self.locate_graph = partial(
            locate_graph, data_directory=args.data, temporary_directory=directory
        )

    def compare_calls(self, name: str, calls: dict[str, Callable[[], float]]) -> Row:
        """Alternate two calls that return seconds. The ratio is the second's over the first's."""
        seconds: dict[str, list[float]] = defaultdict(list)
        for round_index in range(1 + self.args.rounds):  # The first round compiles and loads.
            for label in list(calls)[:: -1 if round_index % 2 else 1]:
                seconds[label].append(calls[label]())
        ratios = [second / first for first, second in zip(*seconds.values(), strict=True)][1:]
        lower, median, upper = statistics.quantiles(ratios, method="inclusive")
        return (
            {"measurement": name}
            | {f"{label} ms": 1e3 * statistics.median(s[1:]) for label, s in seconds.items()}
            | {"ratio": median, "quartiles": f"{lower:.2f} to {upper:.2f}"}
        )

    def compare_checkouts(self, name: str, function: Any, graph: str, **settings: Any) -> Row:
        data = self.locate_graph(graph)
        calls = [partial(c.call_in_worker, function, data, **settings) for c in self.checkouts]
        return self.compare_calls(name, dict(zip(("baseline", "this"), calls, strict=True)))

    def measure_first_run(self) -> Iterator[Row]:
        """`demo` with an empty kernel cache, once"""
        baseline, this = (
            checkout.time_command("demo", "--out", self.directory / f"demo{i}")
            for i, checkout in enumerate(self.checkouts)
        )
        yield {"baseline s": baseline, "this s": this, "ratio": this / baseline}

    def measure_steps(self) -> Iterator[Row]:
        """A step of `fast`"""
        for name, (graph, settings) in TRAININGS.items():
            yield self.compare_checkouts(
                name, measure_step, graph, steps=self.args.steps, **settings
            )

    def measure_paper(self) -> Iterator[Row]:
        """The paper's step on WN18RR"""
        for model in MODELS:
            settings = {"model": model, "preset": "paper", "steps": 4}
            yield self.compare_checkouts(model, measure_step, "WN18RR", **settings)

    def measure_shared(self) -> Iterator[Row]:
        """A step with 512 shared negatives on WN18RR"""
        for model, dim in (("ComplEx", 500), ("DistMult", 1000)):
            settings = {"model": model, "dim": dim, "steps": 30, **_SHARED_SETTINGS}
            yield self.compare_checkouts(model, measure_step, "WN18RR", **settings)

    def measure_types(self) -> Iterator[Row]:
        """A step on 300 node types of 50 entities, and on the same graph untyped"""
        graphs = {
            label: write_typed_graph(self.directory / f"{label}.tsv", separator)
            for label, separator in (("untyped", "_"), ("typed", "::"))
        }
        for label, checkout in zip(("baseline", "this"), self.checkouts, strict=True):
            call = partial(checkout.call_in_worker, measure_step, steps=10, model="ComplEx")
            calls = {name: partial(call, data, loss="softmax") for name, data in graphs.items()}
            yield self.compare_calls(label, calls)

    def measure_ranking(self) -> Iterator[Row]:
        """One filtered rank on WN18RR"""
        for model in ("RotatE", "ComplEx"):
            yield self.compare_checkouts(model, measure_rank, "WN18RR", model=model, dim=64)

    def measure_start_up(self) -> Iterator[Row]:
        """A whole command"""
        calls: dict[str, dict[str, Any]] = defaultdict(dict)
        for label, checkout in zip(("baseline", "this"), self.checkouts, strict=True):
            run_directory = self.directory / f"{label}_run"
            query = checkout.call_in_worker(save_run, self.locate_graph("WN18RR"), run_directory)
            for words in (["--help"], ["predict", run_directory, *query]):
                calls[words[0]][label] = partial(checkout.time_command, *words)
        yield from map(self.compare_calls, calls, calls.values())

    def measure_trainings(self) -> Iterator[Row]:
        """A whole training, once, after its kernels are compiled"""
        for name, (graph, settings) in TRAININGS.items():
            data, row = self.locate_graph(graph), {"training": name}
            for label, checkout in zip(("baseline", "this"), self.checkouts, strict=True):
                checkout.call_in_worker(measure_training, data, steps=2, **settings)
                result = checkout.call_in_worker(measure_training, data, **settings)
                row[f"{label} s"], row[f"{label} test MRR"] = result
            yield row | {"ratio": row["this s"] / row["baseline s"]}


def get_baseline_directory(baseline: str, temporary_directory: Path) -> Path:
    """Return `baseline` if it is a checkout, and otherwise extract the commit of that name."""
    if Path(baseline, "dglke_sub").is_dir():
        return Path(baseline).resolve()
    (directory := temporary_directory / "baseline").mkdir()
    archive = subprocess.check_output(["git", "archive", baseline, "dglke_sub"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", default="fb38d1c", help="a commit, or a checkout's directory")
    add_data_option(parser)
    parser.add_argument("--sections", nargs="+", choices=(*SECTIONS, "trainings"), default=SECTIONS)
    parser.add_argument("--rounds", type=int, default=7, help="paired measurements, at least 2")
    parser.add_argument("--steps", type=int, default=20, help="steps in a round of `steps`")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--avx2", action="store_true", help="use no AVX-512 and no bfloat16")
    args = parser.parse_args()
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), str(args.threads))
    os.environ |= _AVX2_ENVIRONMENT if args.avx2 else {}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if "first-run" in args.sections:
            os.environ["NUMBA_CACHE_DIR"] = str(directory / "kernels")
        # Version 0.2 ignores the limit when it detects bfloat16, which oneDNN would then emulate.
        precision = {"precision": "float32"} if args.avx2 else {}
        baseline = get_baseline_directory(args.baseline, directory)
        checkouts = [Checkout(baseline, args.threads, **precision), Checkout(ROOT, args.threads)]
        comparison = Comparison(args, checkouts, directory)
        for section in sorted(args.sections, key=(*SECTIONS, "trainings").index):
            measure_section = getattr(comparison, "measure_" + section.replace("-", "_"))
            print_table(measure_section.__doc__, measure_section())
        for checkout in checkouts:
            checkout.worker.shutdown()


if __name__ == "__main__":
    main()
