"""Texts of entities and edges, and their encoder."""
