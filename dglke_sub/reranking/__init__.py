"""A second stage that reorders each query's shortlist with evidence from the graph."""
