"""How often `compare`'s 95% interval holds the true difference in MRR, by simulation.

Ranks are log-normal, with effects of the triple, the triple under a method, the seed and noise.
Both methods have the same distribution, so the true difference is 0.
"""

import numpy as np

from dglke_sub.experiments.comparison import compute_seed_interval

NUM_TRIPLES, NUM_SIMULATIONS = 1000, 1000


def simulate_coverage(seed_counts: tuple[int, int], seed_std: float) -> tuple[float, float]:
    """Return the coverage of the interval, and that of one over triples only."""
    rng, hits = np.random.default_rng(0), []
    for _ in range(NUM_SIMULATIONS):
        difficulty, groups = rng.normal(1.5, 2, NUM_TRIPLES), []
        for size in seed_counts:
            effects = rng.normal(0, 0.5, NUM_TRIPLES) + rng.normal(0, seed_std, (size, 1))
            log_ranks = difficulty + effects + rng.normal(0, 0.5, effects.shape)
            groups.append(1 / np.ceil(np.exp(log_ranks)))
        low, high = compute_seed_interval(*groups)
        differences = groups[1].mean(0) - groups[0].mean(0)
        margin = 1.96 * differences.std(ddof=1) / NUM_TRIPLES**0.5
        hits.append((low <= 0 <= high, abs(differences.mean()) <= margin))
    with_seeds, without_seeds = np.mean(hits, axis=0)
    return with_seeds, without_seeds


if __name__ == "__main__":
    print("seeds   seed std  seeds and triples  triples only")
    for counts in ((1, 3), (2, 2), (3, 3), (5, 5)):
        for std in (0, 0.05, 0.2):
            print(f"{counts}  {std:8}  %17.3f  %12.3f" % simulate_coverage(counts, std))
