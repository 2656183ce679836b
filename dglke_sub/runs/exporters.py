"""Embeddings in formats that other tools read."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..graph.knowledge_graph import KnowledgeGraph
from ..models import Model
from ..storage.atomic_files import create_directory_atomically, write_json

log = logging.getLogger(__name__)


def export_embeddings(model: Model, kg: KnowledgeGraph, output_directory: Path) -> None:
    """Row i of each array belongs to name i. `model.json` appears only in a complete export."""
    state = {name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}
    type_ids = kg.schema.get_node_types(np.arange(kg.num_entities))
    types = pa.array(list(kg.schema.node_slices)).take(type_ids)
    entity_columns = {"name": kg.entities, "type": types, "trained": kg.is_trained_entity}
    tables: dict[str, Any] = {"entities": (state.pop("entity_embedding"), entity_columns)}
    relations = np.split(state.pop("relation_embedding"), 1 + model.reciprocal)
    for stem, array in zip(("relations", "reciprocal_relations"), relations, strict=False):
        tables[stem] = array, {"name": kg.relations, "trained": kg.is_trained_relation}
    constants = {name: getattr(model, name) for name in ("dim", "gamma", "rho")}
    constants |= {name: value.squeeze().tolist() for name, value in state.items()}

    with create_directory_atomically(output_directory, "model.json") as directory:
        for stem, (array, columns) in tables.items():
            np.save(directory / f"{stem}.npy", array)
            names = json.dumps(columns["name"], ensure_ascii=False)
            (directory / f"{stem}.json").write_text(names, "utf-8")
            vectors = pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])
            table = pa.table(columns | {"embedding": vectors})
            pq.write_table(table, directory / f"{stem}.parquet", use_dictionary=["type"])
        write_json(directory / "model.json", {"model": type(model).__name__, **constants})
    for stem in ("entities", "relations"):
        if untrained_count := np.count_nonzero(np.logical_not(tables[stem][1]["trained"])):
            log.warning(
                f"{untrained_count:,} {stem} have no training triple, so their embeddings are "
                f"meaningless; the column 'trained' of {stem}.parquet marks them."
            )
