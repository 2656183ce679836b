"""The inputs of one run, and the stages that the main model and its sub-model share."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph
from ..models.score_probe import check_score_probe
from ..presets.resolution import resolve_sub_model_settings
from ..runs.loading import open_run
from ..runs.model_factory import create_model
from ..runs.run import Run
from ..runs.run_directory import RunDirectory
from ..runtime.devices import choose_device
from ..runtime.process_group import DistributedContext
from ..settings import Settings
from ..storage.tensor_files import write_tensors
from ..subsampling.weights import effective_sample_size
from ..text.encoded_texts import EncodedTexts
from ..training.memory import check_memory
from ..training.trainer import Trainer
from .weighting import build_weighted_graph

log = logging.getLogger(__name__)


@dataclass
class Job:
    kg: KnowledgeGraph
    settings: Settings
    context: DistributedContext
    directory: RunDirectory | None = None
    progress: bool = False
    is_sub_model: bool = False
    sub_scores: Tensor | None = None
    """The sub-model's score of each edge, once it is known."""
    initial_state_dict: Mapping[str, Tensor] | None = None
    """The initial parameters, if they come from `init_from`."""
    history: dict[str, Any] = field(default_factory=dict)
    """The entries of `Run.history` that are known before training."""
    earlier_fit: "Job | None" = None
    """With `refit`, the job that holds out triples. It runs first."""
    last_step: int | None = None
    """Where to stop, if not at the end of the learning rate's schedule."""
    texts: EncodedTexts | None = None
    """The entities' texts, for the second stage."""

    def check_memory(self) -> None:
        check_memory(self.kg, self.settings, self.context)
        if self.settings.needs_sub_model and self.sub_scores is None:
            check_memory(self.kg, resolve_sub_model_settings(self.kg, self.settings), self.context)

    def write_inputs(self, directory: RunDirectory | None) -> None:
        """Start the run in `directory`, whose lock the caller holds."""
        self.directory = directory
        if directory and self.earlier_fit:  # First, since this job's manifest makes it resumable.
            if self.context.is_main_process:
                directory.earlier_fit_path.mkdir()
            self.earlier_fit.write_inputs(RunDirectory(directory.earlier_fit_path))
        if directory and self.context.is_main_process:
            if self.initial_state_dict is not None:
                write_tensors(directory.initial_state_path, self.initial_state_dict)
            if self.texts:
                write_tensors(directory.texts_path, *self.texts.state_dict())
            directory.write_inputs(self.kg, self.settings, self.sub_scores, self.history)
        if directory and not self.is_sub_model:
            check_shared_directory(directory, self.context)

    def load_finished_run(self) -> Run | None:
        if not (self.directory and self.directory.model_path.exists()):
            return None
        if self.context.is_main_process:
            self.directory.remove_checkpoints()
        run = open_run(self.directory, self.kg, self.settings.device)
        return replace(run, resumed_from_step=run.history.get("steps", 0))

    def train_model(self, on_validation: Callable[[dict[str, float]], None] | None = None) -> Run:
        """Train from the checkpoint, if there is one. Each worker gets its shard of the model."""
        kg, settings, directory = self.kg, self.settings, self.directory
        g = build_weighted_graph(kg, settings, self.sub_scores)
        sizes = effective_sample_size(g)
        if settings.has_weights and not self.is_sub_model:
            message = "Effective sample size: %.3g for positives, %.3g for negatives."
            log.info(message, *sizes.values())
        model = create_model(kg, settings, self.initial_state_dict, self.context)
        model.to(choose_device(settings.device))
        trainer = Trainer(model, kg, g, settings, directory, on_validation)
        trainer.settings = replace(settings, steps=self.last_step or settings.steps)
        del g  # The sampler has its own copy of the weights.
        if directory and directory.checkpoint_path.exists():
            check_score_probe(directory.checkpoint_path, model)
        first_step = trainer.history["steps"]
        trainer.history.update(self.history, effective_sample_size=sizes)
        trainer.train_model("sub-model " * self.is_sub_model + settings.model, self.progress)
        return Run(model, kg, settings, trainer.history, first_step, self.sub_scores)

    def save_run(self, run: Run) -> Run:
        """Finish the run's directory. With several workers, return the whole model from it."""
        if not self.directory:
            return run
        run.write_model_and_history(self.directory)
        if self.context.is_main_process:
            self.directory.remove_checkpoints()
        if not self.context.is_distributed:
            return run
        gathered_run = open_run(self.directory, self.kg, self.settings.device)
        return replace(gathered_run, resumed_from_step=run.resumed_from_step)


def check_shared_directory(directory: RunDirectory, context: DistributedContext) -> None:
    if context.is_distributed:
        context.barrier()
        # Listing a directory invalidates a network file system's cache of absent names.
        is_visible = directory.path.is_dir() and directory.manifest_path in directory.path.iterdir()
        state = is_visible and (directory.manifest_path.read_bytes(), directory.has_progress())
        if len(set(context.all_gather_object(state))) > 1:
            raise InputError(f"{directory.path} must be on a file system that all workers share")
