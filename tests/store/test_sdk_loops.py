"""The manual's loop, with the real clients against servers that enforce each provider's rules."""

import pytest

from tests.support.providers import serve
from tests.support.providers.server import KEY, Say
from threadkeep import InvalidInputError, Message, ToolResult, from_anthropic, from_openai, tool

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
OPENAI_TOOL = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}
ANTHROPIC_TOOL = {"name": "weather", "description": "Looks up.", "input_schema": SCHEMA}


def weather(city: str) -> str:
    """Looks up."""
    return f"Rain in {city}"


def caller(api, server, stream=False):
    model = {"model": server.model_name.partition(":")[2]}
    if api == "chat":
        from openai import OpenAI

        chat = OpenAI(base_url=server.url, api_key=KEY).chat.completions
        create, streamed, final = chat.create, chat.stream, "get_final_completion"
        model |= {"stream_options": {"include_usage": True}} if stream else {}
    else:
        from anthropic import Anthropic

        messages = Anthropic(base_url=server.url, api_key=KEY).messages
        create, streamed, final = messages.create, messages.stream, "get_final_message"
        model |= {"thinking": {"type": "enabled", "budget_tokens": 1024}}

    def call(prepared):
        arguments = model | (prepared.for_openai() if api == "chat" else prepared.for_anthropic())
        if not stream:
            return create(**arguments)
        with streamed(**arguments) as events:
            return getattr(events, final)()

    return call


@pytest.mark.parametrize("api", ["chat", "anthropic"])
@pytest.mark.parametrize(
    ("given", "stream"), [(OPENAI_TOOL, False), (ANTHROPIC_TOOL, True), (tool(weather), False)]
)
def test_a_loop_keeps_instructions_memory_tools_and_usage(store, api, given, stream):
    ada = store.user("ada")
    ada.session("earlier").append(Message("user", "I am severely allergic to peanuts."))
    session = ada.session("s")
    session.append(Message("system", "Use metric units."))
    calls = [("weather", {"city": city}) for city in ("Oslo", "Bergen")]
    with serve(api) as server:
        server.script(Say(thinking=["Hm", b"secret"], calls=calls), "Wet.", "Welcome.")
        call = caller(api, server, stream)
        for text in ("Weather?", "Thanks."):
            session.append(Message("user", text))
            while True:
                prepared = session.context.prepare(instructions="Be concise.", tools=[given])
                prepared.save(call(prepared))
                if not (asked := session.messages(1)[0].tool_calls):
                    break
                results = [ToolResult(each.id, weather(**each.arguments)) for each in asked]
                session.append(Message("tool", parts=results))
    assert server.rejections == []
    for words in ("Be concise.", "metric", "peanuts", "Rain in Oslo", "Rain in Bergen", '"city"'):
        assert words in server.last.text
    assert ("redacted_thinking" in server.last.text) == (api == "anthropic")
    assert "parsed" not in server.last.text
    assert [m.text for m in session.messages() if m.role == "assistant"] == ["", "Wet.", "Welcome."]
    assert session.usage.input_tokens == sum(seen.input_tokens for seen in server.requests) > 0
    assert len(ada.usage().by_model) == 1


def test_the_sdks_own_objects_may_sit_inside_a_dict():
    from anthropic.types import TextBlock
    from openai.types.chat import ChatCompletionMessageFunctionToolCall as Call

    answer = {"role": "assistant", "content": [TextBlock(type="text", text="Hi", citations=None)]}
    assert from_anthropic([answer])[0].text == "Hi"
    call = Call(id="c", type="function", function={"name": "f", "arguments": "{}"})
    assert from_openai([{"role": "assistant", "tool_calls": [call]}])[0].tool_calls[0].name == "f"


def test_what_is_no_response_is_refused(store):
    store.session("s").append(Message("user", "Hi"))
    with pytest.raises(InvalidInputError, match="save the final completion"):
        store.session("s").context.prepare().save({"choices": [{"delta": {"content": "H"}}]})
