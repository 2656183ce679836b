"""5-way 1-shot matching: which of five supports has the same relation as the query?"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.schema import Ids
from .text_view import SimilarityView

NUM_WAYS = 5
_NUM_EPISODES = 5000
_EPISODES_PER_CHUNK = 250


def sample_episodes(triples: Ids, samples: Ids, seed: int = 0) -> Ids:
    """Rows of a query, its true support and the other supports; fewer with under five relations.

    Relations are equally likely. A query shares no entity with a support, since a shared name
    would make the match trivial. There are no rows if no episode is possible.
    """
    rng = np.random.default_rng(seed)
    samples = samples[np.argsort(triples[samples, 1], kind="stable")]
    _, starts, sizes = np.unique(triples[samples, 1], return_index=True, return_counts=True)
    way_count = min(NUM_WAYS, len(sizes))
    if way_count < 2:
        return np.empty((0, 1 + NUM_WAYS), np.int64)
    classes = np.empty((8 * _NUM_EPISODES, 0), np.int64)
    for way in range(way_count):
        index = rng.integers(len(sizes) - way, size=len(classes))
        for selected in np.sort(classes, axis=1).T:
            index += index >= selected
        classes = np.column_stack([classes, index])
    classes = np.column_stack([classes[:, 0], classes])
    episodes = samples[starts[classes] + rng.integers(sizes[classes])]
    endpoints = triples[episodes][..., ::2]
    overlaps = (endpoints[:, :1, :, None] == endpoints[:, 1:, None]).any(axis=(1, 2, 3))
    return episodes[~overlaps][:_NUM_EPISODES]


@torch.no_grad()
def compute_similarities(view: SimilarityView, episodes: Ids) -> Tensor:
    """(episodes, ways): each query against its supports."""
    view.prepare_inference(episodes)
    chunks = np.split(episodes, range(_EPISODES_PER_CHUNK, len(episodes), _EPISODES_PER_CHUNK))
    return torch.cat([view(chunk[:, :1], chunk[:, 1:])[:, 0] for chunk in chunks])


def compute_episode_accuracy(scores: Tensor) -> NDArray[np.float64]:
    """1 for each episode whose true support is the most similar. A tie of n counts 1 / n."""
    is_top = scores >= scores.amax(1, keepdim=True) - 1e-7
    return (is_top[:, 0] / is_top.sum(1).clamp_min(1).double()).numpy()
