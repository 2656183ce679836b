"""Every setting, once: the Python keywords, the flags and the config file."""

import json
import math
import numbers
import os
import tomllib
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from .errors import InputError, create_unknown_name_error, match_choice


def _setting(default: Any, text: str, *choices: str, low: float = 0, high: float = math.inf) -> Any:
    """A setting with its help text, and either its choices or its inclusive range."""
    return field(default=default, metadata={"help": text, "choices": choices, "range": (low, high)})


_MIN_POSITIVE = math.ulp(0.0)
SUBSAMPLING_METHODS = ("none", "cbs", "mbs", "mix")


@dataclass(frozen=True)
class Settings:
    """A run's resolved settings. A preset chooses the values, and keywords override it."""

    model: str = _setting("RotatE", "TransE, RotatE, HAKE, ComplEx, DistMult or RESCAL")
    preset: str = _setting(
        "fast", "fast (default); best: more accurate; paper: as published", "fast", "paper", "best"
    )

    subsampling: str = _setting(
        "mix", "how edges are weighted (default: mix; none under the softmax)", *SUBSAMPLING_METHODS
    )
    variant: str = _setting(
        "freq", "which terms get query weights (default freq)", "base", "freq", "uniq"
    )
    alpha: float = _setting(0.5, "the exponent of MBS")
    mix: float = _setting(0.5, "the fraction of MBS in MIX", high=1)
    smoothing: float = _setting(3.0, "added to each count in CBS")
    sub_model: str = _setting(
        "ComplEx", "a model to train first, or the directory of a run or an aligner"
    )
    sub_subsampling: str = _setting(
        "none", "the sub-model's own weights, as variant base", "none", "cbs"
    )
    sub_dim: int = _setting(64, "the sub-model's dim", low=1)
    sub_steps: int = _setting(1000, "the sub-model's steps", low=1)
    edge_weights_hash: str = _setting("", "identifies the user's own edge weights, if any")

    dim: int = _setting(128, "the length of each part of an embedding", low=1)
    gamma: float = _setting(6.0, "the margin; embeddings start within (gamma + 2) / dim")
    init_scale: float = _setting(1.0, "multiplies the entities' initial values", low=_MIN_POSITIVE)
    phase_weight: float = _setting(0.5, "HAKE's initial weight for phases")
    modulus_weight: float = _setting(0.5, "HAKE's initial weight for moduli")
    reciprocal: bool = _setting(False, "learn a second row of each relation, to predict heads")
    init_from: str = _setting("", "a run whose embeddings to start from, matched by name")
    rerank: bool = _setting(False, "fit a second stage (default: if you name no model)")
    rerank_models: tuple[str, ...] = _setting(
        (), "further models to train, whose scores the second stage reads too"
    )
    refit: bool = _setting(False, "train again on every split; metrics stay those of the first fit")

    loss: str = _setting(
        "sigmoid", "sigmoid (negative sampling), softmax (cross-entropy), or a Loss class's name"
    )
    relation_prediction: float = _setting(0.0, "the weight of also predicting the relation")
    steps: int = _setting(1000, "the number of batches", low=1)
    batch_size: int = _setting(512, "examples in a batch", low=1)
    negatives: int = _setting(256, "negatives for each example", low=1)
    negative_mode: str = _setting(
        "shared", "sample per batch or per example, or use all", "shared", "independent", "all"
    )
    nearby_negatives: int = _setting(0, "further negatives from short walks from the anchor")
    gradient_samples: int = _setting(0, "negatives resampled for the backward pass; 0 takes all")
    temperature: float = _setting(1.0, "of self-adversarial sampling; 0 weights negatives evenly")
    regularization: float = _setting(0.0, "the weight of the penalty")
    regularize: str = _setting(
        "batch",
        "cube the positives' rows, whole tables or the positives' moduli; or square queries",
        *("batch", "tables", "n3", "dura"),
    )
    precision: str = _setting(
        "float32", "of training's matrix products, where the hardware has it", "float32", "bfloat16"
    )
    optimizer: str = _setting(
        "rows", "Adam on all rows, on active rows, or without momentum", "dense", "rows", "lean"
    )
    lr: float = _setting(1e-3, "the learning rate", low=_MIN_POSITIVE)
    schedule: str = _setting("linear", "fall to zero, or drop tenfold halfway", "linear", "drop")
    seed: int = _setting(0, "for the initial values and the batches", high=2**63 - 1)

    symmetric: tuple[str, ...] = _setting((), "undirected relations, to train in both directions")
    holdout: float = _setting(
        0.05, "fraction for valid and for test if there are none; 0 trains on all", high=0.49
    )
    holdout_relations: tuple[str, ...] = _setting((), "hold out only these relations")
    split_seed: int = _setting(0, "for drawing held-out triples", high=2**63 - 1)
    validate_every: int = _setting(0, "steps between validations; 0 keeps the last model")
    validation_triples: int = _setting(0, "validate on a fixed sample of this size; 0 uses all")
    validation_candidates: int = _setting(0, "validate against this many entities a type; 0: all")

    checkpoint_every: int = _setting(0, "steps between checkpoints; 0 turns them off")
    device: str = _setting("auto", "cpu, cuda or cuda:N (default: cuda if there is one)")
    threads: int = _setting(0, "CPU threads; 0 leaves torch's number")

    @property
    def needs_sub_model(self) -> bool:
        return self.subsampling in ("mbs", "mix")

    @property
    def has_weight_function(self) -> bool:
        return self.subsampling not in SUBSAMPLING_METHODS

    @property
    def has_weights(self) -> bool:
        return self.subsampling != "none" or bool(self.edge_weights_hash)

    def get_result_settings(self) -> dict[str, Any]:
        """The settings that determine the result, as a config file holds them."""
        return {name: value for name, value in vars(self).items() if name not in MACHINE_SETTINGS}

    def is_earlier_fit_of(self, refit_settings: "Settings") -> bool:
        expected = replace(self, refit=True, edge_weights_hash=refit_settings.edge_weights_hash)
        return expected.get_result_settings() == refit_settings.get_result_settings()

    def describe_changes(self, values: Mapping[str, Any]) -> str:
        """List the `values` that differ from these settings; empty if none does."""
        return "; ".join(
            f"{name} was {getattr(self, name)!r} and is now {value!r}"
            for name, value in values.items()
            if value != getattr(self, name)
        )


