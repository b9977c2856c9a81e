import base64

import pytest
from hypothesis import given, settings

from tests.support.mutations import mutated
from threadkeep import (
    File,
    InvalidInputError,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    from_openai,
    to_openai,
)
from threadkeep.messages import decode_message, encode_message

PNG = b"\x89PNG\r\n"
PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"q": "é"}'}}
CONVERSATION = [
    {"role": "developer", "content": "Be brief."},
    {
        "role": "user",
        "name": "ada",
        "content": [
            {"type": "text", "text": "What is this?", "cache_control": {"type": "ephemeral"}},
            {"type": "image_url", "image_url": {"url": PNG_URL, "detail": "low"}},
            {"type": "image_url", "image_url": {"url": "https://example.com/a.png?size=2"}},
            {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "mp3"}},
            {"type": "file", "file": {"file_id": "file-1"}},
        ],
    },
    {"role": "assistant", "content": None, "refusal": None, "tool_calls": [CALL], "weight": 0},
    {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "a cat"}]},
    {"role": "assistant", "function_call": {"name": "old", "arguments": "not json"}},
    {"role": "function", "name": "old", "content": "done"},
    {"role": "assistant", "content": ""},
]


def test_a_list_becomes_typed_parts():
    system, user, call, result, old_call, old_result, _ = from_openai(CONVERSATION)
    assert (system.role, user.name) == ("system", "ada")
    assert user.parts[:4] == (
        Text("What is this?"),
        File("image/png", PNG),
        File("image/png", url="https://example.com/a.png?size=2"),
        File("audio/mpeg", bytes(3)),
    )
    assert call.parts == (ToolCall("look", {"q": "é"}, "c1"),)
    assert result.parts == (ToolResult("c1", "a cat"),)
    assert old_result.tool_results[0].call_id == old_call.tool_calls[0].id
    assert "iVBOR" not in str(user.extra)


def test_a_list_comes_back_from_a_session_as_it_went_in(store):
    store.session("s").append(*from_openai(CONVERSATION))
    assert to_openai(store.session("s").messages()) == CONVERSATION


def test_plain_messages_carry_nothing_extra():
    assert from_openai([{"role": "user", "content": "hi"}]) == [Message("user", "hi")]


@settings(max_examples=400)
@given(mutated(CONVERSATION))
def test_any_list_is_refused_clearly_or_comes_back_exactly(items):
    try:
        messages = from_openai(items)
    except InvalidInputError as error:
        assert str(error).startswith("Message ")
    else:
        assert to_openai(decode_message(encode_message(m, 0)) for m in messages) == items


def test_our_own_messages_become_a_valid_list():
    messages = [
        Message(
            "assistant", parts=[Thinking("hm", "sig"), Text("Looking."), ToolCall("f", id="a")]
        ),
        Message("tool", parts=[ToolResult("a", {"n": 1}), ToolResult("b", "x")]),
        Message("assistant", parts=[Opaque("another provider", {})]),
    ]
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    assert to_openai(messages) == [
        {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": '{"n":1}'},
        {"role": "tool", "tool_call_id": "b", "content": "x"},
    ]


def test_the_sdks_own_message_objects_are_taken():
    from openai.types.chat import ChatCompletionMessage

    item = {"role": "assistant", "content": None, "tool_calls": [CALL]}
    assert to_openai(from_openai([ChatCompletionMessage.model_validate(item)])) == [item]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ("hello", "must be an object"),
        ({"content": "x"}, "no `role`"),
        ({"role": "narrator", "content": "x"}, "'narrator'"),
        ({"role": "user", "body": "x"}, "no `content`"),
        ({"role": "assistant", "tool_calls": [{}]}, "function.name"),
    ],
)
def test_a_bad_message_is_named_by_its_number(item, cause):
    with pytest.raises(InvalidInputError, match=f"Message 2: .*{cause}"):
        from_openai([CONVERSATION[0], item])
