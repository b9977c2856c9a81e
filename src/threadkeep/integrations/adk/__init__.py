"""Session, memory and artifact services, and automatic recall, for Google's ADK."""

from threadkeep.extras import needs_extra

with needs_extra("adk", "The ADK adapter"):
    from threadkeep.integrations.adk.artifacts import ArtifactService
    from threadkeep.integrations.adk.memory import MemoryService
    from threadkeep.integrations.adk.recall import RecallPlugin
    from threadkeep.integrations.adk.sessions import SessionService

__all__ = ["ArtifactService", "MemoryService", "RecallPlugin", "SessionService"]
