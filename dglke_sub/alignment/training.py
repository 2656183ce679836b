"""Training the linguistic view to order edges as the topological one does."""

import copy
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..graph.schema import Ids
from ..runtime.progress import show_progress_bar
from ..settings import AlignSettings
from .corpus import Corpus
from .episodes import compute_episode_accuracy, compute_similarities, sample_episodes
from .loss import compute_batch_loss
from .text_view import TextView
from .topology_views import HistogramView, TopologyView

log = logging.getLogger(__name__)

LossFunction = Callable[[Tensor, Tensor, float], Tensor]
_NUM_VALIDATIONS = 8
_ENCODER_LR = 3e-5


class AlignTrainer:
    """Leaves both views in the state that validated best, which may be the untrained one."""

    def __init__(
        self,
        text: TextView,
        topology: TopologyView,
        corpus: Corpus,
        settings: AlignSettings,
        loss: LossFunction = compute_batch_loss,
    ) -> None:
        self.text_view, self.topology_view = text, topology
        self.settings, self.loss_function = settings, loss
        self.views = torch.nn.ModuleList([text, topology])
        train, self.valid_samples = corpus.splits["train"], corpus.splits["valid"]
        self.train_samples = train[~np.isin(train, topology.find_isolated_samples(train))]
        if isolated_count := len(train) - len(self.train_samples):
            message = "%s of the %s training edges touch no other edge, so they are not trained on."
            log.warning(message, f"{isolated_count:,}", f"{len(train):,}")
        if len(self.train_samples) < 3:
            raise InputError("alignment needs three training edges with both text and neighbours")
        weights = np.ones(len(self.train_samples))
        if isinstance(topology, HistogramView):  # It reads labels, so relations are balanced.
            relations = corpus.triples[self.train_samples, 1]
            weights /= np.bincount(relations)[relations]
        self.cumulative_weights = np.cumsum(weights)
        self.valid_episodes = sample_episodes(corpus.triples, self.valid_samples)

    def _compute_batch_loss(self, batch: Ids) -> Tensor:
        ling, topo = (view(batch[None], batch[None])[0] for view in self.views)
        # The loss compares values, and a distance has no natural zero.
        topo = topo + (ling.mean() - topo.mean()).detach()
        return self.loss_function(ling, topo, self.settings.margin)

    @torch.no_grad()
    def _compute_validation_scores(self) -> np.ndarray:
        """Each validation episode's accuracy or, without episodes, minus each batch's loss."""
        if len(episodes := self.valid_episodes):
            return compute_episode_accuracy(compute_similarities(self.text_view, episodes))
        samples = np.random.default_rng(0).permutation(self.valid_samples)[:2048]
        batches = samples[: len(samples) // 8 * 8].reshape(-1, 8)
        if len(batches):
            self.text_view.prepare_inference(batches)
        return np.array([-self._compute_batch_loss(batch).item() for batch in batches])

    def train_views(self, progress: bool) -> dict[str, Any]:
        settings, rng = self.settings, np.random.default_rng(self.settings.seed)
        parameters = [*self.text_view.projection.parameters(), *self.topology_view.parameters()]
        groups = [{"params": parameters, "lr": settings.lr}]
        if self.text_view.encoder is not None:
            groups.append({"params": list(self.text_view.encoder.parameters()), "lr": _ENCODER_LR})
        optimizer = torch.optim.Adam(groups, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, settings.steps)

        baseline = self._compute_validation_scores()
        if not len(baseline):
            log.warning("Too few held-out edges have text to validate on, so nothing is trained.")
            return {"best_step": 0, "validations": []}
        metric = "accuracy" if len(self.valid_episodes) else "minus_loss"
        validations = [{"step": 0, metric: float(baseline.mean())}]
        best, state = validations[0], copy.deepcopy(self.views.state_dict())
        with show_progress_bar("alignment", 0, settings.steps, progress) as report:
            for step in range(1, settings.steps + 1):
                thresholds = rng.random(settings.batch_size) * self.cumulative_weights[-1]
                batch = self.train_samples[self.cumulative_weights.searchsorted(thresholds)]
                optimizer.zero_grad()
                self._compute_batch_loss(batch).backward()
                optimizer.step()
                schedule.step()
                if step == settings.steps or not step % math.ceil(
                    settings.steps / _NUM_VALIDATIONS
                ):
                    scores = self._compute_validation_scores()
                    validations.append({"step": step, metric: float(scores.mean())})
                    if scores.mean() > best[metric] and self._is_significant(scores - baseline):
                        best, state = validations[-1], copy.deepcopy(self.views.state_dict())
                report(step, f"best validation {best[metric]:.4f}")
        self.views.load_state_dict(state)
        return {"best_step": best["step"], "validations": validations}

    def _is_significant(self, gains: np.ndarray) -> bool:
        """Whether the mean of `gains` exceeds two standard errors."""
        sample_count = min(len(gains), len(self.valid_samples))
        return bool(gains.mean() > 2 * gains.std() / math.sqrt(sample_count))
