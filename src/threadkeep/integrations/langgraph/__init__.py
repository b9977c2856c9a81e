"""A checkpointer, automatic recall and a searchable store for LangGraph."""

from threadkeep.extras import needs_extra

with needs_extra("langgraph", "The LangGraph adapter"):
    from threadkeep.integrations.langgraph.checkpointer import Checkpointer
    from threadkeep.integrations.langgraph.recall import recall
    from threadkeep.integrations.langgraph.store import MemoryStore

__all__ = ["Checkpointer", "MemoryStore", "recall"]
