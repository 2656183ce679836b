"""A weighting of one's own: edges between high-degree entities count less."""

import dglke_sub as ks


def inverse_degree(g):
    """Write `pos_weight` and `neg_weight` on the training graph."""
    degrees = dict.fromkeys(g.ntypes, 0)
    for etype in g.canonical_etypes:
        degrees[etype[0]] += g.out_degrees(etype=etype)
        degrees[etype[2]] += g.in_degrees(etype=etype)
    for etype in g.canonical_etypes:
        heads, tails = g.edges(etype=etype)
        weights = (degrees[etype[0]][heads] + degrees[etype[2]][tails]) ** -0.5
        g.edges[etype].data.update(pos_weight=weights, neg_weight=weights)


def main():
    run = ks.train(ks.synthetic_graph(), "RotatE", subsampling=inverse_degree)
    print(run.settings.subsampling, metrics := run.evaluate("test"))
    return metrics


if __name__ == "__main__":
    main()
