"""Ranks, metrics and predictions."""
