"""Steps with static inputs, and their capture as CUDA graphs."""

from itertools import product

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import dglke_sub as ks
from dglke_sub import kernels
from dglke_sub.kernels import TORCH_BACKEND
from dglke_sub.runs.model_factory import create_model
from dglke_sub.sampling.batch_stream import BatchStream
from dglke_sub.training.cuda_graph import record_host_state_changes
from dglke_sub.training.step import Step
from dglke_sub.training.step_inputs import StaticStep

from support.assertions import assert_close_scaled
from support.data import MODEL_NAMES
from support.gpu import create_torch_sampler, requires_gpu

STEP_SETTINGS = [
    {"negative_mode": "independent", "optimizer": "dense", "regularize": "tables", "negatives": 65},
    {"negative_mode": "shared", "optimizer": "rows", "negatives": 9, "schedule": "drop"},
    {"negative_mode": "shared", "optimizer": "lean", "nearby_negatives": 1, "negatives": 2},
]


def create_stream(kg, settings, device):
    options = {"nearby_negatives": settings.nearby_negatives, "loss": settings.loss}
    sampler = create_torch_sampler(
        device, kg.graph, settings.negatives, settings.negative_mode, **options
    )
    return BatchStream(sampler, 2)


def create_static_step(kg, settings, device):
    step = Step(create_model(kg, settings).to(device), settings)
    return StaticStep(step, create_stream(kg, settings, device))


def run_static_step(static_step, step_index):
    static_step.load_inputs(step_index)
    static_step.sample_next_batch(step_index % 2)
    return static_step.train_on_side(step_index % 2)


SOFTMAX_SETTINGS = {"loss": "softmax", "reciprocal": True, "optimizer": "lean", "negatives": 2}
SOFTMAX_STEP_CASES = [
    (
        "ComplEx",
        SOFTMAX_SETTINGS | {"regularize": "n3", "relation_prediction": 1.0, "nearby_negatives": 1},
    ),
    ("DistMult", SOFTMAX_SETTINGS | {"regularize": "dura", "negative_mode": "all"}),
]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        *product(MODEL_NAMES, STEP_SETTINGS),
        *SOFTMAX_STEP_CASES,
        ("RESCAL", SOFTMAX_SETTINGS | {"regularize": "dura"}),
    ],
)
def test_steps_and_ranks_match_torch_backend(triton_backend, device, monkeypatch, model, options):
    kg = ks.KnowledgeGraph.from_triples(
        [(i, "pq"[i % 2], (3 * i + 1) % 15) for i in range(15)], test=[(0, "q", 5)]
    )
    settings = ks.Settings(model=model, dim=5, lr=0.01, regularization=0.01, steps=4, **options)

    def collect_results(step, losses):
        ranks = torch.tensor(ks.Run(step.model, kg, settings).evaluate().ranks)
        return [torch.stack(losses), ranks, *step.model.state_dict().values()]

    monkeypatch.setattr(kernels, "_load_backend", lambda _: TORCH_BACKEND)
    step = Step(create_model(kg, settings), settings)
    stream = create_stream(kg, settings, torch.device("cpu"))
    expected = collect_results(step, [step(next(stream), index) for index in range(4)])
    monkeypatch.setattr(kernels, "_load_backend", lambda _: triton_backend)
    static_step = create_static_step(kg, settings, device)
    actual = collect_results(static_step.step, [run_static_step(static_step, i) for i in range(4)])
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert_close_scaled(actual_tensor.cpu(), expected_tensor, 1e-3)


