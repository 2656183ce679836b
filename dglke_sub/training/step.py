"""One training step: the forward pass, the backward pass and the update."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.autograd import backpropagate_gradients
from ..kernels.matmul import use_matmul_precision
from ..kernels.pairwise import GradientBuffer
from ..models import Model
from ..models.batch_scores import (
    build_batch_queries,
    map_to_reciprocal_relations,
    score_batch_queries,
    score_relations,
)
from ..sampling.batch import Batch
from ..settings import Settings
from .active_rows import ActiveRows, DistributedActiveRows, find_active_rows, gather_embeddings
from .losses import compute_relation_loss, create_loss
from .lr_schedule import compute_learning_rate
from .optimizer import RowAdam
from .regularizers import NO_REGULARIZER, create_regularizer

_ENTITY_KEY, _RELATION_KEY = "entity_embedding", "relation_embedding"
MAX_SCORES_PER_CHUNK = 1 << 24
"""A batch with more scores than this is split into micro-batches."""


class Step:
    """Gathers the embeddings that a batch uses, scores the batch, and updates those embeddings."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        num_parts = {_ENTITY_KEY: model.entity_parts, _RELATION_KEY: model.relation_parts}
        is_lean, is_dense = settings.optimizer == "lean", settings.optimizer == "dense"
        self.optimizers = {
            name: RowAdam(p, num_parts.get(name, 1), is_lean and name == _ENTITY_KEY, is_dense)
            for name, p in self.parameters.items()
        }
        self.loss = create_loss(settings).to(model.entity_embedding.device)
        self.regularizer = create_regularizer(settings.regularize, settings.regularization)

    def get_optimizer_state(self) -> dict[str, Tensor]:
        return {
            f"{prefix}.{name}": moment
            for name, optimizer in self.optimizers.items()
            for prefix, moment in (("first", optimizer.exp_avg), ("second", optimizer.exp_avg_sq))
            if moment is not None
        }

    def release_buffers(self) -> None:
        for optimizer in self.optimizers.values():
            optimizer.buffers.clear()

    def __call__(self, batch: Batch, step: int) -> Tensor:
        """Train on `batch` at index `step`, and return this worker's part of the loss."""
        coefficients = torch.from_numpy(self.apply_schedule(step))
        return self.train_on_batch(batch, coefficients.to(batch.eids.device))

    def apply_schedule(self, step: int) -> NDArray[np.float32]:
        """Reset Adam's moments if `step` restarts it, and return each optimizer's coefficients."""
        lr, adam_step = compute_learning_rate(self.settings, step)
        if step and not adam_step:
            for moment in self.get_optimizer_state().values():
                moment.zero_()
        scales = {_RELATION_KEY: self.model.relation_lr_scale}
        coefficients = [
            optimizer.compute_coefficients(lr * scales.get(name, 1), adam_step)
            for name, optimizer in self.optimizers.items()
        ]
        return np.array(coefficients, np.float32)

    def train_on_batch(self, batch: Batch, coefficients: Tensor) -> Tensor:
        """The part of a step that varies only through tensors, and so can be captured."""
        settings, model, context = self.settings, self.model, self.model.distributed_context
        entities, relations = self.optimizers[_ENTITY_KEY], self.optimizers[_RELATION_KEY]
        batch = map_to_reciprocal_relations(model, batch)
        relation_rows, relation_ids = relations.all_row_indices, batch.relations
        if not settings.relation_prediction:
            relation_rows, relation_ids = find_active_rows(relations, relation_ids, context)
        relation_embeddings = gather_embeddings(relations, relation_rows)
        pools = batch.pools._replace(gradient_samples=settings.gradient_samples)
        batch = replace(batch, relations=relation_ids, pools=pools)
        rows_class = DistributedActiveRows if context.is_distributed else ActiveRows
        active = rows_class(entities, batch, context)

        model.train()
        tables = active.embeddings, relation_embeddings, active.grad_embeddings
        micro_batches = active.batch.split_into_micro_batches(MAX_SCORES_PER_CHUNK)
        with use_matmul_precision(settings.precision):
            losses = [self._accumulate_gradients(micro, batch, tables) for micro in micro_batches]
        model.eval()

        coefficients_by_name = dict(zip(self.optimizers, coefficients, strict=True))
        rows, usage = active.row_indices, (active.positive_indices, active.selected_endpoints)
        weights = self.regularizer.compute_row_weights(entities, len(rows), batch, usage)
        update = coefficients_by_name[_ENTITY_KEY], rows, active.collect_gradient(), weights
        losses.append(self.regularizer.update_rows(entities, *update))
        # Every worker holds all other parameters, and applies the same update to them.
        usage = relation_ids, slice(len(relation_ids))
        for name, parameter in (self.parameters | {_RELATION_KEY: relation_embeddings}).items():
            if name == _ENTITY_KEY or parameter.grad is None:
                continue
            optimizer, is_relation = self.optimizers[name], name == _RELATION_KEY
            gradient = parameter.grad.reshape(-1, optimizer.embedding_table.shape[1]).contiguous()
            parameter.grad, buffer = None, GradientBuffer(context.all_reduce(gradient))
            rows = relation_rows if is_relation else optimizer.all_row_indices
            is_regularized = is_relation and self.regularizer.penalizes_relations
            regularizer = self.regularizer if is_regularized else NO_REGULARIZER
            weights = regularizer.compute_row_weights(optimizer, len(rows), batch, usage)
            update = coefficients_by_name[name], rows, buffer, weights
            penalty = regularizer.update_rows(optimizer, *update)
            losses.append(penalty / context.world_size if context.is_distributed else penalty)
        return torch.stack(losses).sum()

    def _accumulate_gradients(
        self, batch: Batch, full_batch: Batch, tables: tuple[Tensor, Tensor, GradientBuffer]
    ) -> Tensor:
        """Backpropagate the micro-batch's contribution to the loss, and return it."""
        model, regularizer = self.model, self.regularizer
        if regularizer.penalizes_queries:
            queries = build_batch_queries(model, batch, *tables)
            outputs = [*score_batch_queries(model, batch, queries, tables[0], tables[2])]
        else:
            outputs = [*model.forward(batch, *tables)]
        positive, negative = (scores.detach() for scores in outputs)
        loss, *grads = self.loss.compute_loss_and_gradients(positive, negative, batch, full_batch)
        if regularizer.penalizes_queries:
            weights = regularizer.compute_example_weights(batch, full_batch)
            loss += weights @ queries.detach().norm(dim=1).square()
            outputs.append(queries)
            grads.append(queries.detach() * (2 * weights[:, None]))
        if weight := self.settings.relation_prediction:
            outputs.append(score_relations(model, batch, *tables))
            term, gradient = compute_relation_loss(outputs[-1].detach(), batch, full_batch, weight)
            loss += term
            grads.append(gradient)
        backpropagate_gradients(outputs, grads)
        return loss
