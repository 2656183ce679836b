"""Estimates the memory that training needs, and rejects settings that exceed it."""

import psutil
import torch

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph
from ..models import get_model_class
from ..runtime.cgroups import read_available_cgroup_bytes
from ..runtime.devices import choose_device
from ..runtime.process_group import DistributedContext, select_local_gpu
from ..settings import Settings
from .step import MAX_SCORES_PER_CHUNK

_BYTES_PER_PAIR = 48
"""A negative's id, mask, sort order, score and gradient, with their copies."""
_BYTES_PER_TRIPLE = 100
"""The weights, the sampler's triples and the indexes of known answers."""
_BYTES_PER_EDGE = 24
"""The DGL graph, if it is not yet built."""


def count_negatives(kg: KnowledgeGraph, settings: Settings) -> int:
    if settings.negative_mode != "all":
        return settings.negatives
    return max(int(side.type_starts.max()) for side in kg.schema.candidate_sets)


def estimate_required_bytes(
    kg: KnowledgeGraph, settings: Settings, context: DistributedContext
) -> int:
    model_class = get_model_class(settings.model)
    batch_size = min(settings.batch_size, len(kg.train))
    num_negatives, mode = count_negatives(kg, settings), settings.negative_mode
    num_pools = batch_size if mode == "independent" else min(batch_size, len(kg.schema.node_slices))
    num_ids = (2 + settings.nearby_negatives) * batch_size + num_pools * num_negatives
    local_rows = kg.num_entities // context.world_size
    buffer_rows = local_rows if settings.optimizer == "dense" else 2 * min(kg.num_entities, num_ids)
    # The table, Adam's moments, and the best model so far or a temporary copy.
    num_copies = 2 if settings.optimizer == "lean" else 4
    num_rows = num_copies * local_rows + buffer_rows + 16 * batch_size
    num_relations = kg.num_relations * (1 + settings.reciprocal)
    num_floats = num_rows * model_class.entity_parts * settings.dim
    num_floats += 6 * num_relations * model_class.get_relation_embedding_dim(settings.dim)
    num_pairs = batch_size * (num_negatives + settings.nearby_negatives)
    num_pairs += batch_size * num_relations * (settings.relation_prediction > 0)
    # Against all candidates, only the mask and the pools exist for the full batch at once.
    max_scores = MAX_SCORES_PER_CHUNK + num_pools * num_negatives if mode == "all" else num_pairs
    score_bytes = num_pairs + _BYTES_PER_PAIR * min(num_pairs, max_scores)
    bytes_per_triple = _BYTES_PER_TRIPLE + _BYTES_PER_EDGE * ("graph" not in vars(kg))
    return 4 * num_floats + score_bytes + bytes_per_triple * len(kg.train)


def get_available_bytes(device: torch.device, context: DistributedContext) -> int:
    """Return this worker's free memory. A machine's workers share host memory, but no GPU."""
    if device.type == "cuda":
        select_local_gpu()
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device.index)[0] + unused
    available: int = min([psutil.virtual_memory().available, *read_available_cgroup_bytes()])
    return available // context.local_world_size


def check_memory(kg: KnowledgeGraph, settings: Settings, context: DistributedContext) -> None:
    batch_size = min(settings.batch_size, len(kg.train))
    if context.world_size > min(batch_size, kg.num_entities):
        raise InputError(
            f"world_size={context.world_size} must not exceed the {batch_size:,} examples of a "
            f"batch (`batch_size`) or the {kg.num_entities:,} entities; start fewer processes"
        )
    device = choose_device(settings.device)
    required = estimate_required_bytes(kg, settings, context)
    if required > (available := get_available_bytes(device, context)):
        num_sharing = context.local_world_size if device.type == "cpu" else 1
        sharing = f" to each of this machine's {num_sharing} workers" * (num_sharing > 1)
        raise InputError(
            f"{settings.model} at dim {settings.dim:,} needs about {required / 1e9:,.1f} GB "
            f"of memory, but {available / 1e9:,.1f} GB are available on {device}{sharing}; "
            "lower `dim`, `batch_size` or `negatives`"
        )
    if batch_size * count_negatives(kg, settings) >= 2**31:
        raise InputError("`batch_size` times `negatives` must be below 2,147,483,648")
