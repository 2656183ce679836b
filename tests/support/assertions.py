"""Comparisons of tensors and of runs."""

import torch


def assert_close_scaled(actual, expected, tolerance=1e-4):
    scale = float(expected.abs().max())
    torch.testing.assert_close(
        actual, expected.to(actual.dtype), rtol=0, atol=tolerance * scale + 1e-7
    )


def have_equal_parameters(first, second):
    states = first.model.state_dict(), second.model.state_dict()
    return all(torch.equal(states[0][name], states[1][name]) for name in states[0])
