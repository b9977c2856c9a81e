import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from threadkeep import (
    File,
    InvalidInputError,
    Message,
    Thinking,
    ToolCall,
    ToolResult,
    from_anthropic,
    from_openai,
    to_anthropic,
    to_openai,
)

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}}
TEXT = {"type": "text", "text": "Hello \0 é"}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}}
RESULT = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "rain"}
SAID = [
    TEXT,
    TEXT | {"cache_control": {"type": "ephemeral"}},
    IMAGE,
    {"type": "image", "source": {"type": "file", "file_id": "f"}},
    {"type": "document", "source": {"type": "url", "url": "https://a.example/a"}, "title": "A"},
    {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "x"}},
]
ANSWERED = [
    TEXT | {"citations": [{"type": "char_location", "cited_text": "x"}]},
    CALL,
    {"type": "thinking", "thinking": "Hm", "signature": "s"},
    {"type": "redacted_thinking", "data": "c2VjcmV0"},
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
]
RESULTS = [
    RESULT,
    RESULT | {"is_error": True},
    RESULT | {"is_error": False, "content": []},
    *(RESULT | {"content": blocks} for blocks in ([TEXT], [TEXT, TEXT], [TEXT, IMAGE], [IMAGE])),
]


def some(blocks, least=1):
    return st.lists(st.sampled_from(blocks), min_size=least, max_size=3)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.just("Hi") | some(SAID), some(ANSWERED), some(RESULTS), some(SAID, 0))
def test_a_list_comes_back_as_it_went_in(question, answer, results, more):
    roles, contents = ("user", "assistant") * 2, (question, answer, results + more, "Done.")
    items = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=True)]
    assert to_anthropic(from_anthropic(items)) == items


def test_tool_calls_and_results_cross_between_the_two_formats():
    items = [{"role": "assistant", "content": [CALL]}, {"role": "user", "content": [RESULT]}]
    crossed = to_openai(from_anthropic(items))
    assert crossed[1] == {"role": "tool", "tool_call_id": "toolu_1", "content": "rain"}
    assert to_anthropic(from_openai(crossed)) == items
    with pytest.raises(InvalidInputError, match=r"Message 1: .*Use from_anthropic"):
        from_openai(items)
    with pytest.raises(InvalidInputError, match="Use from_openai"):
        from_anthropic(crossed)


def test_what_anthropic_would_refuse_is_mended():
    messages = [
        Message("user", " ", [File("audio/wav", b"x", name="a.wav")]),
        Message("assistant", parts=[Thinking("Another's", "s"), ToolCall("f", "{cut", "f:0")]),
        Message("tool", parts=[ToolResult("f:0", {"a": 1})]),
    ]
    user, answer, result = (item["content"] for item in to_anthropic(messages))
    assert user == [{"type": "text", "text": "[A file of type audio/wav: a.wav]"}]
    assert answer == [CALL | {"id": "f_3a0", "name": "f", "input": {"INVALID_JSON": "{cut"}}]
    assert result == [RESULT | {"tool_use_id": "f_3a0", "content": '{"a":1}'}]
