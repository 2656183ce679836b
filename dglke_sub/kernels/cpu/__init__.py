"""The CPU back end: Numba loops on explicit vectors."""
