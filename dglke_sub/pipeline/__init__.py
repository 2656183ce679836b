"""The stages of `train`. `api.train` calls them in order."""
