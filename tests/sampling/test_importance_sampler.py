import numpy as np
import pytest
import torch

import dglke_sub as ks


@pytest.mark.parametrize("pool_size", [7, 400])
@pytest.mark.parametrize("side", [ks.TAIL, ks.HEAD])
def test_importance_weights_are_unbiased(synthetic_kg, side, pool_size):
    sampler, num_batches = ks.EdgeSampler(synthetic_kg.graph, pool_size, loss="softmax"), 400
    eids = np.unique(sampler.triples[:, 1], return_index=True)[1]
    totals = torch.zeros(len(eids), synthetic_kg.num_entities)
    for index in range(num_batches):
        batch = sampler.sample_step_batch(eids, 2 * index + side)
        assert torch.equal(batch.mask, batch.negatives != batch.answers[:, None])
        totals.scatter_add_(
            1, batch.negatives, batch.pools.log_weights[batch.pools.pool_index].exp()
        )
    candidates = synthetic_kg.schema.candidate_sets[side]
    for total, relation in zip(totals / num_batches, batch.relations, strict=True):
        members = candidates.get_members(candidates.candidate_set_index[relation])
        assert total.nonzero().flatten().tolist() == members.tolist()
        assert total[members].mean() == pytest.approx(1, abs=0.03)
        assert (total[members] - 1).abs().mean() < (0.25 if pool_size == 7 else 0.03)
