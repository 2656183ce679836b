"""Scores of candidates and of triples."""
