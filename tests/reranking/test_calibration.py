"""Probabilities for a test split of another size than the validation split."""

import pytest
import torch

from dglke_sub.reranking.calibration import adjust_to_test_size


def test_probabilities_grow_with_the_expected_number_of_answers():
    log_odds, known_counts = torch.full((2, 1), 0.1).logit(), torch.tensor([0, 100])
    actual = adjust_to_test_size(log_odds, known_counts, (0.01, 0.03)).sigmoid()
    assert actual.flatten().tolist() == pytest.approx([0.1, 0.2])  # 1 + 3 answers against 1 + 1.


@pytest.mark.parametrize("split_rates", [(0.01, 1.0), (1.0, 0.01)])
def test_the_order_stays_strict(split_rates):
    log_odds = torch.linspace(-40, 40, 801)[None]
    assert (adjust_to_test_size(log_odds, torch.tensor([50]), split_rates).diff() > 0).all()
