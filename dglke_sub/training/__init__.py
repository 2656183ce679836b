"""The training step, its losses and optimizer, and the loop."""
