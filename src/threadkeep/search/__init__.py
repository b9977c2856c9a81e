"""The one search engine, for turns, facts, entities and document chunks.

Owners write `items` inside their own transactions. An `Index` embeds them later, keeps hot
collections in memory, and hands candidates to the ranker.
"""

from threadkeep.search import items
from threadkeep.search.index import Index, IndexStatus
from threadkeep.search.item_format import Collection, Filter, Group, Item

__all__ = ["Collection", "Filter", "Group", "Index", "IndexStatus", "Item", "items"]
