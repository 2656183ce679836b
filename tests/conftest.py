import gc
import json
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import dglke_sub as ks
from dglke_sub.cli.main import main
from dglke_sub.runtime.cache import get_cache_directory

from support.data import SMALL_TRAIN_SETTINGS, TYPED_TRIPLES, write_rows
from support.gpu import INTERPRETER_MARKS, requires_gpu

# Tests that change HOME or DGLKE_SUB_CACHE still find the compiled kernels.
os.environ.setdefault("NUMBA_CACHE_DIR", str(get_cache_directory() / "kernels"))

# pytest-xdist starts a worker for each core, and OpenMP threads that share a core busy-wait.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # For subprocesses.
    torch.set_num_threads(1)

# Triton reads this when it is imported. With a GPU, the `cuda` tests run the compiled kernels.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # Later collections skip the million objects of the imported libraries.


def pytest_unconfigure():
    gc.unfreeze()  # At exit, Triton's bindings would report frozen objects as leaks.


@pytest.fixture(scope="session")
def test_data_directory():
    """The directory of public data and reference numbers."""
    directory = os.environ.get("DGLKE_SUB_TEST_DATA")
    if not directory or not Path(directory, "reference").is_dir():
        pytest.skip("DGLKE_SUB_TEST_DATA is not set")
    return Path(directory)


@pytest.fixture
def typed_kg():
    return ks.KnowledgeGraph.from_triples(TYPED_TRIPLES)


@pytest.fixture(scope="session")
def synthetic_kg():
    return ks.synthetic_graph(people=150)


@pytest.fixture(scope="session")
def synthetic_run(synthetic_kg):
    return ks.train(synthetic_kg, subsampling="cbs", **SMALL_TRAIN_SETTINGS)


@pytest.fixture
def synthetic_kg_directory(synthetic_kg, tmp_path):
    for split in ("train", "valid", "test"):
        write_rows(tmp_path / "town" / f"{split}.txt", synthetic_kg.get_named_triples(split))
    return tmp_path / "town"


@pytest.fixture
def cli(capsys):
    """Run a command and return its JSON result or, with `expect_error=True`, its message."""

    def run_command(*arguments, expect_error=False):
        capsys.readouterr()
        try:
            code = main([*map(str, arguments), "--json"])
        except SystemExit as error:
            code = error.code
        out, err = capsys.readouterr()
        assert bool(code) == expect_error, err
        return err if expect_error else json.loads(out)

    return run_command


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=INTERPRETER_MARKS),
        pytest.param("cuda", marks=[pytest.mark.cuda, requires_gpu]),
    ]
)
def device(request):
    return torch.device(request.param)


@pytest.fixture
def triton_backend():
    pytest.importorskip("triton")
    from dglke_sub.kernels.cuda.backend import TritonBackend

    return TritonBackend()
