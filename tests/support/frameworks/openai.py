import asyncio

import agents
from agents.testing import ScriptedModel, assistant_message, function_call

from threadkeep.integrations import openai_agents as adapter

__all__ = ["ScriptedModel", "adapter", "agents", "assistant_message", "function_call"]


@agents.function_tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}"


def run(session, text, *steps, tools=(weather,), stream=False, **options):
    """Run a turn whose model takes these steps, and return what each of its calls was sent."""
    model = ScriptedModel([[assistant_message(s) if isinstance(s, str) else s] for s in steps])
    agent = agents.Agent(name="agent", model=model, tools=list(tools))

    async def turn():
        if not stream:
            return await agents.Runner.run(agent, text, session=session, **options)
        result = agents.Runner.run_streamed(agent, text, session=session, **options)
        assert [event async for event in result.stream_events()]
        return result

    assert asyncio.run(turn()).final_output == steps[-1]
    return [call.input for call in model.calls]
