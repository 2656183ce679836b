"""Trained models: their directory, import and export."""
