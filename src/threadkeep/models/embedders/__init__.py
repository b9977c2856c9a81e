"""Embedders turn text into vectors. `base.Embedder` is what the search index asks of one."""
