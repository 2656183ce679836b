"""Devices, compilation, process groups, signals and status output."""
