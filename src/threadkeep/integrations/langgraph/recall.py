"""A step before a chat model that adds the profile, and what bears on the user's message."""

from collections.abc import Mapping

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.errors import InvalidInputError
from threadkeep.integrations.langgraph.messages import role_of
from threadkeep.integrations.langgraph.users import Users
from threadkeep.integrations.recall import Line, RequestRecall, text_in, with_block
from threadkeep.recall.gather import Recall
from threadkeep.store.app import Store
from threadkeep.store.user import User

_Input = LanguageModelInput | Mapping[str, LanguageModelInput]


@checked
def recall(
    store: Store, *, user: str | User | None = None, options: Recall | None = None
) -> Runnable[_Input, list[BaseMessage]]:
    """Sends the user's profile and what bears on their message: `model = recall(store) | model`.

    It takes what a chat model takes, or a state with `messages`, and finds its user as the
    `Checkpointer` does. The graph's state never holds what was recalled.
    """
    users = Users(store, user)

    def add_recall(given: _Input, config: RunnableConfig) -> list[BaseMessage]:
        view = users.view(users.of(config))
        if not view.scope.user and (options is None or options.memory):
            raise InvalidInputError(
                "Recall needs a user. Give `user_id` in the run's context or `configurable`, or "
                "pass user=. For the app's documents alone, pass options=Recall(memory=False)."
            )
        messages, thread = _messages(given), config.get("configurable", {}).get("thread_id")
        lines = [Line(role_of(vars(message)), text_in(message.content)) for message in messages]
        session = None if thread is None else str(thread)
        for index, block in RequestRecall(view, session, lines, options).blocks().items():
            content = with_block(block, messages[index].content, "text")
            messages[index] = messages[index].model_copy(update={"content": content})
        return messages

    return RunnableLambda(add_recall, awaitable(add_recall), name="threadkeep_recall")


def _messages(given: _Input) -> list[BaseMessage]:
    given = given["messages"] if isinstance(given, Mapping) else given
    if isinstance(given, PromptValue):
        return list(given.to_messages())
    return convert_to_messages([given] if isinstance(given, str) else given)
