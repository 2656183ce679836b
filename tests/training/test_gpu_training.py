"""Sampling and training on a GPU, and the errors of a missing or full one."""

import dgl
import pytest
import torch

import dglke_sub as ks
from dglke_sub import kernels
from dglke_sub.kernels import TORCH_BACKEND
from dglke_sub.runs.model_factory import create_model
from dglke_sub.sampling.batch_stream import BatchStream
from dglke_sub.training.step import Step

from support.data import MODEL_NAMES, SMALL_TRAIN_FLAGS, SMALL_TRAIN_SETTINGS
from support.gpu import HAS_GPU, create_torch_sampler, requires_gpu


@pytest.mark.parametrize("mode", ["shared", "independent"])
@pytest.mark.parametrize("batch_size", [2, 200])
def test_torch_sampler_matches_numba_sampler(synthetic_kg, typed_kg, device, mode, batch_size):
    untyped = ks.KnowledgeGraph.from_triples(synthetic_kg.get_named_triples())
    for kg in (synthetic_kg, untyped, typed_kg):
        samplers = (
            ks.EdgeSampler(kg.graph, 19, mode, nearby_negatives=2),
            create_torch_sampler(device, kg.graph, 19, mode, nearby_negatives=2),
        )
        streams = [BatchStream(sampler, batch_size) for sampler in samplers]
        for _ in range(4):
            host, other = (next(stream).to("cpu") for stream in streams)
            assert torch.equal(host.get_triples(host.negatives), other.get_triples(other.negatives))
            assert torch.equal(host.mask, other.mask)
            assert torch.equal(host.pools.ids.unique(), other.pools.ids.unique())


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_message_function_accepts_device_features_with_cpu_graph(typed_kg, model):
    scorer = create_model(typed_kg, ks.Settings(model=model, dim=3)).to("meta")
    etype = ("Drug", "treats", "Disease")
    features = {"h": scorer.entity_embedding[:4]}
    scores = scorer.edge_score(etype)(
        dgl.udf.EdgeBatch(typed_kg.graph, torch.arange(4), etype, features, {}, features)
    )["score"]
    assert (scores.shape, scores.is_meta) == ((4,), True)


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_train_rejects_unavailable_gpu(cli, synthetic_kg_directory, tmp_path):
    command = "train", synthetic_kg_directory, "--out", tmp_path / "run", "--device", "cuda"
    assert "--device cpu" in cli(*command, expect_error=True)
    assert not (tmp_path / "run").exists()


def test_cuda_oom_keeps_checkpoint(cli, synthetic_kg_directory, tmp_path, monkeypatch):
    def apply_schedule(self, step_index, original=Step.apply_schedule):
        if step_index == 13:
            raise torch.cuda.OutOfMemoryError("a long report")
        return original(self, step_index)

    flags = "--out", tmp_path / "run", "--checkpoint-every", 5, *SMALL_TRAIN_FLAGS
    command = "train", synthetic_kg_directory, *flags
    with monkeypatch.context() as patch:
        patch.setattr(Step, "apply_schedule", apply_schedule)
        assert "--device cpu" in cli(*command, expect_error=True)
    assert cli(*command, "--resume", "--device", "cpu")["resumed_from_step"] == 10


@pytest.mark.cuda
@requires_gpu
@pytest.mark.parametrize("with_triton", [True, False])
@pytest.mark.parametrize("model", [*MODEL_NAMES, "RESCAL"])
def test_gpu_run_loads_on_cpu(synthetic_kg, tmp_path, monkeypatch, model, with_triton):
    if not with_triton:
        monkeypatch.setattr(kernels, "_load_backend", lambda _: TORCH_BACKEND)
    run = ks.train(synthetic_kg, model, out=tmp_path / "run", device="cuda", progress=False)
    assert run.model.entity_embedding.is_cuda
    assert (mrr := run.evaluate().mrr) > 0.4
    host = ks.load_run(tmp_path / "run", "cpu")
    query = synthetic_kg.get_named_triples("test")[0][:2]
    assert host.evaluate().mrr == pytest.approx(mrr, abs=0.01)
    assert host.predict(*query)[0].score == pytest.approx(run.predict(*query)[0].score, abs=1e-3)


@pytest.mark.cuda
@requires_gpu
def test_dgl_graph_on_gpu_is_accepted(synthetic_kg):
    try:
        g = synthetic_kg.graph.to("cuda")
    except dgl.DGLError:
        pytest.skip("this build of DGL has no CUDA")
    run = ks.train(ks.KnowledgeGraph.from_dgl(g), holdout=0, **SMALL_TRAIN_SETTINGS)
    ks.add_model_frequencies(g, run)
    ks.add_weights(g, "mix")
    assert ks.EdgeSampler(g).sample(g, torch.arange(9, device="cuda")).pos_weight.is_cuda
