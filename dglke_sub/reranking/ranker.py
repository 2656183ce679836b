"""The networks that score a shortlist's candidates from their features."""

import numpy as np
import torch
from torch import Tensor, nn

NUM_FOLDS = 4
_WIDTH = 64
_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY = 64, 0.01, 0.1
_MIN_EPOCHS, _MAX_EPOCHS, _TARGET_STEPS = 4, 10, 600
_NUM_SAMPLED_COLUMNS = 32
_CHUNK_QUERIES = 256


def assign_folds(edges: Tensor) -> Tensor:
    """Return the fold of each query (anchor, directed relation, ...)."""
    return (edges[:, 0] * 2654435761 + edges[:, 1] * 40503) // 128 % NUM_FOLDS


class RankerNetwork(nn.Module):
    """Two hidden layers, with a bias and a gate for each directed relation."""

    feature_means: Tensor
    feature_scales: Tensor

    def __init__(self, num_features: int, num_directed_relations: int) -> None:
        super().__init__()
        self.input_layer = nn.Linear(num_features, _WIDTH)
        self.hidden_layer = nn.Linear(_WIDTH, _WIDTH)
        self.output_layer = nn.Linear(_WIDTH, 1, bias=False)
        self.by_relation = nn.Embedding(num_directed_relations, 2 * _WIDTH)
        nn.init.zeros_(self.by_relation.weight)
        self.register_buffer("feature_means", torch.zeros(num_features))
        self.register_buffer("feature_scales", torch.ones(num_features))

    @property
    def device(self) -> torch.device:
        return self.feature_means.device

    def forward(self, features: Tensor, relations: Tensor) -> Tensor:
        """Return the scores (query, column) for `features` (query, column, feature)."""
        features, relations = features.to(self.device), relations.to(self.device)
        inputs = (features - self.feature_means).mul_(self.feature_scales)
        bias, gate = self.by_relation(relations)[:, None].chunk(2, 2)
        hidden = self.hidden_layer(self.input_layer(inputs).add_(bias).relu_()).relu_()
        return (hidden * (self.output_layer.weight * (1 + gate))).sum(2)

    @torch.no_grad()
    def score_rows(self, features: Tensor, relations: Tensor, rows: Tensor) -> Tensor:
        """Return the scores of `rows`, on the host."""
        chunks = [self(features[r], relations[r]) for r in rows.split(_CHUNK_QUERIES)]
        return torch.cat(chunks).cpu()

    def fit(
        self,
        features: Tensor,
        relations: Tensor,
        labels: Tensor,
        negative_weights: Tensor,
        sampling_weights: Tensor,
        rows: Tensor,
    ) -> None:
        """Minimise each answer's cross-entropy against its query's negatives, on `rows`.

        A step reads a sample of each shortlist, drawn by `sampling_weights` (priority sampling).
        The host draws all random numbers, so they do not depend on the device.
        """
        if not len(rows := rows[labels[rows].any(1)]):
            return
        inputs = features, relations, labels, negative_weights, sampling_weights, rows
        features, relations, labels, negative_weights, sampling_weights, rows = (
            tensor.to(self.device) for tensor in inputs
        )
        sample_rows = rows[:: 1 + len(rows) // 1000]
        sample = features[sample_rows][sampling_weights[sample_rows] > 0].float()
        self.feature_means.copy_(sample.mean(0))
        self.feature_scales.copy_(1 / (sample.std(0, correction=0) + 0.01))
        num_epochs = np.clip(_TARGET_STEPS * _BATCH_SIZE // len(rows), _MIN_EPOCHS, _MAX_EPOCHS)
        epochs = (rows[torch.randperm(len(rows))] for _ in range(num_epochs))
        batches = [batch for order in epochs for batch in order.split(_BATCH_SIZE)]
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, len(batches) + 1)
        for batch in batches:
            columns, rates = _sample_columns(sampling_weights[batch], labels[batch])
            indices = batch[:, None], columns
            scores = self(features[indices], relations[batch])
            log_weights = (negative_weights[indices] / rates).log().clamp_min(-1e4)
            negatives = (scores + log_weights).logsumexp(1, keepdim=True)
            losses = torch.nn.functional.softplus(negatives - scores) * labels[indices]
            optimizer.zero_grad()
            losses.sum(1).mean().backward()
            optimizer.step()
            schedule.step()


def _sample_columns(weights: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the answers and a sample of the other columns, with the rate of each draw."""
    uniforms = torch.rand(weights.shape).to(weights.device, non_blocking=True)
    priorities = weights / (1 - uniforms) + 1e9 * labels
    priorities, columns = priorities.topk(_NUM_SAMPLED_COLUMNS + 1)
    rates = weights.gather(1, columns[:, :-1]) / priorities[:, -1:]
    return columns[:, :-1], rates.nan_to_num(1.0).clamp(1e-6, 1)
