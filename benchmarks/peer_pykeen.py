"""PyKEEN on the same work. It has no HAKE, and its RotatE takes one L2 norm."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from harness import measure_median_seconds
from pykeen import models
from pykeen.evaluation import RankBasedEvaluator
from pykeen.losses import CrossEntropyLoss, NSSALoss
from pykeen.training import LCWATrainingLoop, SLCWATrainingLoop
from pykeen.training.callbacks import TrainingCallback
from pykeen.triples import CoreTriplesFactory

import dglke_sub as ks
from dglke_sub.scoring.protocol import ScoreBlock

_QUERIES_PER_BLOCK = 4
"""PyKEEN's RotatE allocates queries x entities x dim complex numbers for a block."""


def _create_model(kg: ks.KnowledgeGraph, s: ks.Settings) -> tuple[Any, Any]:
    factory = CoreTriplesFactory(torch.tensor(kg.train), kg.num_entities, kg.num_relations)
    options = {"regularizer": None} if s.model in ("ComplEx", "DistMult") else {}
    if s.model == "TransE":
        options |= {"scoring_fct_norm": 1, "entity_constrainer": None}
    loss = NSSALoss(margin=s.gamma, adversarial_temperature=s.temperature)
    loss = CrossEntropyLoss() if s.loss == "softmax" else loss
    model_class = getattr(models, s.model)
    return model_class(
        triples_factory=factory, embedding_dim=s.dim, loss=loss, random_seed=0, **options
    ), factory


def _train(
    model: Any,
    factory: Any,
    s: ks.Settings,
    should_continue: Callable[[Any], bool],
    sub_batch: int | None = None,
) -> None:
    """Train until `should_continue(optimizer)`, called before each update, returns False."""
    optimizer = torch.optim.Adam(model.parameters(), s.lr, fused=True)

    class StopCallback(TrainingCallback):
        def pre_step(self, **_: Any) -> None:
            if not should_continue(optimizer):
                raise TimeoutError

    sampled = functools.partial(
        SLCWATrainingLoop, negative_sampler_kwargs={"num_negs_per_pos": s.negatives}
    )
    loop = (LCWATrainingLoop if s.loss == "softmax" else sampled)(
        model=model,
        triples_factory=factory,
        optimizer=optimizer,
        automatic_memory_optimization=False,
    )
    with contextlib.suppress(TimeoutError):
        loop.train(
            factory,
            10**6,
            s.batch_size,
            sub_batch_size=sub_batch,
            callbacks=StopCallback(),
            use_tqdm=False,
            pin_memory=False,
        )


def measure_step(
    data: str, settings: dict[str, Any], sub_batch: int | None = None
) -> dict[str, Any]:
    """Sub-batches keep its batch x negatives x dim tensors within memory."""
    s, times = ks.Settings(**settings), []

    def should_continue(_: Any) -> bool:
        times.append(time.perf_counter())
        return len(times) < 2 or times[-1] - times[0] < 2

    _train(*_create_model(ks.load(data), s), s, should_continue, sub_batch)
    return {"seconds": float(np.diff(times).min())}


def measure_ranking(data: str, model: str, dim: int) -> dict[str, Any]:
    """One filtered rank, at the best of several batch sizes."""
    kg = ks.load(data)
    scorer, _ = _create_model(kg, ks.Settings(model=model, dim=dim))
    known, times = [torch.tensor(kg.train), torch.tensor(kg.valid)], []
    for batch in (1, 8, 64):
        if batch * kg.num_entities * dim * 8 > 2e9 and model != "ComplEx":
            continue
        triples = torch.tensor(kg.test[: max(8, batch)])

        def rank_triples(_: int, triples: Any = triples, batch: int = batch) -> None:
            RankBasedEvaluator().evaluate(
                scorer, triples, batch, additional_filter_triples=known, use_tqdm=False
            )

        with contextlib.suppress(MemoryError, RuntimeError):
            times.append(
                measure_median_seconds(rank_triples, num_warm_up_calls=0, min_seconds=0)
                / (2 * len(triples))
            )
    return {"seconds": min(times)}


class _PyKEENScorer:
    """A PyKEEN model as a Scorer, so that both libraries are ranked by the same code."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @torch.no_grad()
    def score_candidates(self, queries: Any, side: int) -> Iterator[ScoreBlock]:
        candidates = np.arange(self.model.num_entities)
        for start in range(0, len(queries), _QUERIES_PER_BLOCK):
            batch = torch.from_numpy(queries[start : start + _QUERIES_PER_BLOCK])
            scores = self.model.predict(batch, target="tail" if side == ks.TAIL else "head")
            yield ScoreBlock(start + np.arange(len(batch)), candidates, scores)

    @torch.no_grad()
    def score_triples(self, triples: Any, side: int) -> torch.Tensor:
        return self.model.predict_hrt(torch.from_numpy(triples))[:, 0]


def measure_accuracy(data: str, settings: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Train RotatE for that long, with the rate falling to zero over the second half."""
    kg, s = ks.load(data, types="none"), ks.Settings(**settings)
    kg = kg if kg.has_splits else kg.split()
    model, factory = _create_model(kg, s)
    started = functools.cache(time.perf_counter)  # Its start-up is not counted.

    def should_continue(optimizer: Any) -> bool:
        left = 1 - (time.perf_counter() - started()) / seconds
        optimizer.param_groups[0]["lr"] = s.lr * min(1, 2 * left)
        return left > 0

    _train(model, factory, s, should_continue)
    run = ks.Run(_PyKEENScorer(model), kg)
    return {split: run.evaluate(split).mrr for split in ("valid", "test")}
