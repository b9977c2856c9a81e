"""Collections that are too large for the cache.

Candidates come from a mirror, which stores the items in blocks, and from a scan of whatever it does
not cover. They are then loaded and ranked like any cached collection.
"""
