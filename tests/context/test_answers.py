import re

import pytest

from threadkeep import (
    Agent,
    Message,
    ModelError,
    ModelResponse,
    OutputError,
    Thinking,
    ToolCall,
    Usage,
)


def dump() -> str:
    return "".join(f"line {n}: {'the needle' if n == 9_000 else 'hay'}\n" for n in range(20_000))


def reading(**arguments):
    def answer(request):
        text = "\n".join(message.text for message in request.messages)
        id = re.search(r'(?:id="|of result )([\w-]+)', text)[1]
        return ToolCall("read_result", {"id": id, **arguments})

    return answer


def test_a_large_result_becomes_an_artifact_that_the_model_can_page_and_search(spy, session):
    spy.script = [ToolCall("dump"), reading(search="The Needle"), reading(offset=200_000)]
    preview, found, page = Agent(spy, tools=[dump]).run("go", session=session).tool_results
    assert len(preview.text) < 3_000 and "line 9000: the needle" in found.text
    header, _, text = page.text.partition("\n")
    assert text == dump()[200_000 : int(re.search(r"offset=(\d+)", header)[1])]
    assert [session.artifacts.load(a.name).text for a in session.artifacts.list()] == [dump()]
    assert len({repr(request.tools) for request in spy.requests}) == 1


def test_with_no_store_a_large_result_is_cut_and_can_still_be_searched(spy):
    spy.script = [ToolCall("dump"), reading(search="needle")]
    reply = Agent(spy, tools=[dump]).run("go")
    assert "line 9000: the needle" in spy.texts[-1] and reply.tool_results[0].text == dump()


def test_the_result_tool_reads_nothing_but_results(spy, session):
    session.artifacts.save("payroll.csv", "secret")
    spy.script = [[ToolCall("read_result", {"id": id}) for id in ("payroll.csv", 1, "999")]]
    reply = Agent(spy, tools=[dump]).run("go", session=session)
    assert [result.is_error for result in reply.tool_results] == [True] * 3


def test_a_wrong_output_is_corrected_outside_the_conversation(spy, session):
    spy.script = ["seven", '{"value": 7}']
    reply = Agent(spy, output=int).run("3 + 4?", session=session)
    assert reply.output == 7 and reply.usage.requests == 2 and "seven" in spy.texts[-1]
    assert [message.text for message in session.messages()] == ["3 + 4?", '{"value": 7}']
    assert session.context.request() == spy.requests[-1]


def test_an_output_that_stays_wrong_is_an_error(spy):
    with pytest.raises(OutputError, match="3 attempts"):
        Agent(spy, output=int).run("3 + 4?")


def test_a_call_that_was_cut_off_is_not_run(spy):
    def write(text: str = "") -> None:
        written.append(text)

    written, call = [], ToolCall("write", {"text": "half"})
    spy.script = [ModelResponse(Message("assistant", parts=[call]), truncated=True)]
    assert Agent(spy, tools=[write]).run("go").tool_results[0].is_error and not written


def test_a_cut_off_answer_is_kept_and_marked_but_thinking_alone_is_an_error(spy):
    messages = Message("assistant", "It is"), Message("assistant", parts=[Thinking("hm")])
    spy.script = [ModelResponse(message, truncated=True) for message in messages]
    reply = Agent(spy).run("go")
    assert reply.text == "It is" and reply.context.truncated
    with pytest.raises(ModelError, match="max_output_tokens"):
        Agent(spy).run("go")


def test_an_empty_answer_is_stored_and_never_sent(spy, session):
    spy.script = [""]
    assert [Agent(spy).run(text, session=session).text for text in ("one", "two")] == ["", "OK"]
    assert spy.texts == ["one", "two"]


@pytest.mark.parametrize(
    "fields",
    [
        ["Hi"],
        [Message("user", "Hi")],
        [Message("assistant", "Hi"), {"input_tokens": 1}],
        [Message("assistant", "Hi"), Usage(1.5, 2)],
        [Message("assistant", "Hi"), Usage(None, None)],
    ],
)
def test_a_malformed_response_fails_its_own_turn_only(spy, session, fields):
    spy.script = [lambda request: ModelResponse(*fields)]
    with pytest.raises(ModelError, match="must be a"):
        Agent(spy).run("one", session=session)
    assert Agent(spy).run("two", session=session).usage == session.usage
