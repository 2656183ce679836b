"""Models trained by the paper's code, the RotatE authors' code or DGL-KE."""

import pickle
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..datasets.directories import find_id_maps, find_split_files, has_name_first
from ..datasets.id_maps import read_id_map
from ..datasets.loading import read_graph
from ..errors import InputError
from ..graph.id_mapping import map_ids
from ..graph.knowledge_graph import SPLITS, KnowledgeGraph
from ..models import get_model_class
from ..settings import Settings, validate_settings
from ..storage.atomic_files import read_json, translate_read_errors
from ..tables.roles import ReadOptions
from .model_factory import create_model
from .run import Run

_AUTHORS_MODELS = {name: name for name in ("TransE", "RotatE", "HAKE", "ComplEx", "DistMult")}
# DGL-KE's "TransE" uses the L2 norm, so it is not ours.
_DGLKE_MODELS = {"TransE_l1": "TransE"} | {name: name for name in ("RotatE", "ComplEx", "DistMult")}
IMPORTED_CONFIG_KEY = "imported"
"""The key under which a run's history holds the foreign configuration."""
_EMBEDDING_KEYS = {"entities": "entity_embedding", "relations": "relation_embedding"}


def import_run(source_directory: str | Path, data: str | Path, **reading_options: Any) -> Run:
    """Make a Run of another program's output directory.

    `data` is the directory it was trained on, whose id maps say which row is which name.
    Further keywords are those of `load`.
    """
    source_directory, data = Path(source_directory), Path(data)
    config_path, checkpoint_path = source_directory / "config.json", source_directory / "checkpoint"
    if not config_path.is_file():
        raise InputError(f"{source_directory} has no config.json of the paper's code or DGL-KE")
    config, has_checkpoint = read_json(config_path), checkpoint_path.is_file()
    with translate_read_errors(config_path, AttributeError):  # The JSON value may not be an object.
        name = config.get("model_name") or config["model"]
        models = _AUTHORS_MODELS if has_checkpoint else _DGLKE_MODELS
        if name not in models:
            note = " (DGL-KE's TransE uses the L2 norm)" if name.startswith("TransE") else ""
            raise InputError(
                f"cannot import the model {name}{note}; supported: {', '.join(models)}"
            )
        gamma, config_dim = config["gamma"], config.get("hidden_dim") or config["emb_size"]
    if has_checkpoint:
        state = _read_checkpoint(checkpoint_path)
    else:
        state = _read_arrays(source_directory, name)

    model_class = get_model_class(models[name])
    dim = state["entity_embedding"].shape[1] // model_class.entity_parts
    # Doubled tables keep the range of the configured dim. Only rotations depend on that range.
    if dim != config_dim and name == "HAKE":
        raise InputError(f"the tables do not have the configured dim of {config_dim}")
    if dim != config_dim and name == "RotatE":
        state["relation_embedding"] = state["relation_embedding"] * (config_dim / dim)
    if state["relation_embedding"].shape[1] != dim * model_class.relation_parts:
        raise InputError(f"the widths of the tables in {source_directory} do not fit {name}")

    types = reading_options.pop("types", None)
    files, id_maps, format_name = _find_data_files(data, config)
    options = ReadOptions(**reading_options)
    options = replace(options, columns=options.columns or format_name)
    kg = read_graph(files, id_maps, options, types)
    for table, key in _EMBEDDING_KEYS.items():
        if (path := id_maps.get(table)) is None:
            raise InputError(f"{data} has no {table}.dict or {table}.tsv to name the rows")
        name_first = has_name_first(path, format_name or options.columns)
        id_map = read_id_map(path, options.encoding, name_first, set(getattr(kg, table)))
        state[key] = state[key][_find_row_indices(kg, table, len(state[key]), id_map, path)]
    values = {"model": models[name], "dim": dim, "gamma": gamma, "subsampling": "none"}
    settings = Settings(**validate_settings(values))
    with translate_read_errors(source_directory, RuntimeError):
        state = {key: state[key] for key in (*_EMBEDDING_KEYS.values(), *model_class.options)}
        model = create_model(kg, settings, state)
    return Run(model, kg, settings, {IMPORTED_CONFIG_KEY: config})


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
    with translate_read_errors(path, TypeError):
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)["model_state_dict"]
        except (pickle.UnpicklingError, struct.error, EOFError, OSError, RuntimeError) as error:
            raise ValueError("it is not a checkpoint of plain tensors") from error
        return {key: state[key].float() for key in (*_EMBEDDING_KEYS.values(), *state)}


def _read_arrays(directory: Path, model: str) -> dict[str, Tensor]:
    state = {}
    for table in ("entity", "relation"):
        if len(paths := list(directory.glob(pattern := f"*_{model}_{table}.npy"))) != 1:
            raise InputError(f"{directory} needs a file named checkpoint, or one named {pattern}")
        with translate_read_errors(paths[0], EOFError):
            state[f"{table}_embedding"] = torch.from_numpy(np.load(paths[0])).float()
    return state


def _find_data_files(
    data: Path, config: dict[str, Any]
) -> tuple[dict[str, Path], dict[str, Path], str | None]:
    """Return the splits, the id maps and the format, as DGL-KE's `config` records them."""
    if not data.is_dir():
        raise InputError(f"{data} is no directory; pass the one that the model was trained on")
    id_maps = find_id_maps(data)
    for table, key in (("entities", "emap_file"), ("relations", "rmap_file")):
        if config.get(key) and (data / config[key]).is_file():
            id_maps[table] = data / config[key]
    format_name = config.get("format") if "udd_" in str(config.get("format")) else None
    paths = [data / name for name in (format_name and config.get("data_files")) or ()]
    paths = paths[2:] if str(format_name).startswith("udd_") else paths  # The maps come first.
    if paths and all(path.is_file() for path in paths):
        return dict(zip(SPLITS, paths, strict=False)), id_maps, format_name
    return find_split_files(data), id_maps, format_name


def _find_row_indices(
    kg: KnowledgeGraph, table: str, row_count: int, id_map: dict[int, str], path: Path
) -> Tensor:
    """Return the foreign row of each of our entities or relations."""
    if list(id_map) != list(range(row_count)):
        raise InputError(
            f"the model has {row_count:,} {table}, but {path} has {len(id_map):,}; "
            "is it other data?"
        )
    names: list[str] = getattr(kg, table)
    if (rows := map_ids(names, list(id_map.values()))).min() < 0:
        raise InputError(f"the triples name {names[rows.argmin()]!r}, which {path} lacks")
    return torch.from_numpy(rows)
