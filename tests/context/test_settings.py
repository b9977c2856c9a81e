import pytest

from threadkeep import (
    Agent,
    ConfigError,
    HttpReranker,
    InvalidInputError,
    Message,
    RemoteEmbedder,
    Summarize,
)
from threadkeep.models.base import ToolSpec


def test_a_counter_may_return_fractions(spy, session, chat):
    session.append(*chat(30, 101))
    options = {"count_tokens": lambda text: len(text) / 4, "context_budget": 600}
    reply = Agent(spy, history=Summarize(spy), **options).run("one", session=session)
    assert isinstance(reply.context.used, int) and session.context.report() == reply.context
    assert spy.texts[0].startswith("<summary>")


def test_text_that_the_counter_refuses_does_not_break_the_session(spy, session):
    def count(text):
        if "<|endoftext|>" in text:
            raise ValueError("disallowed special token")
        return len(text.split())

    session.append(Message("user", "What is <|endoftext|>?"))
    assert Agent(spy, count_tokens=count).run("Well?", session=session).text == "OK"
    assert "<|endoftext|>" in spy.texts[0]


@pytest.mark.parametrize("count", [str.split, lambda text: None, lambda text: -1, lambda: 1])
def test_a_counter_that_does_not_count_is_refused_at_once(spy, count):
    with pytest.raises(ConfigError, match="count_tokens"):
        Agent(spy, count_tokens=count)


def test_prepare_takes_tools_from_any_iterable_and_names_bad_ones(session):
    session.append(Message("user", "Hello"))
    spec = ToolSpec("look", "Looks.", {"type": "object", "required": []})
    assert session.context.prepare(tools=iter([spec])).request.tools == [spec]
    for tools in (None, [len], [ToolSpec("look", "", {"a": object()})], [ToolSpec(1, "", {})]):
        with pytest.raises(InvalidInputError, match="ToolSpec" if tools else "must be a list"):
            session.context.prepare(tools=tools)


def test_a_timeout_that_is_no_number_is_refused_at_once():
    with pytest.raises(InvalidInputError, match="timeout"):
        HttpReranker("http://127.0.0.1:1", timeout="5")
    with pytest.raises(InvalidInputError, match="timeout"):
        RemoteEmbedder("ollama:m", timeout="5")
