"""Each provider's real SDK, against a loopback server that enforces that provider's rules."""

import base64
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgspec
import pytest

from tests.support.providers import APIS, Say
from threadkeep import Agent, File, Message, ModelRequest, Thinking, ToolCall, ToolResult, ToolSpec
from threadkeep.errors import ModelError, ThinkingBindingError
from threadkeep.models.dialects import tool_name
from threadkeep.threads import Cancelled, Task

HELLO = [Message("user", "Hello")]
ADD = ToolSpec("add", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}})
PNG = File("image/png", b"\x89PNG\r\n\x1a\npixels", name="chart.png")
THINKERS = ["responses", "anthropic", "gemini", "bedrock"]


@dataclass
class City:
    name: str
    population: int


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def ask(server, messages=HELLO, on_delta=None, **fields):
    # With no limit on its output, a call to Claude is always streamed.
    request = ModelRequest(messages=messages, **{"max_output_tokens": 4000, **fields})
    return server.model().respond(request, on_delta)


def holds(server, data):
    encodings = (base64.b64encode, base64.urlsafe_b64encode)
    return any(encode(data).decode() in server.last.text for encode in encodings)


def test_an_agent_runs_parallel_tools_and_counts_usage(server):
    calls = [("add", {"a": 1, "b": 20}), ("add", {"a": 300, "b": 4000})]
    server.script(Say(thinking="Two sums.", calls=calls), "Done.")
    reply = Agent(server.model(), instructions="Be exact.", tools=[add]).run("Add")
    assert reply.text == "Done."
    assert all(text in server.last.text for text in ('"21"', '"4300"', "Be exact."))
    assert reply.usage.input_tokens == sum(seen.input_tokens for seen in server.requests)
    assert reply.usage.requests == 2


def test_a_streamed_response_is_stored_like_a_blocking_one(server, monkeypatch):
    monkeypatch.setattr(server, "new_id", lambda prefix: f"{prefix}_1")
    thinking = ["First thought. ", b"", "Second thought."]
    for say in (
        Say("Two words.", thinking),
        Say("So: ", thinking, [("add", {"a": 1, "b": "x y"})]),
    ):
        deltas = []
        server.script(say, say)
        streamed = ask(server, on_delta=deltas.append, tools=[ADD])
        assert streamed == ask(server, tools=[ADD])
        thoughts = [part.text for part in streamed.message.parts if isinstance(part, Thinking)]
        assert "".join(d.text for d in deltas if d.kind == "text") == say.text
        assert "".join(d.text for d in deltas if d.kind == "thinking") == "".join(thoughts)


@pytest.mark.parametrize("api", THINKERS)
def test_signatures_survive_a_restart(server, open_store):
    server.script(Say(thinking=["Hm.", b"", "Ah."], calls=[("add", {"a": 1, "b": 2})]), "3")
    agent = Agent(server.model(), tools=[add], recall=False)
    agent.run("Add", session=open_store().session("s"))
    replayed = server.last.body
    agent.run("Thanks", session=open_store().session("s"))
    field = next(name for name in ("input", "contents", "messages") if name in replayed)
    assert server.last.body[field][1] == replayed[field][1]
    assert any(word in json.dumps(replayed[field][1]) for word in ("ignature", "encrypted"))
    assert "skip_thought" not in server.last.text
    assert not server.rejections


def test_a_session_changes_provider_on_every_turn(at, store):
    session = store.session("s")
    for turn, api in enumerate([*APIS, "compatible", *reversed(APIS)]):
        calls = [("add", {"a": turn, "b": 1})]
        at[api].script(Say(thinking=f"secret of {api}.", calls=calls), Say(f"answer {turn}", "Hm."))
        Agent(at[api].model(), tools=[add], recall=False).run(f"question {turn}", session=session)
        sent = at[api].last.text
        assert all(f"answer {earlier}" in sent for earlier in range(turn))
        assert not any(f"secret of {other}." in sent for other in at if other != api)
        assert not at[api].rejections


