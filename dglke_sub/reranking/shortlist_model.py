"""From a shortlist's features to the log-odds of its candidates."""

from typing import Any

import torch
from torch import Tensor, nn

from .calibration import Calibrator, adjust_to_test_size, compute_calibration_inputs
from .ranker import NUM_FOLDS, RankerNetwork, assign_folds
from .shortlist import ShortlistBuilder, Shortlists


def get_base_scores(builder: ShortlistBuilder, scores: Tensor, graph_scores: Tensor) -> Tensor:
    """Return the order that holds without a ranker: the embedding's, or the graph ranker's."""
    if not builder.has_embedding:
        return graph_scores
    is_later = torch.arange(scores.shape[1]) >= builder.num_by_first_scorer
    return scores.masked_fill(is_later, -torch.inf)


class ShortlistModel(nn.Module):
    """Network f is never fitted on the queries of fold f, so its scores for them are held out.

    Args:
        summary: What fitting measured. Unless `uses_ranker` is true, there are no networks.
    """

    null_scores: Tensor
    """Subtracted from the scores of each fold and, in the last entry, from the base scores."""

    def __init__(self, builder: ShortlistBuilder, summary: dict[str, Any]) -> None:
        super().__init__()
        self.summary, sizes = summary, (builder.num_features, 2 * builder.graph.num_relations)
        num_folds = NUM_FOLDS * summary["uses_ranker"]
        self.folds = nn.ModuleList(RankerNetwork(*sizes) for _ in range(num_folds))
        self.folds.to(builder.device)  # The calibrator reads one number a column, on the host.
        self.calibrator = Calibrator(sizes[1])
        self.register_buffer("null_scores", torch.zeros(NUM_FOLDS + 1))

    @torch.no_grad()
    def forward(
        self,
        builder: ShortlistBuilder,
        shortlists: Shortlists,
        out_of_fold: bool,
        split_rates: tuple[float, float],
    ) -> Tensor:
        """Return the log-odds of each column, with -inf for an unused one."""
        edges, scores = torch.from_numpy(shortlists.edges), shortlists.scores
        if self.summary["uses_ranker"]:
            by_fold = torch.stack([fold(shortlists.features, edges[:, 1]) for fold in self.folds])
            by_fold = by_fold.cpu() - self.null_scores[:-1, None, None]
            held_out = by_fold[assign_folds(edges), torch.arange(len(edges))]
            scores = (held_out if out_of_fold else by_fold.mean(0)).where(scores.isfinite(), scores)
        else:
            scores = get_base_scores(builder, scores, shortlists.graph_scores)
            scores = scores - self.null_scores[-1]
        counts = builder.graph.count_answers(*shortlists.edges.T[:2])
        num_known = torch.from_numpy(counts - (shortlists.edges[:, 2] >= 0))
        log_odds = self.calibrator(*compute_calibration_inputs(scores, num_known), edges[:, 1])
        log_odds = adjust_to_test_size(log_odds, num_known, split_rates)
        return log_odds.where(scores.isfinite(), scores)
