"""The score functions, one file each."""

from typing import Any

from ..errors import match_choice
from .base import Model
from .complex import ComplEx
from .distmult import DistMult
from .hake import HAKE
from .registry import MODELS, check_model_name, register_model
from .rescal import RESCAL
from .rotate import RotatE
from .transe import TransE

__all__ = [
    "HAKE",
    "MODELS",
    "RESCAL",
    "ComplEx",
    "DistMult",
    "Model",
    "RotatE",
    "TransE",
    "get_model_class",
]


def get_model_class(model: Any) -> type[Model]:
    """The class itself, or the one with this name in any letter case."""
    if isinstance(model, type) and issubclass(model, Model):
        check_model_name(model)
        register_model(model)
        return model
    return MODELS.get(str(model)) or MODELS[match_choice("model", model, sorted(MODELS))]