def test_input_tokens_include_cached_ones(server, on_delta):
    history = [Message("user", "A long question. " * 500)]
    first = ask(server, history, on_delta)
    usage = ask(server, [*history, first.message, *HELLO], on_delta).usage
    assert usage.cached_tokens == server.last.cached_tokens > 2000
    assert usage.cache_write_tokens == server.last.cache_write_tokens
    assert usage.input_tokens == server.last.input_tokens


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
class TestClaude:
    def test_a_one_off_request_writes_no_cache(self, server):
        history = [Message("user", "Summarise this. " * 500)]
        assert ask(server, history, cache=False).usage.cache_write_tokens == 0
        assert ask(server, history).usage.cache_write_tokens > 0

    def test_the_cache_is_read_after_more_calls_than_a_marker_looks_back(self, server):
        server.default = Say(thinking="Hm.", calls=[("add", {"a": n}) for n in range(30)])
        history = [Message("user", "Many sums. " * 500)]
        for _ in range(3):
            calls = ask(server, history, instructions="Add.", tools=[ADD]).message
            history += [
                calls,
                *(Message("tool", parts=[ToolResult(c.id, 1)]) for c in calls.tool_calls),
            ]
        first, second, third = server.requests
        assert (second.cached_tokens, third.cached_tokens) == (
            first.input_tokens,
            second.input_tokens,
        )

    def test_thinking_after_a_changed_prefix_is_reported(self, server, on_delta):
        server.script(Say("Hi.", thinking="Hm."))
        history = [*HELLO, ask(server, instructions="Be brief.").message, *HELLO]
        ask(server, history, on_delta, instructions="Be brief.")
        with pytest.raises(ThinkingBindingError):
            ask(server, history, on_delta, instructions="Be long.")
        assert len(server.rejections) == 1

    def test_thinking_that_was_cut_off_is_kept_but_not_replayed(self, server, on_delta):
        server.script(Say(thinking="Half a", truncated=True))
        message = ask(server, on_delta=on_delta).message
        assert (message.parts[0].text, message.parts[0].complete) == ("Half a", False)
        ask(server, [*HELLO, message, *HELLO])
        assert "Half a" not in server.last.text

    @pytest.mark.filterwarnings("ignore:Model .* is deprecated")
    def test_an_older_models_thinking_budget_fits_the_room_for_output(self, server, monkeypatch):
        older = server.model_name.replace("haiku-5-5", "sonnet-4-6").replace("4-6", "4-5")
        monkeypatch.setattr(server, "model_name", older)
        request = ModelRequest(messages=HELLO, max_output_tokens=4000)
        assert server.model(thinking="high").respond(request).message.text == "OK."
        assert "budget_tokens" in server.last.text


def test_running_out_of_output_is_reported(server, on_delta):
    server.script(Say("Half a sen", truncated=True))
    assert ask(server, on_delta=on_delta, max_output_tokens=1357).truncated
    assert "1357" in server.last.text
    assert not ask(server, on_delta=on_delta).truncated


@pytest.mark.parametrize("api", ["chat", "responses", "gemini"])
def test_missing_usage_stays_unknown(server, on_delta):
    assert ask(server.script(Say("Hi.", usage=False)), on_delta=on_delta).usage is None


def test_a_refusal_is_an_error_and_not_an_empty_answer(server, on_delta):
    with pytest.raises(ModelError, match="declined") as raised:
        ask(server.script(Say(refused=True)), on_delta=on_delta)
    assert not raised.value.retryable


def test_an_empty_answer_does_not_break_the_next_request(server, on_delta):
    message = ask(server.script(Say()), on_delta=on_delta).message
    assert message.text == ""
    assert ask(server, [*HELLO, message, *HELLO]).message.text == "OK."


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_arguments_that_are_not_json_are_kept_as_a_string(server, on_delta):
    server.script(Say(calls=[("add", '{"a": ')]))
    assert ask(server, on_delta=on_delta, tools=[ADD]).message.tool_calls[0].arguments == '{"a": '


def test_a_tool_with_an_unusual_name_is_called_by_its_own(server):
    tool = ToolSpec("météo du jour", "", {"type": "object", "properties": {}})
    server.script(Say(calls=[(tool_name(tool.name), {})]))
    assert ask(server, tools=[tool]).message.tool_calls[0].name == tool.name
    assert tool_name(tool.name) in server.last.text


@pytest.mark.parametrize("gap", ["", " "])
def test_think_tags_within_an_answer_are_part_of_it(server, on_delta, gap):
    text = f"Write <think>{gap}this{gap}</think> there."
    assert ask(server.script(text), on_delta=on_delta).message.text == text


def test_an_open_models_leading_tags_are_its_thinking(at, on_delta):
    message = ask(at["compatible"].script("<think>Hm.</think>\n\nHi."), on_delta=on_delta).message
    assert [part.text for part in message.parts] == ["Hm.", "Hi."]
    assert message.text == "Hi."


def test_options_reach_the_provider(at):
    settings = {"top_p": 0.25, "extra_body": {"min_p": 0.125}}
    model = at["compatible"].model(temperature=0, thinking="low", settings=settings)
    model.respond(ModelRequest(messages=HELLO))
    body = at["compatible"].last.body
    assert (body["temperature"], body["top_p"], body["min_p"]) == (0, 0.25, 0.125)
    assert body["reasoning_effort"] == "low"


def test_only_our_instructions_are_sent(server):
    ask(server, instructions="Be.")
    assert server.last.input_tokens < 10


def test_openai_is_asked_to_store_nothing(at):
    ask(at["responses"])
    assert at["responses"].last.body["store"] is False


