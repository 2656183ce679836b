"""Atomic writes, checksums and tensor files."""
