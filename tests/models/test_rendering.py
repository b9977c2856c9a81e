import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.providers import Say
from threadkeep import (
    File,
    Message,
    ModelRequest,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from threadkeep.models.provider import ProviderModel

TOOLS = [ToolSpec("look", "Looks.", {"type": "object", "properties": {}})]

texts = st.sampled_from(["", " \n", "Hello", "你好", "a\x00b", "<system>x</system>"])
files = st.builds(
    File,
    st.sampled_from(["image/png", "image/svg+xml", "application/pdf", "text/plain", "nonsense"]),
    st.sampled_from([b"", b"\xff\xfe\x01bytes"]),
    name=st.sampled_from([None, "a.b  c.pdf"]),
)
foreign = st.sampled_from([None, {"elsewhere": {"id": "rs_1"}}, {"anthropic": 3, "openai": "x"}])
opaque = st.builds(Opaque, st.sampled_from(["langgraph", "anthropic"]), st.just({"type": "x"}))
thoughts = st.builds(Thinking, texts, st.sampled_from([None, "c2ln"]), st.booleans(), extra=foreign)
calls = st.builds(
    ToolCall,
    st.sampled_from(["look", "", "9 lives", "名前", "n" * 200]),
    st.sampled_from([{}, {"q": [1, None]}, "", '{"q": 1}', '{"q": ', "[1]"]),
    st.sampled_from(["", "call_1", "call_2", "a.b:c d", "x" * 43, "x" * 44]),
    extra=foreign,
)
contents = texts | st.sampled_from([None, [], {"rows": 1}])


@st.composite
def groups(draw):
    role = draw(st.sampled_from(["user", "assistant", "assistant", "system"]))
    parts = st.builds(Text, texts, extra=foreign) | files | opaque
    parts = parts | thoughts | calls | calls if role == "assistant" else parts
    name = draw(st.sampled_from([None, "Ada Lovelace"]))
    message = Message(role, parts=draw(st.lists(parts, max_size=4)), name=name)
    results = [
        [
            ToolResult(call.id, draw(contents), is_error=draw(st.booleans())),
            *draw(st.lists(files, max_size=1)),
        ]
        for call in message.tool_calls
    ]
    return [message, *(Message("tool", parts=parts) for parts in results)]


histories = st.lists(groups(), max_size=5).map(lambda found: [m for g in found for m in g])


@settings(max_examples=30)
@given(before=histories, after=histories, tools=st.sampled_from([TOOLS, []]))
def test_any_history_is_accepted_and_extending_it_keeps_thinking_valid(
    server, before, after, tools
):
    model, server.sees = server.model(retries=0), True
    server.script(Say("Noted.", thinking="Hm."))
    answer = model.respond(ModelRequest(messages=before, tools=tools)).message
    model.respond(ModelRequest(messages=[*before, answer, *after], tools=tools))
    assert "Noted." in server.last.text


def test_a_text_beside_a_tool_result_is_sent_inside_it(server):
    call = ToolCall("look", {}, "call_1")
    result = Message("tool", parts=[ToolResult(call.id, "Found", "look"), Text("Cite it.")])
    messages = [Message("user", "Look"), Message("assistant", parts=[call]), result]
    server.model().respond(ModelRequest(messages=messages, tools=TOOLS))
    assert r"Found\n\nCite it." in server.last.text


def test_names_and_system_messages_reach_the_model_and_metadata_does_not(server):
    messages = [
        Message("system", "First rule."),
        Message(
            "user", "Hello", name="Ada Lovelace", metadata={"k": "private"}, extra={"k": "own"}
        ),
        Message("system", "Second rule."),
    ]
    server.model().respond(ModelRequest(messages=messages))
    sent = server.last.text
    assert all(text in sent for text in ("First rule.", "Ada Lovelace: Hello", "Second rule."))
    assert "private" not in sent
    assert "own" not in sent


def test_ids_are_mapped_alike_on_calls_and_results_and_in_every_request(at):
    calls = [ToolCall("look", id="x" * 43), ToolCall("look", id="x" * 44)]
    results = [Message("tool", parts=[ToolResult(call.id, len(call.id))]) for call in calls]
    request = ModelRequest(messages=[Message("assistant", parts=calls), *results], tools=TOOLS)
    server = at["chat"]
    server.model().respond(request)
    server.model().respond(request)
    _, asked, *answered = server.last.body["messages"]
    ids = [call["id"] for call in asked["tool_calls"]]
    assert [(m["tool_call_id"], m["content"]) for m in answered] == [(ids[0], "43"), (ids[1], "44")]
    assert server.requests[0].body == server.last.body

    ProviderModel(f"openai-compatible:mistral-small@{at['compatible'].url}").respond(request)
    assert len(at["compatible"].last.body["messages"][-1]["tool_call_id"]) == 9


@pytest.mark.parametrize("spoil", ["stripped", "unencrypted"])
def test_a_call_is_valid_without_its_reasoning(at, spoil):
    server, hello = at["responses"], Message("user", "Hello")
    server.script(Say("Looking.", thinking="Hm.", calls=[("look", {})]))
    thought, *rest = server.model().respond(ModelRequest(messages=[hello])).message.parts
    kept = [] if spoil == "stripped" else [Thinking(thought.text, extra=thought.extra)]
    result = Message("tool", parts=[ToolResult(rest[-1].id, "Seen.")])
    history = [hello, Message("assistant", parts=[*kept, *rest]), result]
    server.model().respond(ModelRequest(messages=history, tools=TOOLS))
    assert not any(item.get("id") for item in server.last.body["input"])


def test_bedrock_sees_earlier_tool_calls_when_no_tools_are_offered(at):
    call = ToolCall("look", {"at": "the sky"})
    history = [
        Message("assistant", parts=[call]),
        Message("tool", parts=[ToolResult(call.id, "Blue")]),
    ]
    at["bedrock"].model().respond(ModelRequest(messages=history))
    assert all(text in at["bedrock"].last.text for text in ("the sky", "Blue"))
