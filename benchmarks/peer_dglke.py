"""DGL-KE, through its own command. It needs an environment of its own; see docs/performance.md."""

import re
import tempfile
from pathlib import Path
from typing import Any

from harness import run_process

import dglke_sub as ks


def _run_dglke_train(
    program: str, kg: ks.KnowledgeGraph, directory: Path, s: ks.Settings, threads: int, *flags: Any
) -> str:
    files = [f"{split}.txt" for split in kg.splits]
    for split, file in zip(kg.splits, files, strict=True):
        (directory / file).write_text(
            "".join("\t".join(triple) + "\n" for triple in kg.get_named_triples(split))
        )
    dim_flags = [
        "--hidden_dim",
        s.dim * (2 if s.model == "ComplEx" else 1),
        *["-de"] * (s.model == "RotatE"),
    ]
    command = [
        program, "--model_name", s.model.replace("TransE", "TransE_l1"), *dim_flags,
        "--data_path", directory, "--dataset", "graph", "--save_path", directory / "out",
        "--format", "raw_udd_hrt", "--data_files", *files,
        "--batch_size", s.batch_size, "--neg_sample_size", s.negatives,
        "--gamma", s.gamma, "--lr", s.lr, "-adv", "-a", s.temperature, "-rc", s.regularization,
        "--max_step", s.steps, *flags,
    ]  # fmt: skip
    return run_process(command, threads)["output"]


def measure_step(
    data: str, settings: dict[str, Any], program: str, num_cores: int
) -> dict[str, Any]:
    """The better of one process with all threads, and one process for each thread."""
    is_slow = settings["model"] == "RotatE"
    kg, s, times = ks.load(data), ks.Settings(**settings | {"steps": 1 if is_slow else 40}), []
    for num_processes in {1, num_cores}:
        with tempfile.TemporaryDirectory() as directory:
            flags = "--num_proc", num_processes, "--no_save_emb", "-log", 1 if is_slow else 10
            output = _run_dglke_train(
                program, kg, Path(directory), s, num_cores // num_processes, *flags
            )
        log_entries = re.findall(r"(\d+) steps take ([\d.]+) seconds", output)
        times.append(
            min(float(seconds) / int(steps) for steps, seconds in log_entries) / num_processes
        )
    return {"seconds": min(times)}


def measure_accuracy(
    data: str, settings: dict[str, Any], program: str, num_cores: int
) -> dict[str, Any]:
    """Train with one process for each thread, import the result, and rank it with our code."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        output = _run_dglke_train(
            program, ks.load(data), directory, ks.Settings(**settings), 1, "--num_proc", num_cores
        )
        imported_run = ks.import_run(next((directory / "out").iterdir()), directory)
    seconds = max(map(float, re.findall(r"takes ([\d.]+) seconds", output)))
    return {
        "seconds": seconds,
        **{split: imported_run.evaluate(split).mrr for split in ("valid", "test")},
    }
