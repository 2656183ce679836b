"""Train an R-GCN encoder in your own loop, with dglke_sub's weights, sampler, decoder and loss."""

import dglke_sub as ks  # isort: skip  (on Python 3.12 it must come before dgl)

import dgl
import numpy as np
import torch
from dgl.nn import RelGraphConv
from torch import nn


class Encoder(nn.Module):
    """One R-GCN layer over the training edges and their reverses."""

    def __init__(self, g, dim):
        super().__init__()
        flat = dgl.to_homogeneous(g)  # Numbers the nodes type by type, as the sampler does.
        (heads, tails), types = flat.edges(), flat.edata[dgl.ETYPE]
        etype_count = len(g.canonical_etypes)
        endpoints = torch.cat([heads, tails]), torch.cat([tails, heads])
        self.graph = dgl.graph(endpoints, num_nodes=g.num_nodes())
        self.types = torch.cat([types, types + etype_count])
        self.norm = 1 / self.graph.in_degrees()[endpoints[1], None]
        self.features = nn.Parameter(0.1 * torch.randn(g.num_nodes(), dim))
        self.layer = RelGraphConv(dim, dim, 2 * etype_count)

    def forward(self):
        # Dropping edges keeps the encoder from merely copying the links it is asked about.
        norm = nn.functional.dropout(self.norm, 0.5, self.training)
        return self.layer(self.graph, self.features, self.types, norm, presorted=True)


def main(epochs=12):
    torch.manual_seed(0)
    np.random.seed(0)  # DGL's DataLoader shuffles with NumPy.
    kg = ks.synthetic_graph(people=400)
    g = kg.graph
    ks.add_weights(g, "cbs", variant="freq")

    encoder, decoder = Encoder(g, dim=32), ks.DistMult(g.etypes, dim=32)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=0.02)
    sampler = ks.EdgeSampler(g, negatives=32)
    edges = torch.arange(g.num_edges())
    loader = dgl.dataloading.DataLoader(g, edges, sampler, batch_size=512, shuffle=True)
    for _ in range(epochs):
        for batch in loader:
            positive, negative = decoder(batch, encoder())
            loss = ks.sigmoid_loss(positive, negative, batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    # With the encoder's output as its entity table, the decoder ranks and predicts like any run.
    decoder.entity_embedding = nn.Parameter(encoder.eval()().detach())
    run = ks.Run(decoder, kg)
    print(metrics := run.evaluate("test"))
    return metrics


if __name__ == "__main__":
    main()
