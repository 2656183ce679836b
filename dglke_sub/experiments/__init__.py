"""Choosing settings, comparing runs, and the report."""
