"""A conversation store, and a capability that adds recall, for pydantic-ai."""

from threadkeep.extras import needs_extra

with needs_extra("pydantic-ai", "The pydantic-ai adapter"):
    from threadkeep.integrations.pydantic_ai.conversations import ConversationStore
    from threadkeep.integrations.pydantic_ai.recall import RecallCapability

__all__ = ["ConversationStore", "RecallCapability"]
