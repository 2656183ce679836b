"""Loading graphs, id maps and queries from files, downloads and the synthetic generator."""
