import time
import traceback
from email.utils import formatdate

import pytest

from tests.support.programs import free_port, wait_until
from tests.support.providers import Fail, Say
from threadkeep import Message, ModelRequest
from threadkeep.errors import ContextOverflowError, ModelError
from threadkeep.threads import Cancelled, Task

REQUEST = ModelRequest(messages=[Message("user", "Hello there, how are you?")])


def failure_of(server, on_delta=None, **options):
    with pytest.raises(ModelError) as raised:
        server.model(**options).respond(REQUEST, on_delta)
    return raised.value


def test_passing_failures_are_retried_with_growing_waits(server, waits, on_delta):
    server.script(*(Fail(status, headers={}) for status in (408, 409, 429, 500, 529, 0)))
    assert server.model(retries=6).respond(REQUEST, on_delta).message.text == "OK."
    assert len(server.requests) == 7
    assert all(
        0.75 * most <= wait <= most for wait, most in zip(waits, [0.5, 1, 2, 4, 8, 8], strict=True)
    )


def test_an_outage_that_outlasts_the_retries_is_retryable(server, waits):
    server.default = Fail(503, "Down for repairs.")
    error = failure_of(server)
    assert (error.retryable, error.status, len(server.requests)) == (True, 503, 4)
    assert "Down for repairs" in str(error)


def test_the_wait_that_a_server_asks_for_is_kept(server, waits):
    asked = [
        {"retry-after-ms": "1500", "retry-after": "9"},
        {"retry-after": "7"},
        {"x-amz-retry-after": "250"},
        {"retry-after": formatdate(time.time() + 60, usegmt=True)},
    ]
    server.script(*(Fail(429, headers=headers) for headers in asked))
    server.model(retries=4).respond(REQUEST)
    assert waits[:3] == [1.5, 7, 0.25]
    assert 30 < waits[3] <= 60


def test_gemini_asks_for_its_wait_in_the_body(at, waits):
    at["gemini"].script(Fail(429, headers={}, code="14s")).model().respond(REQUEST)
    assert waits == [14]


@pytest.mark.parametrize(
    ("api", "fail"),
    [
        ("chat", Fail(429, code="insufficient_quota")),
        ("anthropic", Fail(429, code="enforced_spend_limit_reached")),
        ("gemini", Fail(429, code="GenerateRequestsPerDayPerProject")),
        ("gemini", Fail(400, "API key not valid.")),
        ("responses", Fail(429, headers={"retry-after": "3600"})),
        ("anthropic", Fail(500, headers={"x-should-retry": "false"})),
    ],
)
def test_what_a_short_wait_cannot_cure_fails_at_once_but_can_be_resumed(server, fail):
    assert failure_of(server.script(fail)).retryable
    assert len(server.requests) == 1


def test_a_bad_request_is_final_and_not_mistaken_for_overflow(server):
    error = failure_of(server.script(Fail(400, "tool id: string too long")))
    assert (type(error), error.retryable, len(server.requests)) == (ModelError, False, 1)


def test_overflow_has_its_own_error(server, on_delta):
    server.context_limit = 2
    assert type(failure_of(server, on_delta)) is ContextOverflowError
    assert len(server.requests) == 1


def test_a_key_that_the_server_quotes_stays_out_of_the_error(server, on_delta):
    key = "-".join(["wrong", "secret"])
    server.default = Fail(401, f"Incorrect API key provided: {key}")
    error = failure_of(server, on_delta, api_key=key)
    assert error.retryable
    assert server.key_variable in str(error)
    assert key not in "".join(traceback.format_exception(error))
    assert error.__context__ is None


def test_an_unreachable_server_is_named(server, waits):
    host = f"127.0.0.1:{free_port()}"
    error = failure_of(server, base_url=f"http://{host}", retries=1)
    assert (error.retryable, len(waits)) == (True, 1)
    assert host in str(error)


def test_a_stream_that_breaks_is_neither_an_answer_nor_shown_twice(server, waits):
    deltas = []
    server.script(Say("word " * 20, cut_after=10))
    assert failure_of(server, deltas.append).retryable
    assert 0 < len(deltas) <= 10
    assert len(server.requests) == 1


def test_a_stream_that_breaks_before_its_first_word_is_retried(server, waits):
    server.script(Say("Lost.", cut_after=0))
    assert server.model().respond(REQUEST, lambda delta: None).message.text == "OK."


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
def test_a_blocking_call_that_the_sdk_streams_is_retried_if_it_breaks(server, waits):
    server.script(Say("word " * 20, cut_after=10))
    assert server.model().respond(REQUEST).message.text == "OK."


def test_cancelling_ends_the_wait(at):
    server = at["chat"].script(Fail(429, headers={"retry-after": "100"}))
    task = Task(lambda: server.model().respond(REQUEST))
    wait_until(lambda: server.requests)
    task.cancellation.request()
    assert task.wait(10)
    assert isinstance(task.error, Cancelled)
