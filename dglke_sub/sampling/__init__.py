"""Batches and their negatives."""
