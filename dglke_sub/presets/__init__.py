"""Complete settings from a preset, the graph and the user's overrides."""
