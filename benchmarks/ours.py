"""Measurements of dglke_sub."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from harness import measure_median_seconds, measure_on_device, read_process_gigabytes
from numba import njit, prange

import dglke_sub as ks
from dglke_sub.evaluation.evaluator import RankEvaluator
from dglke_sub.kernels import get_backend
from dglke_sub.kernels.cpu.intrinsics import Array, Variable, compile_intrinsic, emit_range
from dglke_sub.kernels.cpu.simd import LANES, Value
from dglke_sub.presets.paper import get_published_settings
from dglke_sub.presets.resolution import get_resolved_settings
from dglke_sub.runs.model_factory import create_model
from dglke_sub.sampling.batch_stream import BatchStream
from dglke_sub.training.step import Step
from dglke_sub.training.trainer import create_step_runner


def get_paper_settings(data: str, model: str) -> dict[str, Any]:
    return {"settings": get_published_settings(data, model) | {"model": model, "preset": "paper"}}


def create_stepper(
    data: str, settings: dict[str, Any], device: str
) -> tuple[Callable[..., Any], int]:
    """Return a function that runs the next training step, and the entity table's size."""
    kg = ks.load(data)
    s = get_resolved_settings(kg, settings)
    ks.add_weights(kg.graph, "cbs")
    model = create_model(kg, s).to(device)
    sampler = ks.EdgeSampler(
        kg.graph,
        s.negatives,
        s.negative_mode,
        nearby_negatives=s.nearby_negatives,
        device=device,
        loss=s.loss,
    )
    run_step = create_step_runner(Step(model, s), BatchStream(sampler, s.batch_size))
    step_indices = itertools.count()
    return lambda *_: run_step(next(step_indices)), model.entity_embedding.numel()


def measure_step(data: str, settings: dict[str, Any], device: str = "cpu") -> dict[str, Any]:
    """One whole training step: sampling, scores, loss, gradients and the update."""
    run_step, table_floats = create_stepper(data, settings, device)
    return measure_on_device(device, run_step, repeat=20, num_warm_up_calls=4) | {
        "table_floats": table_floats
    }


def measure_scaling(data: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The step on one thread and on all, alternately, so that drift affects both equally."""
    run_step, _ = create_stepper(data, settings, "cpu")
    thread_counts, times = {"one": 1, "all": torch.get_num_threads()}, {"one": [], "all": []}
    for name in [*thread_counts] * 5:
        torch.set_num_threads(thread_counts[name])
        times[name].append(measure_median_seconds(run_step, min_seconds=0.3))
    medians = {name: float(np.median(seconds)) for name, seconds in times.items()}
    return medians | {"sizes": get_step_sizes(data, settings)}


def get_step_sizes(data: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The resolved settings that determine a step's work."""
    kg = ks.load(data)
    s = get_resolved_settings(kg, settings)
    names = "model", "dim", "batch_size", "negatives", "nearby_negatives", "gradient_samples"
    sizes = {name: getattr(s, name) for name in names}
    return sizes | {"predicted_relations": 2 * kg.num_relations if s.relation_prediction else 0}


def measure_predictions(data: str, query_counts: list[int]) -> dict[str, Any]:
    """A bare product with top-k, `predict`, and `predict_many`, on a plain ComplEx embedding."""
    kg = ks.load(data)
    run = ks.Run(create_model(kg, ks.Settings(model="ComplEx", dim=256)), kg)
    queries = [(head, relation, None) for head, relation, _ in kg.get_named_triples("test")]
    table = run.model.entity_embedding.detach()
    calls = {
        "a bare product and top-k": lambda _: (table[:1] @ table.T).topk(10),
        "predict": lambda i: run.predict(*queries[i % len(queries)]),
    }
    calls |= {f"{n} queries": lambda _, n=n: run.predict_many(queries[:n]) for n in query_counts}
    seconds = {name: measure_median_seconds(call, min_seconds=0.4) for name, call in calls.items()}
    return {"seconds": seconds}


def measure_ranking(data: str, model: str, dim: int, device: str = "cpu") -> dict[str, Any]:
    """One filtered rank."""
    kg = ks.load(data)
    embedding_model = create_model(kg, ks.Settings(model=model, dim=dim)).to(device)
    scorer = ks.Run(embedding_model, kg).scorer
    evaluator = RankEvaluator(kg, triples := kg.test[: 512 if device == "cpu" else None])
    result = measure_on_device(
        device, lambda _: evaluator.compute_ranks(scorer), num_warm_up_calls=1, min_seconds=1
    )
    return {
        "seconds": result["seconds"] / (2 * len(triples)),
        "table_floats": embedding_model.entity_embedding.numel(),
    }


def measure_job(data: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Loading and training through the API, after the imports."""
    load, train, start_time = ks.load, ks.train, time.perf_counter()
    train(load(data), progress=False, device="cpu", **settings)
    return {"seconds": time.perf_counter() - start_time}


def measure_loading(data: str) -> dict[str, Any]:
    """From a file of names to weighted edges, after the imports."""
    load, add_weights, start_time = ks.load, ks.add_weights, time.perf_counter()
    kg = load(data)
    result = {"load_seconds": time.perf_counter() - start_time}
    result["load_peak_gb"] = read_process_gigabytes("VmHWM")
    add_weights(kg.graph, "cbs")
    return result | {"seconds": time.perf_counter() - start_time}


_NUM_CHAINS = 12


@compile_intrinsic
def _multiply_add(out: Array, task: Value, rounds: Value) -> None:
    factor, chains = out.load(task, 0), [Variable(float(i)) for i in range(_NUM_CHAINS)]
    for _ in emit_range(0, rounds):
        for chain in chains:
            chain.set(chain.get() * factor + factor)
    out.store(sum(chain.get() for chain in chains), task, 0)


@njit(parallel=True)
def _run_arithmetic(out: Any, rounds: int) -> None:
    for task in prange(len(out)):
        _multiply_add(out, task, rounds)


def measure_peak_throughput() -> dict[str, Any]:
    """Bytes per second of an in-place addition, and float32 operations per second in registers."""
    tables = [
        get_backend(torch.zeros(1)).allocate_zeros(1 << 16, 1024, torch.zeros(1)).fill_(1)
        for _ in range(2)
    ]
    bandwidth = (
        3
        * tables[0].nbytes
        / measure_median_seconds(lambda _: tables[0].add_(tables[1]), min_seconds=1)
    )
    threads, rounds = torch.get_num_threads(), 10_000_000
    seconds = measure_median_seconds(
        lambda _: _run_arithmetic(np.full((threads, LANES), 0.5, np.float32), rounds), min_seconds=1
    )
    return {"bytes": bandwidth, "operations": 2 * _NUM_CHAINS * LANES * rounds * threads / seconds}
