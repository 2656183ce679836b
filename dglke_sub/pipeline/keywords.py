"""The keywords of `train`, as validated settings and the Python objects that some of them hold."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..models import MODELS, get_model_class
from ..models.registry import PLUGIN_FUNCTIONS
from ..presets.resolution import MergedSettings, SettingSource
from ..settings import SUBSAMPLING_METHODS, read_config, validate_settings
from ..training.losses import get_loss_class
from .weight_function import get_function_name

_IN_MEMORY_PLACEHOLDER = "(given in Python)"


def split_keywords(
    keywords: Mapping[str, Any], config: str | Path | None
) -> tuple[MergedSettings, dict[str, Any]]:
    """Return the settings of `config` and `keywords`, and the objects by their setting's name."""
    overrides = MergedSettings().merge(SettingSource.CONFIG, read_config(config) if config else {})
    keywords = {name: value for name, value in keywords.items() if value is not None}
    overrides, objects = overrides.merge(SettingSource.KEYWORD, keywords), {}
    if "model" in overrides:
        overrides["model"] = get_model_class(overrides["model"]).__name__
    if "rerank_models" in overrides:
        models = overrides["rerank_models"]
        models = models if isinstance(models, list | tuple) else [models]
        overrides["rerank_models"] = [get_model_class(model).__name__ for model in models]
    if "loss" in overrides:
        overrides["loss"] = get_loss_class(overrides["loss"]).name
    if "device" in overrides:
        overrides["device"] = str(overrides["device"])
    sub_model = overrides.get("sub_model")
    is_model_name = isinstance(sub_model, str) and sub_model.lower() in map(str.lower, MODELS)
    if is_model_name or isinstance(sub_model, type):
        overrides["sub_model"] = get_model_class(sub_model).__name__
    for name in ("sub_model", "init_from"):
        value = overrides.get(name, "")
        if not isinstance(value, str | os.PathLike):
            objects[name], overrides[name] = value, _IN_MEMORY_PLACEHOLDER
        elif value and value not in (*MODELS, _IN_MEMORY_PLACEHOLDER):
            overrides[name] = os.path.abspath(value)
    function = overrides.get("subsampling")
    if isinstance(function, str) and function.lower() not in SUBSAMPLING_METHODS:
        function = PLUGIN_FUNCTIONS.get(function)
    if callable(function):
        objects["subsampling"], overrides["subsampling"] = function, get_function_name(function)
    overrides.update(validate_settings(overrides.exclude(objects)))
    return overrides, objects
