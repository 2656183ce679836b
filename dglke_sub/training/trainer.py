"""The training loop and its validation."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchdata.nodes import Loader

from ..errors import DivergedError, SignalInterrupt
from ..evaluation.evaluator import RankEvaluator
from ..evaluation.metrics import compute_validation_metrics, get_validation_mrr
from ..graph.knowledge_graph import KnowledgeGraph
from ..models import Model
from ..models.score_probe import warn_if_sides_disagree
from ..runtime.progress import show_progress_bar
from ..runtime.signals import StopPoller, defer_stop_signals
from ..sampling.batch_stream import BatchStream
from ..sampling.edge_sampler import EdgeSampler
from ..scoring.embedding_scorer import EmbeddingScorer
from ..settings import Settings
from .checkpoints import CheckpointDirectory, Checkpointer
from .cuda_graph import CapturedStep
from .step import Step
from .step_inputs import StaticStep

log = logging.getLogger(__name__)

_DIVERGENCE_LOSS_RATIO = 1000
"""Distance models never overflow, so a loss this many times the first also counts as diverged."""


def create_step_runner(step: Step, stream: BatchStream) -> Callable[[int], Tensor]:
    """Return a function that runs the stream's next step, given its index, and returns the loss."""
    if stream.sampler.device.type == "cuda":
        if not step.model.distributed_context.is_distributed:
            return CapturedStep(StaticStep(step, stream))
        log.info("Training without CUDA graphs: the rows that workers exchange vary in number.")
    batches = iter(Loader(stream))
    return lambda step_index: step(next(batches), step_index)


