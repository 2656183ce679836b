"""The CUDA tests and the GPU's figures, with no network. Prints Markdown.

Each part runs in its own process, so a failed part does not stop the others.
"""

import argparse
import gc
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ours
import peer_torch
import torch
from graphs import locate_graph
from harness import print_table, run_cli

import dglke_sub as ks
from dglke_sub.runtime.devices import choose_device

MODELS = ("TransE", "RotatE", "HAKE", "ComplEx", "DistMult")
PARTS = ("tests", "steps", "profiles", "ranking", "runs")
_NUM_PROFILED_STEPS, _NUM_LISTED_KERNELS = 10, 6


def _call_with_free_memory(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    gc.collect()  # Frees the tables of the last measurement.
    return function(*arguments, **options)


class GpuBenchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.device = args, args.device
        self.sparse_graph, self.dense_graph = (
            locate_graph(name, args.data, Path()) for name in ("WN18RR", "FB15k-237")
        )

    def get_paper_settings(self, model: str) -> dict[str, Any]:
        return ours.get_paper_settings("WN18RR", model)["settings"] | self.args.overrides

    def report_tests(self) -> None:
        tests = Path(__file__).parents[1] / "tests"
        directories = tests / "kernels", tests / "training", tests / "reranking"
        options = "-q", "-m", "cuda", "--tb=short", "-p", "no:cacheprovider"
        if torch.get_num_threads() > 2:  # Compiling the kernels takes most of the time.
            options += "-n", str(min(12, torch.get_num_threads()))
        subprocess.run([sys.executable, "-m", "pytest", *options, *directories], check=True)

    def report_steps(self) -> None:
        print_table("The paper's step on WN18RR", map(self._measure_step, self.args.models))

    def _measure_step(self, model: str) -> dict[str, Any]:
        arguments = self.sparse_graph, self.get_paper_settings(model), self.device
        fused = _call_with_free_memory(ours.measure_step, *arguments)
        eager = _call_with_free_memory(peer_torch.measure_step, *arguments, compiled=False)
        row = {
            "model": model,
            "ms": 1e3 * fused["seconds"],
            "eager ms": 1e3 * eager["seconds"],
            "times eager": eager["seconds"] / fused["seconds"],
            "GB": fused.get("device_gb"),
            "eager GB": eager.get("device_gb"),
        }
        if not self.args.no_compile:
            seconds = _call_with_free_memory(peer_torch.measure_step, *arguments)["seconds"]
            row |= {"torch.compile ms": 1e3 * seconds, "times compiled": seconds / fused["seconds"]}
        return row

    def report_profiles(self) -> None:
        for model in self.args.models:
            rows = self._profile_step(self.sparse_graph, self.get_paper_settings(model))
            print_table(f"Profile of the paper's {model} step", rows)
        for graph in (self.sparse_graph, self.dense_graph):
            rows = self._profile_step(graph, self.args.overrides)
            print_table(f"Profile of the default step on {Path(graph).name}", rows)

    def _profile_step(self, graph: str, settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
        run_step, _ = _call_with_free_memory(ours.create_stepper, graph, settings, self.device)
        on_gpu, activities = self.device != "cpu", torch.profiler.ProfilerActivity

        def time_steps() -> float:
            started = time.perf_counter()
            [run_step() for _ in range(_NUM_PROFILED_STEPS)][-1].item()
            return 1e6 * (time.perf_counter() - started) / _NUM_PROFILED_STEPS

        time_steps()
        wall_time = time_steps()
        activity = activities.CUDA if on_gpu else activities.CPU
        with torch.profiler.profile(activities=[activity]) as profiler:
            time_steps()
        attribute = "self_device_time_total" if on_gpu else "self_cpu_time_total"
        kernels = [(getattr(e, attribute), e.count, e.key[:48]) for e in profiler.key_averages()]
        kernels = sorted((kernel for kernel in kernels if kernel[0]), reverse=True)
        times, counts, _ = zip(*kernels[_NUM_LISTED_KERNELS:], strict=True)
        others = sum(times), sum(counts), "all others, which partly overlap"
        for total, count, name in [*kernels[:_NUM_LISTED_KERNELS], others]:
            launches, microseconds = count / _NUM_PROFILED_STEPS, total / _NUM_PROFILED_STEPS
            yield {"kernel": name, "launches": launches, "µs": microseconds}
        yield {"kernel": "wall time", "launches": None, "µs": wall_time}

    def report_ranking(self) -> None:
        print_table("One rank among WN18RR's entities", map(self._measure_rank, self.args.models))

    def _measure_rank(self, model: str) -> dict[str, Any]:
        arguments = self.sparse_graph, model, self.get_paper_settings(model)["dim"], self.device
        fused, eager = (
            _call_with_free_memory(module.measure_ranking, *arguments)["seconds"]
            for module in (ours, peer_torch)
        )
        return {"model": model, "µs": 1e6 * fused, "eager µs": 1e6 * eager, "times": eager / fused}

    def report_runs(self) -> None:
        paper = {"preset": "paper", "model": "RotatE", "subsampling": "cbs"}
        runs = [
            ("The paper's RotatE with CBS", self.sparse_graph, paper),
            ("The default, which compiles", self.dense_graph, {}),
            ("The default again", self.dense_graph, {}),
        ]
        print_table("Whole runs, through the command", (self._measure_run(*run) for run in runs))

    def _measure_run(self, label: str, graph: str, settings: dict[str, Any]) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as directory:
            config, output_directory = Path(directory, "config.json"), Path(directory, "run")
            config.write_text(json.dumps(settings | self.args.overrides | {"device": self.device}))
            arguments = "train", graph, "--out", output_directory, "--config", config
            seconds = run_cli(*arguments, threads=torch.get_num_threads())["wall"]
            run = ks.load_run(output_directory, self.device)
            return {
                "run": label,
                "graph": Path(graph).name,
                "steps": run.settings.steps,
                "seconds": seconds,
                "seconds in the training loop": run.history["seconds"],
                "second stage": run.second_stage is not None,
                "test MRR": f"{run.evaluate('test').mrr:.4f}",
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds WN18RR and FB15k-237")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--overrides", type=json.loads, default={}, help="settings, as JSON")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    args = parser.parse_args()
    try:
        choose_device(args.device)
    except ks.InputError as error:
        raise SystemExit(str(error)) from None
    if len(args.parts) == 1:
        getattr(GpuBenchmark(args), f"report_{args.parts[0]}")()
        return
    name = torch.cuda.get_device_name() if args.device == "cuda" else "CPU"
    print(f"{name}, torch {torch.__version__}", flush=True)
    failed_parts = [
        part
        for part in args.parts
        if subprocess.run([sys.executable, *sys.argv, "--parts", part]).returncode
    ]
    if failed_parts:
        raise SystemExit(f"failed parts: {', '.join(failed_parts)}")


if __name__ == "__main__":
    main()
