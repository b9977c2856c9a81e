"""A plugin that shows each of an app's models the profile, and what bears on the user's message."""

from functools import partial

from google.adk.agents.callback_context import CallbackContext
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin
from google.genai import types

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.integrations.adk.memory import is_visible
from threadkeep.integrations.adk.names import Names
from threadkeep.integrations.owners import Owner
from threadkeep.integrations.recall import Line, RequestRecall
from threadkeep.recall.gather import Recall
from threadkeep.store.app import Store
from threadkeep.store.user import User


class RecallPlugin(BasePlugin):
    """Sends the user's profile and what bears on their message: `plugins=[RecallPlugin(store)]`.

    It follows each run's `user_id`. Give `user` only to carry groups that are not stored.
    """

    @checked
    def __init__(
        self, store: Store, *, user: str | User | None = None, options: Recall | None = None
    ) -> None:
        super().__init__("threadkeep_recall")
        self._owner, self._options = Owner(store, user), options

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> None:
        """Put the blocks of memory into the request. The session's events stay as they are."""
        session, contents = callback_context.session, llm_request.contents
        names = Names(self._owner.store, session.app_name)
        asked = {_text(e.content) for e in session.events if e.content and e.author == "user"}
        lines = [_line(content, asked) for content in contents]
        if lines and not any(line.role == "user" for line in lines):
            # A later agent of a workflow may be sent only what the one before it said.
            lines[0] = Line("user", lines[0].text)
        recall = RequestRecall(
            self._owner.view(session.user_id, "the run's user_id"),
            names.stored(session.id),
            lines,
            self._options,
            partial(is_visible, names),
        )
        for index, block in (await awaitable(recall.blocks)()).items():
            parts = [types.Part(text=block), *(contents[index].parts or ())]
            contents[index] = contents[index].model_copy(update={"parts": parts})


def _line(content: types.Content, asked: set[str]) -> Line:
    """ADK also sends instructions, results and other agents' words under the user's role."""
    text = _text(content)
    if content.role != "user":
        return Line("assistant", text)
    if any(part.function_response for part in content.parts or ()):
        return Line("tool", text)
    return Line("user" if text in asked else "system", text)


def _text(content: types.Content) -> str:
    return "\n".join(part.text for part in content.parts or () if part.text and not part.thought)
