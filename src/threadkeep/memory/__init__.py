"""Long-term memory: facts, entities and past turns."""

from threadkeep.memory.api import Memory, ModelMemory
from threadkeep.memory.records import (
    Entity,
    Extraction,
    Fact,
    ForgetPreview,
    Forgetting,
    Forgotten,
    ForgottenWords,
    Mention,
    Source,
)

__all__ = [
    "Entity",
    "Extraction",
    "Fact",
    "ForgetPreview",
    "Forgetting",
    "Forgotten",
    "ForgottenWords",
    "Memory",
    "Mention",
    "ModelMemory",
    "Source",
]
