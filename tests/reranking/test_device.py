"""The second stage on a GPU: a simulated one, which must equal the CPU exactly, and a real one."""

import threading
from copy import deepcopy
from dataclasses import replace

import pytest
import torch

import dglke_sub as ks
from dglke_sub import kernels
from dglke_sub.evaluation.reliability import compute_reliability
from dglke_sub.reranking.background import map_in_background

from support.data import SMALL_TRAIN_SETTINGS
from support.gpu import requires_gpu
from support.simulated_gpu import SimulatedGpu


@pytest.fixture(scope="module")
def runs():
    kg, settings = ks.synthetic_graph(people=200), SMALL_TRAIN_SETTINGS | {"subsampling": "none"}
    return [ks.train(kg, model, **settings | {"device": "cpu"}) for model in ("ComplEx", "TransE")]


def rerank_on_device(runs, device):
    moved_runs = [replace(run, model=deepcopy(run.model).to(device)) for run in runs]
    return ks.rerank(moved_runs, progress=False)


def collect_answers(run):
    """Use each consumer of the second stage's blocks."""
    head, relation, tail = run.kg.get_named_triples("train")[0]
    extended_run = run.with_extra_edges([("newcomer", relation, tail)])
    predictions = [
        *run.predict(head, relation, include_known=True),
        *run.predict(head, relation, tail),
        *extended_run.predict(None, relation, tail, include_known=True),
        *extended_run.predict("newcomer", relation),
    ]
    reliability = compute_reliability(run.second_stage.get_reranker("test"), run.kg, "test")
    return predictions, run.evaluate("valid").ranks.tolist(), reliability.probability_sums.tolist()


def test_simulated_gpu_rejects_mixed_devices():
    with SimulatedGpu():
        on_host, on_gpu = torch.ones(2), torch.ones(2).to("cuda")
        assert (on_gpu[torch.arange(1)] * on_host[0]).is_cuda
        assert on_gpu.cpu().is_cpu
        for operation in (
            lambda: on_gpu + on_host,
            lambda: on_host[on_gpu.long()],
            lambda: on_gpu.__setitem__([0, 1], on_host),
            lambda: on_gpu[:1].numpy(),
        ):
            with pytest.raises((RuntimeError, TypeError), match="cuda"):
                operation()


def test_overlapped_stage_on_simulated_gpu_equals_serial_stage_on_cpu(runs, monkeypatch):
    monkeypatch.setattr(kernels, "_load_backend", lambda _: kernels.TORCH_BACKEND)
    monkeypatch.setattr("dglke_sub.scoring.embedding_scorer._GPU_BLOCK_LIMITS", (1 << 23, 256))
    monkeypatch.setattr("dglke_sub.reranking.shortlist._MAX_QUERIES_PER_BLOCK", 48)
    monkeypatch.setattr("dglke_sub.reranking.graph_ranker._MAX_HIDDEN_EDGES", 200)
    monkeypatch.setattr("dglke_sub.reranking.ranker._MAX_EPOCHS", 2)
    monkeypatch.setattr("dglke_sub.reranking.fitting._is_better_order", lambda *_: True)
    expected = rerank_on_device(runs, "cpu")
    expected_answers = collect_answers(expected)
    with SimulatedGpu() as gpu:
        actual = rerank_on_device(runs, "cuda")
        reranker = actual.second_stage.reranker
        networks = reranker.builder.graph_ranker, *reranker.models["transductive"].folds
        assert {network.device.type for network in networks} == {"cuda"}
        assert all(tensor.is_cpu for tensor in actual.second_stage.tensors.values())
        assert collect_answers(actual) == expected_answers
    tensors = actual.second_stage.tensors, expected.second_stage.tensors
    torch.testing.assert_close(*tensors, rtol=0, atol=0)
    widths = {shape[-1] for shape in gpu.host_copy_shapes if len(shape) > 1}
    assert max(widths) < actual.kg.num_entities, "a whole block was copied to the host"


def test_background_function_runs_while_the_next_item_is_produced():
    is_produced = [threading.Event() for _ in range(4)]

    def produce_items():
        for index, event in enumerate(is_produced):
            event.set()
            if index < 3:
                yield index

    def wait_for_next_item(index):
        return is_produced[index + 1].wait(timeout=10)

    results = map_in_background(wait_for_next_item, produce_items(), is_overlapped=True)
    assert list(results) == [(0, True), (1, True), (2, True)]


def test_background_error_reaches_the_caller_and_ends_the_thread():
    thread_count = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        list(map_in_background(lambda x: 1 / x, [1, 0, 2], is_overlapped=True))
    assert threading.active_count() == thread_count


@pytest.mark.cuda
@requires_gpu
def test_stage_on_gpu_repeats_and_matches_cpu(runs, tmp_path):
    first, second = (rerank_on_device(runs, "cuda") for _ in range(2))
    assert first.second_stage.reranker.builder.device.type == "cuda"
    tensors = first.second_stage.tensors, second.second_stage.tensors
    torch.testing.assert_close(*tensors, rtol=0, atol=0)
    assert collect_answers(first) == collect_answers(second)
    first.save(tmp_path / "run")
    mrr = first.evaluate().mrr
    assert ks.load_run(tmp_path / "run", "cpu").evaluate().mrr == pytest.approx(mrr, abs=0.01)
    assert rerank_on_device(runs, "cpu").evaluate().mrr == pytest.approx(mrr, abs=0.05)