class Trainer:
    """Trains `model` on the weighted graph `g`, resuming from a checkpoint in `run_directory`."""

    def __init__(
        self,
        model: Model,
        kg: KnowledgeGraph,
        g: Any,
        settings: Settings,
        run_directory: CheckpointDirectory | None,
        on_validation: Callable[[dict[str, float]], None] | None = None,
    ) -> None:
        self.model, self.settings, self.on_validation = model, settings, on_validation
        self.step, self.distributed_context = Step(model, settings), model.distributed_context
        if self.distributed_context.is_main_process:
            warn_if_sides_disagree(model)
        rows, self.evaluator = np.arange(len(kg.valid)), None
        if 0 < settings.validation_triples < len(rows):
            rows = np.random.default_rng(0).choice(rows, settings.validation_triples, False)
        if settings.validate_every and len(rows):
            times = kg.get_times("valid", rows)
            self.evaluator = RankEvaluator(
                kg, kg.valid[rows], settings.validation_candidates, times
            )
        self.sampler = EdgeSampler(
            g,
            settings.negatives,
            settings.negative_mode,
            settings.seed,
            nearby_negatives=settings.nearby_negatives,
            device=model.entity_embedding.device,
            loss=self.step.loss.family,
        )
        self.checkpointer = Checkpointer(self.step, run_directory)
        empty_history = {"steps": 0, "seconds": 0.0, "losses": [], "validations": []}
        self.history: dict[str, Any] = self.checkpointer.restore_checkpoint() or empty_history

    def train_model(self, label: str, show_progress: bool) -> None:
        settings, history, num_steps = self.settings, self.history, self.settings.steps
        context, device = self.distributed_context, self.sampler.device
        stream = BatchStream(self.sampler, settings.batch_size, history["steps"])
        log_every = int(np.clip(num_steps // 100, 1, 100))
        start_time, losses = time.monotonic() - history["seconds"], []
        intervals = settings.validate_every, settings.checkpoint_every, log_every
        gpus = [device] if device.type == "cuda" else []
        generators = [torch.cuda.default_generators[gpu.index] for gpu in gpus]
        self._validate_on_interval()
        with (
            closing(stream),
            torch.random.fork_rng(devices=gpus),
            defer_stop_signals(self.checkpointer.directory is not None) as signals,
            show_progress_bar(label, history["steps"], num_steps, show_progress) as report_progress,
        ):
            run_step = create_step_runner(self.step, stream)
            stop_poller = StopPoller(signals, context, history["steps"])
            for global_step in range(history["steps"] + 1, num_steps + 1):
                for generator in (torch.default_generator, *generators):  # For dropout.
                    generator.manual_seed(hash((settings.seed, global_step)) + context.rank)
                losses.append(run_step(global_step - 1))
                is_due = any(self._is_interval_step(global_step, n) for n in intervals)
                if not (stop_poller.poll(global_step) or is_due or global_step == 1):
                    continue
                loss = context.all_reduce(torch.stack(losses).mean()).item()
                history.update(steps=global_step, seconds=time.monotonic() - start_time)
                self._record_loss(loss)
                losses.clear()
                # The checkpoint precedes validation, so that a failure there loses no training.
                has_work_left = global_step < num_steps or self.evaluator is not None
                if has_work_left and self._is_interval_step(global_step, settings.checkpoint_every):
                    self._save_checkpoint()
                if not any(context.all_gather_object(signals)):
                    self._validate_on_interval()
                if received := max(context.all_gather_object(signals)):
                    self._save_checkpoint()
                    message = f"stopped; step {global_step} of {label} is saved"
                    raise SignalInterrupt(received[0], message)
                report_progress(global_step, self._format_status())
        self._check_parameters()
        self.step.release_buffers()
        if history.setdefault("best_step", num_steps) < num_steps:
            history["best_step"] = self.checkpointer.restore_best_model()

    def _save_checkpoint(self) -> None:
        self._check_parameters()
        self.checkpointer.save_checkpoint(self.history)

    def _format_status(self) -> str:
        mrrs = [f", valid {get_validation_mrr(e)[1]}" for e in self.history["validations"][-1:]]
        return f"loss {self.history['losses'][-1]['loss']:.4f}" + "".join(mrrs)

    def _record_loss(self, loss: float) -> None:
        records = self.history["losses"]
        records.append({"step": self.history["steps"], "loss": loss})
        if not -np.inf < loss < _DIVERGENCE_LOSS_RATIO * (abs(records[0]["loss"]) + 1):
            raise self._create_diverged_error(f"the loss is {loss:.3g}")

    def _check_parameters(self) -> None:
        finite = all(parameter.detach().sum().isfinite() for parameter in self.model.parameters())
        if not all(self.distributed_context.all_gather_object(finite)):
            raise self._create_diverged_error("a parameter is NaN or infinite")

    def _create_diverged_error(self, symptom: str) -> DivergedError:
        return DivergedError(
            f"training diverged by step {self.history['steps']}: {symptom}; "
            f"start a new run with a learning rate (`lr`) below {self.settings.lr:g}"
        )

    def _is_interval_step(self, step: int, interval: int) -> bool:
        return interval > 0 and step > 0 and (step % interval == 0 or step == self.settings.steps)

    def _validate_on_interval(self) -> None:
        global_step, validations = self.history["steps"], self.history["validations"]
        is_due = self._is_interval_step(global_step, self.settings.validate_every)
        if not (self.evaluator and is_due) or any(v["step"] == global_step for v in validations):
            return
        if self.sampler.device.type == "cpu":  # A CUDA graph holds the buffers' addresses.
            self.step.release_buffers()  # Frees memory for the scores.
        scorer = EmbeddingScorer(self.model, self.evaluator.schema, self.evaluator.candidate_mask)
        metrics = compute_validation_metrics(self.evaluator, scorer)
        if all(get_validation_mrr(metrics)[0] >= get_validation_mrr(v)[0] for v in validations):
            self.history["best_step"] = global_step
            if global_step < self.settings.steps:
                self.checkpointer.save_best_model(global_step)
        validations.append({"step": global_step, "seconds": self.history["seconds"], **metrics})
        if self.on_validation:
            self.on_validation(validations[-1])