Fields = Mapping[str, Field[Any]]
FIELDS: Fields = {setting.name: setting for setting in fields(Settings)}

MACHINE_SETTINGS = ("checkpoint_every", "device", "threads")
"""These may change when a run resumes."""

SCORE_SETTINGS = ("model", "dim", "gamma", "reciprocal")
"""With the parameters, these determine a model's scores."""

DERIVED_SETTINGS = ("edge_weights_hash",)
"""These are computed from the graph, and have no flag."""

WEIGHT_SETTINGS = {"subsampling", "variant", "alpha", "mix", "smoothing"} | {
    name for name in FIELDS if name.startswith("sub_")
}
"""These determine only the edges' weights."""


def _copy_training_field(name: str) -> Any:
    return field(default=FIELDS[name].default, metadata=FIELDS[name].metadata)


@dataclass(frozen=True)
class AlignSettings:
    """The settings of aligning text with topology."""

    encoder: str = _setting(
        "sentence-transformers/all-MiniLM-L6-v2", "a Hugging Face model's name or directory"
    )
    view: str = _setting(
        "auto",
        "the topological similarity (default: histogram if there are relation labels)",
        *("auto", "histogram", "wasserstein", "gcn"),
    )
    fine_tune: bool = _setting(False, "train the encoder too, and not only the projection")
    neighbours: int = _setting(8, "edges at each end that wasserstein and gcn see", low=1, high=16)
    margin: float = _setting(0.02, "of the triplet loss")
    steps: int = _setting(0, "the number of batches; 0 chooses by the view")
    batch_size: int = _setting(64, "edges in a batch, all of whose triplets count", low=3, high=256)
    lr: float = _setting(1e-3, "the projection's learning rate", low=_MIN_POSITIVE, high=1)
    seed: int = _setting(0, "for the batches", high=2**63 - 1)
    split_seed: int = _copy_training_field("split_seed")
    device: str = _copy_training_field("device")
    threads: int = _copy_training_field("threads")


ALIGN_FIELDS: Fields = {setting.name: setting for setting in fields(AlignSettings)}


def validate_setting(name: str, value: Any, setting_fields: Fields = FIELDS) -> Any:
    """Return a valid value in its setting's type, or raise an InputError."""
    if name not in setting_fields:
        raise create_unknown_name_error("setting", name, setting_fields)
    field_type, metadata = setting_fields[name].type, setting_fields[name].metadata
    if field_type is bool:
        return match_choice(name.replace("_", " "), value, ("True", "False")) == "True"
    if metadata["choices"]:
        return match_choice(name.replace("_", " "), value, metadata["choices"])
    if field_type is str:
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"{name} must be text, not {value!r}")
        return os.fspath(value)
    if field_type not in (int, float):
        return tuple(map(str, value)) if isinstance(value, list | tuple | set) else (str(value),)
    (low, high), is_int = metadata["range"], field_type is int
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= min(high, 1e38)) or (is_int and value != int(value)):
        upper_bound = "up" if high == math.inf else f"to {high}"
        bounds = "above 0" if low == _MIN_POSITIVE else f"from {low} {upper_bound}"
        raise InputError(f"{name} must be a {'whole ' * is_int}number {bounds}, not {value!r}")
    return int(value) if is_int else float(value)


def check_negative_mode(mode: str, loss_family: str) -> None:
    other_mode = "all" if loss_family == "softmax" else "independent"
    if mode not in ("shared", other_mode):
        raise InputError(
            f"the {loss_family} loss takes the negative mode shared or {other_mode}, not {mode}; "
            "change `negative_mode` or `loss`"
        )


def validate_settings(values: Mapping[str, Any], setting_fields: Fields = FIELDS) -> dict[str, Any]:
    """Validate several settings, and omit those that are None."""
    is_built_in = str(values.get("subsampling")).lower() in SUBSAMPLING_METHODS
    # With `edge_weights_hash`, `subsampling` may be the name of a user's function.
    unchecked = "subsampling" if values.get("edge_weights_hash") and not is_built_in else None
    return {
        name: str(value) if name == unchecked else validate_setting(name, value, setting_fields)
        for name, value in values.items()
        if value is not None
    }


def read_config(path: str | Path) -> dict[str, Any]:
    """Read settings from a TOML or JSON file, such as a run's `run.json`."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        content = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        values = content.get("settings", content)
        return validate_settings({key.lower().replace("-", "_"): v for key, v in values.items()})
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
