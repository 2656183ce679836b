"""Several real processes against one."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time

import numpy as np
import pytest
import torch

import dglke_sub as ks

from support.processes import ForkedPython

STEPS = {"dim": 12, "steps": 6, "batch_size": 50, "negatives": 16, "gradient_samples": 0}
CASES = {
    "fast": {"model": "RotatE", "subsampling": "mix", "sub_steps": 1, "validate_every": 2},
    "paper": {"model": "HAKE", "subsampling": "cbs", "optimizer": "dense"}
    | {"negative_mode": "independent", "nearby_negatives": 0, "schedule": "drop"},
    "penalised": {"model": "ComplEx", "subsampling": "none", "optimizer": "rows"}
    | {"regularization": 0.1, "validation_candidates": 5},
    "softmax": {"model": "ComplEx", "loss": "softmax", "subsampling": "cbs"}
    | {"precision": "float32", "relation_prediction": 1.0},
    "matrices": {"model": "RESCAL", "negative_mode": "all", "precision": "float32"},
    "begun alone": {"model": "TransE", "subsampling": "cbs", "checkpoint_every": 2}
    | {"validate_every": 2},
}
SCRIPT = """
import json, sys, numpy, pytest, dglke_sub as ks
from dglke_sub.runs.model_factory import create_model
from dglke_sub.storage import sharded_tensors
sharded_tensors._CHUNK_FLOATS = 500
directory, cases = sys.argv[1], json.loads(sys.argv[2])
kg = ks.load_run(f"{directory}/source").kg
with ks.distributed() as workers:
    for name, settings in cases.items():
        result = ks.train(kg, out=f"{directory}/{name}", resume=True, device="cpu", **settings)
        numpy.save(f"{directory}/{name}.{workers.rank}", result.evaluate().ranks)
    rows = len(create_model(kg, result.settings, distributed_context=workers).entity_embedding)
    assert abs(rows - kg.num_entities / workers.world_size) < 1
    for out, cause in (("mixed", "same seed"), ("source", "already holds a run")):
        with pytest.raises(ks.InputError, match=cause):
            ks.train(kg, out=f"{directory}/{out}", seed=workers.rank)
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def launch_workers():
    """Start workers as torchrun would. A host is a network namespace and an interface."""
    started = []

    def start(words, hosts, address="127.0.0.1"):
        common = {"MASTER_ADDR": address, "MASTER_PORT": find_free_port(), "WORLD_SIZE": len(hosts)}
        for rank, (namespace, interface) in enumerate(hosts):
            own = common | {"RANK": rank, "GLOO_SOCKET_IFNAME": interface, "OMP_NUM_THREADS": 1}
            environment = os.environ | {name: str(value) for name, value in own.items()}
            started.append(ForkedPython(words, environment, namespace))
        return started[-len(hosts) :]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def two_hosts():
    """Two network namespaces where the system allows them, and otherwise loopback."""
    names = [f"ks{os.getpid()}{letter}" for letter in "ab"]

    def run_ip_command(line):
        return not subprocess.run(["ip", *line.split()], capture_output=True).returncode

    if not (shutil.which("ip") and run_ip_command(f"netns add {names[0]}")):
        yield [(None, "lo")] * 2, "127.0.0.1"
        return
    try:
        assert run_ip_command(f"netns add {names[1]}")
        assert run_ip_command(
            f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}"
        )
        for number, name in enumerate(names, 1):
            assert run_ip_command(f"-n {name} address add 192.0.2.{number}/24 dev wire")
            assert run_ip_command(f"-n {name} link set wire up") and run_ip_command(
                f"-n {name} link set lo up"
            )
        yield [(name, "wire") for name in names], "192.0.2.1"
    finally:
        for name in names:
            run_ip_command(f"netns delete {name}")


def interrupt(validation):
    raise KeyboardInterrupt


@pytest.mark.parametrize("count", [2, 3])
def test_distributed_results_match_single_process(
    launch_workers, synthetic_kg, synthetic_run, tmp_path, count
):
    synthetic_run.save(tmp_path / "source")
    cases = {name: STEPS | case | {"progress": False} for name, case in CASES.items()}
    with pytest.raises(KeyboardInterrupt):
        out = tmp_path / "begun alone"
        ks.train(synthetic_kg, out=out, on_validation=interrupt, **cases["begun alone"])
    for process in launch_workers(
        ["-c", SCRIPT, tmp_path, json.dumps(cases)], [(None, "lo")] * count
    ):
        errors = process.communicate(timeout=300)[1]
        assert not process.returncode, errors

    for name, settings in cases.items():
        one, distributed_run = (
            ks.train(synthetic_kg, device="cpu", **settings),
            ks.load_run(tmp_path / name, "cpu"),
        )
        close = {"atol": 2e-5, "rtol": 1e-4}
        torch.testing.assert_close(
            distributed_run.model.state_dict(), one.model.state_dict(), **close
        )
        for record in ("losses", "validations"):
            for actual_entry, expected_entry in zip(
                distributed_run.history[record], one.history[record], strict=True
            ):
                assert actual_entry | {"seconds": 0} == pytest.approx(
                    expected_entry | {"seconds": 0}, rel=2e-3
                )
        ranks = distributed_run.evaluate().ranks
        for rank in range(count):
            assert np.array_equal(np.load(tmp_path / f"{name}.{rank}.npy"), ranks)
        if one.sub_scores is not None:
            sub_model = ks.load_run(tmp_path / name / "sub_model", "cpu")
            alone = ks.train(synthetic_kg, device="cpu", **settings | {"sub_model": sub_model})
            assert torch.equal(distributed_run.sub_scores, alone.sub_scores)
            sizes = (run.history["effective_sample_size"] for run in (distributed_run, alone))
            assert next(sizes) == next(sizes)


def test_job_resumes_after_stopped_and_killed_worker(
    launch_workers, two_hosts, cli, synthetic_kg_directory, tmp_path
):
    out, checkpoint = tmp_path / "run", tmp_path / "run/checkpoint.safetensors"
    flags = "--dim 8 --batch-size 64 --steps 600 --checkpoint-every 20 --subsampling cbs --resume"
    words = ["train", synthetic_kg_directory, "--out", out, "--device", "cpu", *flags.split()]

    def interrupt_workers(number):
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        main_process, other = launch_workers(["-m", "dglke_sub", *words], *two_hosts)
        while not checkpoint.exists() or checkpoint.stat().st_mtime_ns == before:
            assert main_process.poll() is None, main_process.communicate()
            time.sleep(0.005)
        other.send_signal(number)
        errors = main_process.communicate(timeout=30)[1]
        assert main_process.returncode and "Traceback" not in errors
        return errors

    assert "is saved" in interrupt_workers(signal.SIGTERM)
    stopped_at = ks.load_run(out).history["steps"]
    assert "lost contact with another worker" in interrupt_workers(signal.SIGKILL)
    shutil.copytree(out, tmp_path / "copy")

    main_process, other = launch_workers(["-m", "dglke_sub", *words, "--json"], *two_hosts)
    distributed_result = json.loads(main_process.communicate(timeout=300)[0])
    assert other.communicate(timeout=30)[0] == ""
    alone = cli(*words, "--out", tmp_path / "copy")
    assert stopped_at < distributed_result["resumed_from_step"] == alone["resumed_from_step"] < 600
    assert distributed_result["valid"]["mrr"] == pytest.approx(alone["valid"]["mrr"], abs=0.08)
    metrics = cli("evaluate", out, "--split", "valid")
    assert metrics["mrr"] > metrics["embedding"]["mrr"] == distributed_result["valid"]["mrr"]
