"""Measurements of dglke_sub on large generated graphs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphs import generate_graph
from harness import read_process_gigabytes

import dglke_sub as ks
from dglke_sub.presets.resolution import get_resolved_settings
from dglke_sub.runs.model_factory import create_model
from dglke_sub.runtime.process_group import DistributedContext
from dglke_sub.sampling.batch_stream import BatchStream
from dglke_sub.training.step import Step

_NUM_WARM_UP_STEPS = 10


def measure_stages(num_triples: int) -> dict[str, Any]:
    """Each stage's seconds and the process's peak memory during it."""
    results = {}

    @contextmanager
    def measure_stage(name: str) -> Iterator[None]:
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
        start_time = time.perf_counter()
        yield
        results[name] = time.perf_counter() - start_time, read_process_gigabytes("VmHWM")

    settings = {"dim": 64, "batch_size": 4096, "negatives": 128, "device": "cpu", "progress": False}
    ks.train(generate_graph(10_000), "TransE", steps=5, **settings)  # Loads the kernels.
    kg = generate_graph(num_triples)
    steps_per_epoch = 2 * len(kg.train) // settings["batch_size"]  # Each triple on both sides.
    with measure_stage("DGL graph"):
        g = kg.graph.local_var()
    with measure_stage("counts"):
        ks.add_counts(g.local_var())
    with measure_stage("sub-model"):
        overrides = {"subsampling": "none", "steps": steps_per_epoch // 50, "validate_every": 0}
        sub_model = ks.train(kg, "ComplEx", **overrides, **settings)
    with measure_stage("scoring pass"):
        ks.add_model_frequencies(g, sub_model)
    del sub_model
    with measure_stage("MIX weights"):
        ks.add_weights(g, "mix")
    scores = {etype: g.edges[etype].data["log_freq"] for etype in g.canonical_etypes}
    del g
    with measure_stage("epoch"):
        run = ks.train(
            kg,
            "TransE",
            sub_model=scores,
            steps=steps_per_epoch,
            validate_every=steps_per_epoch,
            **settings,
        )
    return {"stages": results, "step": run.history["seconds"] / steps_per_epoch}


def measure_steps(num_triples: int, batch_size: int) -> dict[str, Any]:
    """The default step at the current world size, with rank 0's memory and traffic."""
    kg, sent_bytes, all_to_all = generate_graph(num_triples), [], DistributedContext.all_to_all

    def record_sent_bytes(self: DistributedContext, send_buffer: Any, *rest: Any) -> None:
        sent_bytes.append(send_buffer.nbytes)
        all_to_all(self, send_buffer, *rest)

    DistributedContext.all_to_all = record_sent_bytes
    s = get_resolved_settings(kg, {"model": "RotatE", "batch_size": batch_size})
    num_steps = 200_000 // batch_size
    sampler = ks.EdgeSampler(kg.graph, s.negatives, nearby_negatives=s.nearby_negatives)
    stream = BatchStream(sampler, s.batch_size)
    next(stream), next(stream)
    with ks.distributed() as context:
        initial_gb = read_process_gigabytes("RssAnon")
        step = Step(model := create_model(kg, s, distributed_context=context), s)
        for i in range(-_NUM_WARM_UP_STEPS, num_steps):
            if not i:
                start_time = time.perf_counter()
                sent_bytes.clear()
            step(next(stream), i + _NUM_WARM_UP_STEPS)
        result = {
            "seconds": (time.perf_counter() - start_time) / num_steps,
            "sent": sum(sent_bytes) / num_steps,
        }
        result |= {"held_gb": read_process_gigabytes("RssAnon") - initial_gb, "dim": s.dim}
        return context.all_gather_object(result | {"shared": model.relation_embedding.nbytes})[0]
