"""From a shortlist's scores to the log-odds that each candidate is a held-out answer."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

_KNOTS = torch.tensor([-torch.inf, -6.0, -3.0, 0.0, torch.inf])
_MAX_LOG_ODDS, _MAX_FITTED_LOG_ODDS = 30.0, 5.0
_NULL_QUANTILE = 0.05
_MIN_ODDS_DIVISOR = 0.5
_NUM_QUERY_FEATURES = 7
_RELATION_SCALE = _SLOPE_SCALE = 0.2
_PRIOR_WEIGHT = 2.0
"""In candidates. With few of them, the result stays near the softmax of the scores."""


def compute_calibration_inputs(scores: Tensor, num_known_answers: Tensor) -> tuple[Tensor, Tensor]:
    """Return each candidate's log-odds in the softmax of `scores`, and features of its query.

    The softmax has a further entry of score 0 for "none of these". Without it, the best of a
    query's implausible candidates would be certain.
    """
    log_probabilities = pad(scores.double().clamp_min(-1e9), (0, 1)).log_softmax(1)
    log_probabilities, log_total = log_probabilities[:, :-1], -log_probabilities[:, -1]
    log_complements = (-log_probabilities.expm1()).log().clamp_min(-_MAX_LOG_ODDS)
    entropy = -(log_probabilities.exp() * log_probabilities).sum(1)
    counts = num_known_answers.double().log1p()
    products = counts * entropy / 4, counts * counts / 4, counts * log_total / 8
    query_features = torch.stack([entropy, counts, counts == 0, log_total / 2, *products], 1)
    return (log_probabilities - log_complements).float(), query_features.float()


def find_null_score(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the score of "none of these": a low quantile of the scores of true answers."""
    answer_scores = scores[labels & scores.isfinite()]
    return answer_scores.quantile(_NULL_QUANTILE) if len(answer_scores) else torch.zeros(())


def adjust_to_test_size(
    log_odds: Tensor, num_known_answers: Tensor, split_rates: tuple[float, float]
) -> Tensor:
    """Scale each probability by its query's expected test answers over its validation answers.

    A query has one held-out answer, and further ones in proportion to its known answers.
    `split_rates` are the numbers of validation and test triples for each training triple.
    """
    valid_rate, test_rate = split_rates
    if valid_rate == test_rate:
        return log_odds
    counts = num_known_answers[:, None]
    factors = (1 + counts * test_rate) / (1 + counts * valid_rate)
    # (1 - factor * probability) / (1 - probability), bounded so that the order stays strict.
    divisors = 1 - (factors - 1) * log_odds.clamp_max(_MAX_LOG_ODDS).exp()
    return log_odds + (factors / divisors.clamp(_MIN_ODDS_DIVISOR, 1)).log()


class Calibrator(nn.Module):
    """A rising piecewise-linear function, scaled and shifted for each query. It keeps the order."""

    def __init__(self, num_directed_relations: int) -> None:
        super().__init__()
        self.log_slopes = nn.Parameter(torch.zeros(len(_KNOTS) - 1))
        self.query_weights = nn.Parameter(torch.zeros(_NUM_QUERY_FEATURES, 2))
        self.bias = nn.Parameter(torch.zeros(1))
        self.relation_biases = nn.Parameter(torch.zeros(num_directed_relations))

    def forward(self, log_odds: Tensor, query_features: Tensor, relations: Tensor) -> Tensor:
        segments = log_odds[..., None].clamp(_KNOTS[:-1], _KNOTS[1:])
        segments = segments - torch.zeros(()).clamp(_KNOTS[:-1], _KNOTS[1:])
        shifts, log_scales = (query_features @ self.query_weights).chunk(2, 1)
        shifts = shifts + self.bias + _RELATION_SCALE * self.relation_biases[relations, None]
        scales = (_SLOPE_SCALE * log_scales).clamp(-1, 1).exp()
        log_odds = segments @ self.log_slopes.exp() * scales + shifts
        # No validation split supports more certainty, so the excess only keeps the order.
        return log_odds - 0.99 * (log_odds - _MAX_FITTED_LOG_ODDS).relu()

    def fit(
        self,
        query_features: Tensor,
        relations: Tensor,
        log_odds: Tensor,
        positive_weights: Tensor,
        negative_weights: Tensor,
    ) -> None:
        """Minimise the cross-entropy, in which each candidate has a weight for each class."""
        optimizer = torch.optim.LBFGS(self.parameters(), max_iter=60, line_search_fn="strong_wolfe")
        log_odds, scale = log_odds.clamp_min(-_MAX_LOG_ODDS), 100 / log_odds.numel()

        def compute_loss() -> Tensor:
            optimizer.zero_grad()
            # Some weights are negative, so the bound keeps the loss from falling without end.
            logits = self(log_odds, query_features, relations).clamp_max(_MAX_FITTED_LOG_ODDS)
            loss = (
                positive_weights * softplus(-logits) + negative_weights * softplus(logits)
            ).sum()
            loss = scale * (loss + _PRIOR_WEIGHT * sum(p.square().sum() for p in self.parameters()))
            loss.backward()
            return loss

        optimizer.step(compute_loss)