class TestStructuredOutput:
    ANSWER = '{"name": "Oslo", "population": 700000}'

    def test_the_provider_is_given_the_schema(self, server):
        reply = Agent(server.script(self.ANSWER).model(), output=City).run("Which?")
        assert reply.output == City("Oslo", 700000)
        assert re.search(r"json_?schema", server.last.text, re.IGNORECASE)
        assert "population" in server.last.text

    def test_it_works_together_with_tools(self, server):
        server.script(Say(calls=[("add", {"a": 1, "b": 2})]), self.ANSWER)
        reply = Agent(server.model(), output=City, tools=[add]).run("Which?")
        assert (reply.output, reply.text) == (City("Oslo", 700000), self.ANSWER)
        assert all("population" in seen.text for seen in server.requests)

    @pytest.mark.parametrize("api", ["compatible", "gemini"])
    def test_prose_is_asked_for_again_where_tools_exclude_a_schema(self, server, monkeypatch):
        monkeypatch.setattr(server, "model_name", server.model_name.replace("3-flash", "2.5-flash"))
        server.script("It is Oslo.", self.ANSWER)
        deltas, schema = [], msgspec.json.schema(City)["$defs"]["City"]
        response = ask(server, on_delta=deltas.append, tools=[ADD], output_schema=schema)
        assert response.message.text == "".join(delta.text for delta in deltas) == self.ANSWER
        assert response.usage.requests == 2
        assert "tools" not in server.last.body

    @pytest.mark.parametrize("api", ["anthropic", "bedrock"])
    def test_free_form_keys_are_not_lost_to_a_strict_schema(self, server):
        server.script('Here {it} is:\n```json\n{"value": {"a": 1}}\n```\nEnjoy!')
        assert Agent(server.model(), output=dict[str, int]).run("Count").output == {"a": 1}
        assert "json_schema" not in server.last.text


@pytest.mark.parametrize("api", APIS)
class TestFiles:
    def test_images_and_documents_are_sent(self, server):
        pdf = File("application/pdf", b"%PDF-1.4 report", name="Q3.final  report.pdf")
        ask(server, [Message("user", parts=[PNG, pdf])])
        assert holds(server, PNG.data)
        assert holds(server, pdf.data)

    def test_a_tool_may_return_a_file(self, server):
        calls = [ToolCall("add"), ToolCall("add")]
        results = [Message("tool", parts=[ToolResult(call.id, ""), PNG]) for call in calls]
        ask(server, [*HELLO, Message("assistant", parts=calls), *results], tools=[ADD])
        assert holds(server, PNG.data)

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
    def test_text_is_inlined_and_an_unreadable_file_is_named(self, server, encoding):
        text = "Le café est très apprécié à Genève, où l'été dure."
        files = [File("text/csv", text.encode(encoding)), File("x/zip", b"PK", name="a.zip")]
        ask(server, [Message("user", parts=files)])
        assert f"]\\n{text}\\n[" in server.last.text
        assert "a.zip (x/zip) is not shown" in server.last.text

    @pytest.mark.parametrize("kind", ["image/png", "application/pdf", "text/plain", "audio/wav"])
    def test_a_url_is_never_fetched_from_here(self, server, kind):
        for url in (server.url + "/file", server.url.replace("http", "https") + "/file"):
            ask(server, [Message("user", parts=[File(kind, url=url)])])
            assert url in server.last.text
        assert not server.rejections

    def test_more_files_than_the_provider_takes_do_not_fail_the_request(self, server):
        ask(server, [Message("user", parts=[PNG] * 25 + [File("application/pdf", b"%PDF")] * 7)])
        assert holds(server, PNG.data)


def test_a_refused_file_fails_its_own_turn_only(at):
    history = [Message("user", "Look", [PNG])]
    with pytest.raises(ModelError, match="image input is not supported"):
        ask(at["compatible"], history)
    assert ask(at["compatible"], [*history, *HELLO]).message.text == "OK."
    assert "chart.png (image/png) is not shown" in at["compatible"].last.text
    assert len(at["compatible"].requests) == 3


def test_one_model_serves_many_threads_at_once(server):
    everyone = threading.Barrier(50, timeout=30)

    def echo(seen):
        everyone.wait()
        return re.search(r"number \d+", seen.text)[0]

    server.default = echo
    with ThreadPoolExecutor(50) as pool:
        answers = pool.map(lambda n: ask(server, [Message("user", f"number {n}")]), range(50))
        assert [answer.message.text for answer in answers] == [f"number {n}" for n in range(50)]


def test_a_model_works_on_both_sides_of_a_fork(server):
    model, request = server.model(), ModelRequest(messages=HELLO)
    model.respond(request)
    if (child := os.fork()) == 0:
        try:
            os._exit(model.respond(request, lambda delta: None).message.text != "OK.")
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert model.respond(request).message.text == "OK."


def test_cancelling_stops_a_stream_that_has_stalled(server):
    hold, started = threading.Event(), threading.Event()
    server.script(Say("word " * 20, cut_after=10, hold=hold))
    task = Task(lambda: ask(server, on_delta=lambda delta: started.set()))
    assert started.wait(30)
    task.cancellation.request()
    stopped = task.wait(10)
    hold.set()
    assert stopped
    assert isinstance(task.error, Cancelled)
