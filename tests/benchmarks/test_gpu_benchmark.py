"""benchmarks/gpu.py and paper_cells.py, at a tiny size on the CPU."""

import importlib
import json
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import dglke_sub as ks

from support.processes import ForkedPython

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
OVERRIDES = json.dumps({"dim": 4, "steps": 4, "negatives": 4, "batch_size": 16, "rerank": False})


@pytest.fixture
def data_directory(synthetic_kg_directory, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    for name in ("WN18RR", "FB15k-237"):
        shutil.copytree(synthetic_kg_directory, tmp_path / "data" / name)
    return tmp_path / "data"


def test_every_part_of_the_gpu_benchmark_prints_its_table(data_directory, monkeypatch, capfd):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    gpu = importlib.import_module("gpu")
    run_cli, commands = gpu.run_cli, []

    def run_cli_or_fork(*arguments, threads):
        """Only the first of the three trainings pays for a new interpreter."""
        commands.append(arguments)
        if len(commands) == 1:
            return run_cli(*arguments, threads=threads)
        start_time = time.perf_counter()
        errors = (process := ForkedPython(["-m", "dglke_sub", *arguments])).communicate()[1]
        assert process.returncode == 0, errors
        return {"wall": time.perf_counter() - start_time}

    monkeypatch.setattr(gpu, "run_cli", run_cli_or_fork)
    options = "--device", "cpu", "--models", "TransE", "--no-compile", "--overrides", OVERRIDES
    command = ["gpu.py", "--data", str(data_directory), *options]
    for part in gpu.PARTS:
        monkeypatch.setattr(sys, "argv", [*command, "--parts", part])
        gpu.main()
    output = capfd.readouterr().out
    assert "deselected" in output
    assert output.count("| TransE |") == 2
    assert output.count("| wall time |") == 3
    assert "| The default again | FB15k-237 | 4 |" in output


def test_gpu_benchmark_continues_after_a_failed_part(data_directory, monkeypatch):
    gpu, started_parts = importlib.import_module("gpu"), []

    def run_part(command):
        started_parts.append(command[-1])
        return SimpleNamespace(returncode=command[-1] == "tests")

    monkeypatch.setattr(gpu, "subprocess", SimpleNamespace(run=run_part))
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--data", str(data_directory), "--device", "cpu"])
    with pytest.raises(SystemExit, match=r"failed parts: tests$"):
        gpu.main()
    assert started_parts == list(gpu.PARTS)


def test_paper_cells_share_sub_models_and_are_not_trained_twice(data_directory, tmp_path, capsys):
    output_directory = tmp_path / "cells"
    arguments = ["--data", str(data_directory), "--out", str(output_directory)]
    tables = []
    for _ in range(2):
        importlib.import_module("paper_cells").main([*arguments, "--overrides", OVERRIDES])
        tables.append(capsys.readouterr().out)
    assert tables[0] == tables[1]  # Including the seconds.
    assert tables[0].count("| WN18RR-") == 5
    assert tables[0].count("| FB15k-237-") == 2
    settings = ks.load_run(output_directory / "WN18RR-TransE-mbs-freq").settings
    assert Path(settings.sub_model).name == "WN18RR-ComplEx-cbs-base"
