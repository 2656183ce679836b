"""The one ordered merge of presets and overrides, which records the source of each value."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from dataclasses import asdict
from enum import IntEnum
from typing import Any

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph
from ..models import get_model_class
from ..runtime.devices import choose_device
from ..settings import MACHINE_SETTINGS, WEIGHT_SETTINGS, Settings, check_negative_mode
from ..training.losses import get_loss_class
from .builder import PresetBuilder
from .negative_sampling import build_negative_sampling_preset
from .paper import build_paper_preset
from .softmax import SOFTMAX_GAMMA, build_softmax_preset, is_large_and_sparse, is_suited_to_softmax


class SettingSource(IntEnum):
    """Where a setting's value comes from, in rising order of precedence."""

    DEFAULT = 0
    """The default of the `Settings` field."""
    PRESET = 1
    GRAPH = 2
    """Derived from the graph's own edge weights."""
    IMPLIED = 3
    """Follows from another setting, or from the command."""
    INIT_FROM = 4
    CONFIG = 5
    KEYWORD = 6
    """A Python keyword or a flag."""


class MergedSettings(dict[str, Any]):
    """Setting values by name, with the `SettingSource` of each in `sources`."""

    def __init__(self) -> None:
        super().__init__()
        self.sources: dict[str, SettingSource] = {}

    def merge(self, source: SettingSource, values: Mapping[str, Any]) -> MergedSettings:
        """Return a copy with each of `values` that no source of equal or higher precedence set."""
        merged = self.exclude(())
        for name, value in values.items():
            if name not in self or self.sources[name] < source:
                merged[name], merged.sources[name] = value, source
        return merged

    def exclude(self, names: Collection[str]) -> MergedSettings:
        """Return a copy without `names`."""
        remainder = MergedSettings()
        remainder.update({name: value for name, value in self.items() if name not in names})
        remainder.sources = {name: self.sources[name] for name in remainder}
        return remainder

    def get_user_values(self, names: Collection[str]) -> dict[str, Any]:
        """The values of those `names` that a keyword or the config file set."""
        return {
            name: value
            for name, value in self.items()
            if name in names and self.sources[name] >= SettingSource.CONFIG
        }


log = logging.getLogger(__name__)

_SCALE_FACTORS = {"fast": 1, "best": 2}

_MAX_RERANK_TRIPLES = 10_000_000
"""Above this the second stage is not the default, since every process that predicts indexes the
training triples first."""
_CUDA_CHECKPOINT_FACTOR = 20
"""Scales a preset's `checkpoint_every` on a GPU, where writing would outlast the steps."""
_DEFAULTS = asdict(Settings())
_RECIPE_SETTINGS = ("model", "loss", "subsampling", "rerank")
_SOFTMAX_VALUES = {"gamma": SOFTMAX_GAMMA, "temperature": _DEFAULTS["temperature"]}
"""What the softmax resolves these to. Any other value implies negative sampling."""
_LOSS_SETTINGS = ("model", "loss", "negative_mode", "relation_prediction", *_SOFTMAX_VALUES)


def _infer_loss(overrides: Mapping[str, Any]) -> str | None:
    """The family of the loss in `overrides`, or the only one that another of its values fits."""
    if "loss" in overrides:
        return get_loss_class(overrides["loss"]).family
    mode = overrides.get("negative_mode")
    if mode == "independent" or any(overrides.get(n, v) != v for n, v in _SOFTMAX_VALUES.items()):
        return "sigmoid"
    if mode == "all" or (overrides.get("relation_prediction") and "model" not in overrides):
        return "softmax"
    return None


def _should_use_softmax(kg: KnowledgeGraph, overrides: Mapping[str, Any], preset: str) -> bool:
    model_class = get_model_class(overrides["model"]) if "model" in overrides else None
    if model_class and not model_class.is_bilinear():
        return False
    if loss := _infer_loss(overrides):
        return loss == "softmax"
    if model_class:
        return model_class.has_relation_matrices or preset == "best"
    return is_suited_to_softmax(kg)


def _suits_hierarchy_model(kg: KnowledgeGraph, overrides: Mapping[str, Any]) -> bool:
    """Where `fast` takes RESCAL for its speed, HAKE is slower and more accurate."""
    is_allowed = overrides.get("model", "HAKE") == "HAKE" and _infer_loss(overrides) != "softmax"
    return is_allowed and is_large_and_sparse(kg)


def _choose_further_models(kg: KnowledgeGraph, model: str) -> tuple[str, ...]:
    """One model of the other family, whose errors differ most."""
    if get_model_class(model).is_bilinear():
        return ("RotatE",)
    return ("RESCAL",) if is_large_and_sparse(kg) else ("ComplEx",)


def apply_subsampling_defaults(overrides: MergedSettings) -> MergedSettings:
    """`tune` and `edge_weights` default to negative sampling, which subsampling helps.

    They compare weightings, so they default to no second stage.
    """
    overrides = overrides.merge(SettingSource.IMPLIED, {"rerank": False})
    has_recipe = {"model", "loss", "init_from"} & overrides.keys()
    if has_recipe or overrides.get("preset") == "best" or _infer_loss(overrides) == "softmax":
        return overrides
    return overrides.merge(SettingSource.IMPLIED, {"model": "RotatE"})


