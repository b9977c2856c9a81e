from pydantic_ai import Agent, messages
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.models.function import FunctionModel

from threadkeep.integrations import pydantic_ai as adapter

__all__ = ["ConversationConflict", "InMemoryConversationStore", "adapter"]


def weather(city: str) -> str:
    return f"Sunny in {city}"


async def run(store, text, *, id="c", stream=False, **options):
    """One saved turn, whose model calls a tool for "Weather?". Returns what each call was sent."""
    calls = []

    def model(sent, info):
        calls.append([getattr(part, "content", None) for item in sent for part in item.parts])
        if calls[-1][-1] == "Weather?":
            return messages.ModelResponse([messages.ToolCallPart("weather", {"city": "Oslo"}, "c")])
        return messages.ModelResponse([messages.TextPart(f"Saw {len(sent)}")])

    async def streamed(sent, info):
        for word in model(sent, info).text.partition(" "):
            yield word

    agent = Agent(FunctionModel(model, stream_function=streamed), tools=[weather], **options)
    conversation = await store.load(id) or Conversation(conversation_id=id)
    if stream:
        async with agent.run_stream(text, conversation=conversation) as result:
            await result.get_output()
        await store.save(result.result)
    else:
        await store.save(await agent.run(text, conversation=conversation))
    return calls
