"""Checkpoints, the best model so far, and writing a model's tensors from one or more workers."""

from pathlib import Path
from typing import Any, Protocol

from safetensors.torch import load_file, save
from torch import Tensor

from ..models import Model
from ..models.registry import is_built_in
from ..models.score_probe import create_score_probe
from ..storage.atomic_files import translate_read_errors, write_atomically
from ..storage.checksums import compute_tensor_checksum
from ..storage.sharded_tensors import (
    _is_sharded,
    extend_safetensors_header,
    gather_shards,
    select_local_shard,
)
from ..storage.tensor_files import encode_metadata, read_tensors, write_tensors
from .step import Step

_CHECKSUM_PLACEHOLDER = "????????"


class CheckpointDirectory(Protocol):
    """The part of a run directory that training uses."""

    checkpoint_path: Path
    best_model_path: Path

    def read_run_id(self) -> str | None: ...


def write_state_dict(
    directory: CheckpointDirectory, path: Path, state: dict[str, Tensor], model: Model, notes: Any
) -> None:
    """Write tensors of `model` to `path` in `directory`. The main process receives all shards."""
    context, metadata = model.distributed_context, {}
    if context.is_main_process:
        score_probe = None if is_built_in(type(model)) else create_score_probe(model)
        metadata = {"run_id": directory.read_run_id(), "score_probe": score_probe}
    if not context.is_distributed:
        write_tensors(path, state, notes, **metadata)
        return
    shards = {name: tensor.detach() for name, tensor in state.items() if _is_sharded(name)}
    chunks = (c for s in shards.values() for c in gather_shards(s, model.num_entities, context))
    if context.is_main_process:
        replicated = {n: t.detach().cpu().contiguous() for n, t in state.items() if n not in shards}
        shapes = {name: (model.num_entities, shard.shape[1]) for name, shard in shards.items()}
        encoded = encode_metadata(notes=notes, checksum=_CHECKSUM_PLACEHOLDER, **metadata)
        prefix = extend_safetensors_header(save(replicated, encoded), shapes)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.write(prefix)
            file.writelines(chunk.numpy().data for chunk in chunks)
            # The header precedes the tables, but their checksum is known only after the last chunk.
            file.flush()
            checksum = compute_tensor_checksum(load_file(temporary_path), encoded["notes"])
            file.seek(prefix.index(_CHECKSUM_PLACEHOLDER.encode()))
            file.write(checksum.encode())
    else:
        list(chunks)
    context.barrier()


class Checkpointer:
    """Saves and restores training. Without a `directory`, it keeps the best model in memory."""

    def __init__(self, step: Step, directory: CheckpointDirectory | None) -> None:
        self.step, self.model, self.directory = step, step.model, directory
        self._best_state: dict[str, Tensor] = {}
        self._best_step = 0

    def _get_training_state(self) -> dict[str, Tensor]:
        return self.model.state_dict(prefix="model.") | self.step.get_optimizer_state()

    def save_checkpoint(self, history: dict[str, Any]) -> None:
        if directory := self.directory:
            state = self._get_training_state()
            write_state_dict(directory, directory.checkpoint_path, state, self.model, history)

    def restore_checkpoint(self) -> dict[str, Any] | None:
        """Load the model and the optimizers if there is a checkpoint, and return its history."""
        if not (self.directory and self.directory.checkpoint_path.exists()):
            return None
        tensors, history = read_tensors(self.directory.checkpoint_path)
        with translate_read_errors(self.directory.checkpoint_path, RuntimeError):
            tensors = select_local_shard(tensors, self.model.distributed_context)
            for name, tensor in self._get_training_state().items():
                tensor.copy_(tensors[name])
        return history

    def save_best_model(self, global_step: int) -> None:
        state = self.model.state_dict()
        if directory := self.directory:
            write_state_dict(directory, directory.best_model_path, state, self.model, global_step)
        else:
            self._best_state.clear()  # Frees the previous copy before the next is allocated.
            self._best_state.update((name, tensor.clone()) for name, tensor in state.items())
            self._best_step = global_step

    def restore_best_model(self) -> int:
        """Load the best model, and return the step at which it was saved."""
        state, global_step = self._best_state, self._best_step
        if self.directory:
            state, global_step = read_tensors(self.directory.best_model_path)
        self.model.load_state_dict(select_local_shard(state, self.model.distributed_context))
        return global_step
