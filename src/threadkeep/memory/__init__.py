"""Long-term memory: facts, entities and past turns."""

from threadkeep.memory.api import Memory, ModelMemory
from threadkeep.memory.records import (
    Entity,
    Extraction,
    Fact,
    Forgetting,
    Forgotten,
    Mention,
    Source,
)

__all__ = [
    "Entity",
    "Extraction",
    "Fact",
    "Forgetting",
    "Forgotten",
    "Memory",
    "Mention",
    "ModelMemory",
    "Source",
]
