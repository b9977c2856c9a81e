"""Collections that are too large for the cache.

Candidates come from a mirror, which stores the items in blocks, and from a scan of whatever it does
not cover. They are then loaded and ranked like any cached collection.

Every filter is applied to the whole collection first. Adding documents extends the mirror, and a
search that finds it behind does so in the background. A change or an erasure deletes the blocks of
its items in the same transaction, and they are built again.
"""
