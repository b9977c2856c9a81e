"""The one ranker, for turns, facts, entities and documents. docs/ranking.md explains it.

Its names, and numpy with them, load on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
