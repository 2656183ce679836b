"""Each module has `add_commands`, and imports nothing heavy until one of its commands runs."""
