"""A ready tool with which a model keeps the memory of the user whom it is talking to."""

from typing import Literal

from threadkeep.agent.tools import ToolContext, tool
from threadkeep.context.evidence import evidence_of
from threadkeep.context.recall import MEMORY_TOOL, as_result
from threadkeep.errors import InvalidInputError
from threadkeep.memory.for_models import HIT_CHARACTERS, ModelMemory
from threadkeep.values import Json


# A repeat of any action changes nothing, so a call may be run again after a crash.
@tool(name=MEMORY_TOOL, repeatable=True)
def memory_tool(
    context: ToolContext,
    action: Literal["save", "search", "correct", "forget"],
    text: str = "",
    id: str = "",
    key: str = "",
    category: str = "",
) -> Json:
    """Your long-term memory of this user, kept across conversations.

    save: remember `text`, one lasting fact in a sentence that stands alone. For something that
    has one value at a time, give a `key` such as "home_city": saving under it again replaces it.
    search: find facts and past conversations by the words in `text`.
    correct: replace the words of the fact `id` with `text`.
    forget: withdraw the fact `id`.
    Search to learn a fact's id. One that shows no id is the application's, and cannot change.
    """
    session = context.session
    memory = ModelMemory((context.user or context.store).memory, session.key)
    if action != "forget" and not text.strip():
        raise InvalidInputError(f"{action} needs `text`.")
    if action in ("correct", "forget") and not id:
        raise InvalidInputError(f"{action} needs the fact's `id`. Search for it first.")
    match action:
        case "save":
            return memory.save(text, key, category)
        case "search":
            return as_result(evidence_of(hit, text, HIT_CHARACTERS) for hit in memory.hits(text))
        case "correct":
            return memory.correct(id, text)
        case "forget":
            return memory.forget(id)