def _apply_preset(kg: KnowledgeGraph, overrides: MergedSettings) -> MergedSettings:
    """Complete `overrides` with the preset's values, which may depend on them, and the defaults."""
    preset = overrides.get("preset", _DEFAULTS["preset"])
    is_automatic = "model" not in overrides
    if preset == "best" and _suits_hierarchy_model(kg, overrides):
        steps = PresetBuilder(kg, overrides).set_default_steps(2 / 3)  # More of them overfit.
        recipe = {"model": "HAKE", "subsampling": "cbs", "steps": steps}
        overrides = overrides.merge(SettingSource.PRESET, recipe)
    if preset == "paper":
        values = build_paper_preset(kg, overrides)
    elif _should_use_softmax(kg, overrides, preset):
        values = build_softmax_preset(kg, overrides, _SCALE_FACTORS[preset])
    else:
        values = build_negative_sampling_preset(kg, overrides, _SCALE_FACTORS[preset])
    values["rerank"] = is_automatic and preset != "paper" and len(kg.train) <= _MAX_RERANK_TRIPLES
    if overrides.get("rerank_models"):
        values["rerank"] = True
    elif preset == "best" and overrides.get("rerank", values["rerank"]):
        values["rerank_models"] = _choose_further_models(kg, values["model"])
    if choose_device(overrides.get("device", _DEFAULTS["device"])).type == "cuda":
        values["checkpoint_every"] *= _CUDA_CHECKPOINT_FACTOR
    return overrides.merge(SettingSource.PRESET, values).merge(SettingSource.DEFAULT, _DEFAULTS)


def _merge_settings(kg: KnowledgeGraph, overrides: MergedSettings) -> MergedSettings:
    """`_apply_preset`, with MIX if a weight setting differs from its value without subsampling."""
    merged = _apply_preset(kg, overrides)
    weight_values = overrides.get_user_values(WEIGHT_SETTINGS)
    if merged["subsampling"] == "none" and weight_values and "subsampling" not in weight_values:
        baseline = _apply_preset(kg, overrides.exclude(weight_values))
        if any(value != baseline[name] for name, value in weight_values.items()):
            return _apply_preset(kg, overrides.merge(SettingSource.IMPLIED, {"subsampling": "mix"}))
        message = "Subsampling stays none: %s only restates the preset. Set `subsampling` too."
        log.warning(message, _format_values(weight_values))
    return merged


def _format_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _create_settings(merged: MergedSettings) -> Settings:
    settings = Settings(**merged)
    check_negative_mode(settings.negative_mode, get_loss_class(settings.loss).family)
    if settings.rerank_models and not settings.rerank:
        raise InputError("`rerank_models` are read by the second stage, so they need `rerank`")
    if settings.relation_prediction and not get_model_class(settings.model).predicts_relations():
        raise InputError(
            f"{settings.model} cannot train with relation prediction; ComplEx and DistMult can"
        )
    user_values = merged.get_user_values(("regularize", "regularization"))
    if user_values.keys() == {"regularize"} and not settings.regularization:
        log.warning("The penalty has no effect: set `regularization` for %s.", settings.model)
    return settings


def resolve_settings(
    kg: KnowledgeGraph, overrides: MergedSettings
) -> tuple[Settings, dict[str, str]]:
    """Merge validated overrides with the preset, and log each change of recipe that they imply.

    Restating a resolved value changes nothing, except that naming a model selects its own loss
    and no second stage.

    Returns:
        The settings, and the name of each one's `SettingSource`.
    """
    merged = _merge_settings(kg, overrides)
    for names in (_LOSS_SETTINGS, WEIGHT_SETTINGS) if merged["preset"] != "paper" else ():
        if not (user_values := overrides.get_user_values(names)):
            continue
        baseline = _apply_preset(kg, overrides.exclude(user_values))
        implied = {
            name: merged[name]
            for name in _RECIPE_SETTINGS
            if merged[name] != baseline[name]
            and merged.sources[name] <= SettingSource.IMPLIED
            and (merged.sources[name] < SettingSource.IMPLIED or name in names)
        }
        if implied:
            causes = {n: v for n, v in user_values.items() if n == "model" or v != baseline[n]}
            log.info("%s implies %s.", _format_values(causes), _format_values(implied))
            merged = merged.merge(SettingSource.IMPLIED, implied)
    return _create_settings(merged), {name: merged.sources[name].name.lower() for name in _DEFAULTS}


def get_resolved_settings(kg: KnowledgeGraph, keywords: Mapping[str, Any]) -> Settings:
    """The settings of `resolve_settings`, without logging their implications."""
    overrides = MergedSettings().merge(SettingSource.KEYWORD, keywords)
    return _create_settings(_merge_settings(kg, overrides))


def _get_inherited_values(main: Settings) -> dict[str, Any]:
    names = ("seed", "smoothing", "edge_weights_hash", *MACHINE_SETTINGS)
    return {name: getattr(main, name) for name in names}


def resolve_further_model_settings(kg: KnowledgeGraph, main: Settings, model: str) -> Settings:
    """A model of `rerank_models` has `fast` settings, no subsampling and at most `main`'s dim."""
    recipe = {"model": model, "subsampling": "none", "validate_every": 0}
    keywords = _get_inherited_values(main) | recipe
    preset = get_resolved_settings(kg, keywords)
    limits = {"dim": min(preset.dim, main.dim), "steps": min(preset.steps, 2 * main.steps)}
    return get_resolved_settings(kg, keywords | limits)


def resolve_sub_model_settings(kg: KnowledgeGraph, main: Settings) -> Settings:
    """The sub-model uses the preset `paper` if the main model does, and otherwise `fast`."""
    keywords = _get_inherited_values(main) | {
        "preset": "paper" if main.preset == "paper" else "fast",
        "model": main.sub_model,
        "subsampling": main.sub_subsampling,
        "variant": "base",
        "dim": main.sub_dim,
        "steps": main.sub_steps,
    }
    if not (main.preset == "paper" and main.validate_every):
        keywords["validate_every"] = 0
    return get_resolved_settings(kg, keywords)
