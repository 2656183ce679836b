"""The `paper` preset: the settings that Feng et al. (2023) published."""

import hashlib
import logging
from typing import Any

from ..graph.knowledge_graph import KnowledgeGraph
from ..models import MODELS
from ..settings import Settings

log = logging.getLogger(__name__)

_DATASETS_BY_SPLIT_SIZES = {
    (86_835, 3_034, 3_134): ("WN18RR", "ffddc49a4f8836dd"),
    (272_115, 17_535, 20_466): ("FB15k-237", "ade659b33c86fc62"),
    (1_079_040, 5_000, 5_000): ("YAGO3-10", "94ad684d80b89f82"),
}
"""By the sizes of the splits: the name, and the `compute_holdout_hash`."""

_DATASET_SETTING_NAMES = ("batch_size", "negatives", "dim", "gamma", "temperature", "lr", "steps")
_DATASET_SETTINGS = {
    "FB15k-237": (1024, 256, 1000, 9.0, 1.0, 5e-5, 100_000),
    "WN18RR": (512, 1024, 500, 6.0, 0.5, 5e-5, 80_000),
    "YAGO3-10": (1024, 400, 500, 24.0, 1.0, 2e-4, 100_000),
}
_MODEL_SETTINGS: dict[tuple[str, str], dict[str, float]] = {
    ("FB15k-237", "HAKE"): {"modulus_weight": 3.5, "phase_weight": 1.0},
    ("FB15k-237", "ComplEx"): {"gamma": 200, "lr": 1e-3, "regularization": 1e-5},
    ("FB15k-237", "DistMult"): {"gamma": 200, "lr": 1e-3, "regularization": 1e-5, "dim": 2000},
    ("WN18RR", "HAKE"): {"modulus_weight": 0.5, "phase_weight": 0.5},
    ("WN18RR", "ComplEx"): {"gamma": 200, "lr": 2e-3, "regularization": 5e-6},
    ("WN18RR", "DistMult"): {"gamma": 200, "lr": 2e-3, "regularization": 5e-6, "dim": 1000},
    ("YAGO3-10", "HAKE"): {
        "negatives": 256,
        "steps": 180_000,
        "modulus_weight": 1.0,
        "phase_weight": 0.5,
    },
}

_TUNED_SETTING_NAMES = ("sub_model", "sub_subsampling", "alpha", "mix")
_VARIANTS = ("base", "freq", "uniq")
_TUNED_SETTINGS = {
    ("FB15k-237", "RotatE"): (
        ("ComplEx", "none", 0.5, 0.9),
        ("ComplEx", "none", 0.1, 0.7),
        ("ComplEx", "none", 0.1, 0.5),
    ),
    ("FB15k-237", "TransE"): (
        ("ComplEx", "none", 0.5, 0.9),
        ("RotatE", "cbs", 0.1, 0.7),
        ("RotatE", "cbs", 0.1, 0.7),
    ),
    ("FB15k-237", "HAKE"): (
        ("ComplEx", "none", 1.0, 0.5),
        ("ComplEx", "cbs", 0.5, 0.5),
        ("RotatE", "cbs", 0.5, 0.3),
    ),
    ("FB15k-237", "ComplEx"): (
        ("ComplEx", "none", 1.0, 0.5),
        ("DistMult", "cbs", 0.5, 0.1),
        ("ComplEx", "cbs", 0.5, 0.1),
    ),
    ("FB15k-237", "DistMult"): (
        ("ComplEx", "none", 1.0, 0.7),
        ("DistMult", "cbs", 0.5, 0.1),
        ("ComplEx", "cbs", 0.5, 0.1),
    ),
    ("WN18RR", "RotatE"): (
        ("ComplEx", "none", 1.0, 0.5),
        ("ComplEx", "none", 0.5, 0.3),
        ("ComplEx", "none", 0.5, 0.5),
    ),
    ("WN18RR", "TransE"): (
        ("ComplEx", "cbs", 2.0, 0.9),
        ("ComplEx", "cbs", 2.0, 0.9),
        ("ComplEx", "cbs", 1.0, 0.9),
    ),
    ("WN18RR", "HAKE"): (
        ("ComplEx", "none", 0.5, 0.1),
        ("ComplEx", "none", 0.5, 0.9),
        ("DistMult", "none", 0.5, 0.7),
    ),
    ("WN18RR", "ComplEx"): (
        ("ComplEx", "none", 2.0, 0.7),
        ("ComplEx", "none", 0.5, 0.9),
        ("ComplEx", "none", 0.5, 0.9),
    ),
    ("WN18RR", "DistMult"): (
        ("ComplEx", "none", 2.0, 0.7),
        ("ComplEx", "none", 0.5, 0.9),
        ("ComplEx", "none", 0.5, 0.9),
    ),
    ("YAGO3-10", "RotatE"): (
        ("RotatE", "none", 0.5, 0.7),
        ("HAKE", "cbs", 0.5, 0.5),
        ("RotatE", "cbs", 0.5, 0.5),
    ),
    ("YAGO3-10", "HAKE"): (
        ("HAKE", "none", 0.1, 0.5),
        ("RotatE", "none", 0.5, 0.1),
        ("RotatE", "none", 0.5, 0.3),
    ),
}
"""What the paper selected on validation, for each variant."""