class OperationRecorder(TorchDispatchMode):
    """Records operations with their Python arguments, which a CUDA graph would freeze."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def record(self, *operation, **keywords):
        described = tree_map_only(
            torch.Tensor, lambda t: (t.shape, t.device), (operation, keywords)
        )
        self.operations.append(described)

    def __torch_dispatch__(self, function, _types, arguments=(), keywords=None):
        self.record(function, arguments, keywords)
        return function(*arguments, **keywords or {})


CAPTURED_STEP_CASES = [
    *product(MODEL_NAMES, [*STEP_SETTINGS, {"gradient_samples": 9}]),
    *SOFTMAX_STEP_CASES,
    ("RESCAL", SOFTMAX_SETTINGS | {"regularize": "dura", "gradient_samples": 1}),
]


@pytest.mark.triton
@pytest.mark.parametrize(("model", "options"), CAPTURED_STEP_CASES)
def test_steps_launch_identical_operations_and_never_read_the_device(
    triton_backend, synthetic_kg, monkeypatch, model, options
):
    """Meta tensors have no values, so anything that would wait for one fails."""
    monkeypatch.setattr(kernels, "_load_backend", lambda _: triton_backend)
    settings = ks.Settings(model=model, dim=5, steps=8, regularization=0.1, **options)
    static_step, recordings = create_static_step(synthetic_kg, settings, torch.device("meta")), []
    for step_index in (0, 2, 6):
        static_step.load_inputs(step_index)
        with OperationRecorder() as recorder:
            monkeypatch.setattr("dglke_sub.kernels.cuda.tiles.launch_kernel", recorder.record)
            static_step.sample_next_batch(0)
            assert static_step.train_on_side(0).is_meta
        recordings.append(recorder.operations)
    assert recordings[1] == recordings[2]


class CountingTransE(ks.TransE):
    num_calls = 0

    def query(self, anchor, relation, side):
        self.num_calls += self.training
        return anchor + relation * min(1.0, self.num_calls / 10)


class SynchronizingTransE(ks.TransE):
    def query(self, anchor, relation, side):
        return anchor + relation / max(1.0, relation.abs().max().item())


class DropoutTransE(ks.TransE):
    def query(self, anchor, relation, side):
        return torch.nn.functional.dropout(anchor + relation, 0.3, self.training)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (ks.TransE, []),
        (CountingTransE, ["the step changes CountingTransE.num_calls"]),
        (DropoutTransE, ["the step changes torch's CPU random generator"]),
    ],
)
def test_host_state_changes_are_obstacles_to_capture(synthetic_kg, model, expected):
    settings = ks.Settings(model=model.__name__, dim=4, negatives=2)
    static_step, obstacles = create_static_step(synthetic_kg, settings, torch.device("cpu")), []
    with record_host_state_changes(static_step.step.model, obstacles):
        run_static_step(static_step, 0)
    assert obstacles == expected


PAPER_STEP_SETTINGS = {"preset": "paper", "negatives": 70, "nearby_negatives": 0}


@pytest.mark.cuda
@requires_gpu
@pytest.mark.parametrize(
    ("model", "options"),
    [
        *product(MODEL_NAMES, [{}, PAPER_STEP_SETTINGS]),
        ("ComplEx", {"loss": "softmax", "relation_prediction": 1.0}),
        ("DistMult", {"loss": "softmax", "negatives": 64}),
        ("RESCAL", {}),
        (DropoutTransE, {}),
    ],
)
def test_captured_eager_and_resumed_runs_are_bitwise_equal(
    synthetic_kg, tmp_path, monkeypatch, caplog, model, options
):
    settings = {"dim": 20, "steps": 41, "subsampling": "cbs", "validate_every": 15} | options
    settings |= {"device": "cuda", "progress": False, "checkpoint_every": 15}
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    captured = ks.train(synthetic_kg, model, **settings)
    assert len(replays) == 37, caplog.text

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ks.train(synthetic_kg, model, out=tmp_path / "run", on_validation=interrupt, **settings)
    resumed = ks.train(synthetic_kg, model, out=tmp_path / "run", resume=True, **settings)
    assert resumed.resumed_from_step == 15
    monkeypatch.setattr("dglke_sub.training.cuda_graph._NUM_WARM_UP_STEPS", 100)
    for run in (resumed, ks.train(synthetic_kg, model, **settings)):
        assert run.history["losses"] == captured.history["losses"]
        torch.testing.assert_close(
            run.model.state_dict(), captured.model.state_dict(), rtol=0, atol=0
        )


@pytest.mark.cuda
@requires_gpu
@pytest.mark.parametrize(
    ("model", "cause"),
    [(SynchronizingTransE, "test_cuda_graph.py, line"), (CountingTransE, "num_calls")],
)
def test_a_model_that_cannot_be_captured_trains_eagerly(synthetic_kg, caplog, model, cause):
    run = ks.train(synthetic_kg, model, subsampling="cbs", steps=300, device="cuda", progress=False)
    assert run.evaluate().mrr > 0.3
    assert caplog.text.count("without CUDA graphs") == 1
    assert cause in caplog.text
