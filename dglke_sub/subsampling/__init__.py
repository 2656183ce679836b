"""The method: counts, model frequencies and weights, as edge features of a DGL graph."""