def compute_holdout_hash(kg: KnowledgeGraph) -> str:
    """Depends on the held-out triples' names, and not on their order or their file."""
    rows = ((split, *t) for split in ("valid", "test") for t in kg.get_named_triples(split))
    lines = sorted(map("\t".join, rows))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def identify_dataset(kg: KnowledgeGraph) -> str | None:
    """The name of the paper's data set that `kg` is, if any."""
    split_sizes = len(kg.train), len(kg.valid), len(kg.test)
    name, digest = _DATASETS_BY_SPLIT_SIZES.get(split_sizes, (None, None))
    return name if name and digest == compute_holdout_hash(kg) else None


def get_published_settings(dataset: str, model: str, variant: str = "freq") -> dict[str, Any]:
    """The settings of one cell of the paper's tables."""
    tuned_values = _TUNED_SETTINGS.get((dataset, model), _TUNED_SETTINGS[dataset, "RotatE"])
    return {
        **dict(zip(_DATASET_SETTING_NAMES, _DATASET_SETTINGS[dataset], strict=True)),
        **_MODEL_SETTINGS.get((dataset, model), {}),
        **dict(zip(_TUNED_SETTING_NAMES, tuned_values[_VARIANTS.index(variant)], strict=True)),
        "negative_mode": "independent",
        "optimizer": "dense",
        "regularize": "tables",
        "schedule": "drop",
        "validate_every": 10_000,
        "checkpoint_every": 2_000,
    }


def _get_paper_name(name: str) -> str:
    """A subclass takes the published settings of its base class."""
    return (name in MODELS and MODELS[name].paper_name) or name


def build_paper_preset(kg: KnowledgeGraph, overrides: dict[str, Any]) -> dict[str, Any]:
    """The published values for the model and variant in `overrides`."""
    dataset = identify_dataset(kg) or ""
    model = _get_paper_name(overrides.get("model", Settings.model))
    if (dataset, model) not in _TUNED_SETTINGS:
        dataset = "FB15k-237"
        message = "The paper has no settings for %s on this graph; using those of %s."
        log.warning(message, model, dataset)
    values = get_published_settings(dataset, model, overrides.get("variant", Settings.variant))
    sub_model = _get_paper_name(overrides.get("sub_model", values["sub_model"]))
    sub_dataset = dataset if (dataset, sub_model) in _TUNED_SETTINGS else "FB15k-237"
    sub_values = get_published_settings(sub_dataset, sub_model)
    # The paper trains its sub-models at full size, so ours follows a resized main model.
    for name in ("dim", "steps"):
        is_resized = overrides.get(name, values[name]) != values[name]
        values[f"sub_{name}"] = overrides[name] if is_resized else sub_values[name]
    return values
