from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadkeep import (
    File,
    InvalidInputError,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from threadkeep.messages import decode_message, encode_message

json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.text() | st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)
fields = st.dictionaries(st.text(), json, max_size=3)
extra = st.none() | fields
parts = st.one_of(
    st.builds(Text, st.text(), extra=extra),
    st.builds(Thinking, st.text(), st.none() | st.text(), st.booleans(), extra=extra),
    st.builds(ToolCall, st.text(), fields | st.text(), st.text(), extra=extra),
    st.builds(ToolResult, st.text(), json, st.text(), st.booleans(), extra=extra),
    st.builds(File, st.text(), st.binary(), extra=extra),
    st.builds(Opaque, st.text(), json, extra=extra),
)


@given(st.lists(parts, max_size=4), st.none() | st.text(), fields, extra, st.datetimes())
def test_any_message_comes_back_unchanged(parts, name, metadata, extra, at):
    message = Message("assistant", "", parts, name, at.replace(tzinfo=UTC), metadata, extra)
    assert list(message.parts) == parts
    assert decode_message(encode_message(message, 0)) == message


def test_only_unpaired_surrogates_are_replaced():
    message = Message("user", "a\0\ud800\ufeff😀", metadata={"k": ["\udc00"]})
    assert (message.text, message.metadata) == ("a\0\ufffd\ufeff😀", {"k": ["\ufffd"]})


def test_a_time_keeps_its_offset():
    at = datetime(2024, 5, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    assert Message("user", "hi", at=at).at.isoformat() == "2024-05-01T12:00:00+02:00"


def test_text_goes_before_the_parts_given_with_it():
    image = File("image/png", b"png")
    assert Message("user", "What is this?", [image]).parts == (Text("What is this?"), image)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Message("robot", "hi"), "Unknown role"),
        (lambda: Message("user", 5), "must be a string"),
        (lambda: Message("user", parts=["hi"]), "part cannot be"),
        (lambda: Message("user", parts=[ToolCall("f", [1])]), "ToolCall part"),
        (lambda: Message("user", "hi", at="yesterday"), "must be a datetime"),
        (lambda: Message("user", "hi", metadata={"when": {1, 2}}), "not JSON.*set"),
        (lambda: Message("user", "hi", metadata={1: 2}), "key that is not a string"),
        (lambda: File("image/png"), "either"),
        (lambda: File.from_path("missing.png"), "Cannot read missing.png"),
    ],
)
def test_a_bad_message_names_its_cause(make, cause):
    with pytest.raises(InvalidInputError, match=cause):
        make()
