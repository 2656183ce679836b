"""Aligning a text encoder's edge similarities with those of a graph's topology."""

from .aligner import Aligner, load_aligner
from .api import align
from .loss import triplet_loss

__all__ = ["Aligner", "align", "load_aligner", "triplet_loss"]
