import zlib
from itertools import pairwise

import pytest

from threadkeep import (
    Agent,
    ConfigError,
    ContextBudgetError,
    ContextOverflowError,
    File,
    LastTurns,
    Message,
    ModelResponse,
    NoHistory,
    Summarize,
    Thinking,
    ThinkingBindingError,
    ToolCall,
    ToolResult,
    Usage,
    estimate_tokens,
)
from threadkeep.sessions import history, log
from threadkeep.sessions.foreign import ListLog


def result(id, text):
    return Message("tool", parts=[ToolResult(id, text)])


def call(*ids):
    return Message("assistant", parts=[ToolCall("f", {}, id) for id in ids])


def thoughts(request):
    return [p.text for m in request.messages for p in m.parts if isinstance(p, Thinking)]


@pytest.mark.parametrize("n", [0, 1, 3, 70, 500])
def test_last_turns_sends_exactly_that_many_exchanges(spy, session, chat, n):
    session.append(*chat(100))
    for _ in range(2):
        stored = [message.text for message in session.messages(2 * n)]
        Agent(spy, history=LastTurns(n), recall=False).run("now", session=session)
        assert spy.texts == [*stored, "now"]


def test_the_window_moves_rarely_and_each_request_between_extends_the_last(spy, session):
    agent = Agent(spy, context_budget=3000, recall=False)
    reports = [agent.run(f"{n} " + "e" * 300, session=session).context for n in range(90)]
    moves = [b.messages[: len(a.messages)] != a.messages for a, b in pairwise(spy.requests)]
    assert 2 <= sum(moves) <= 4
    assert all(report.used + report.reserved <= 3000 for report in reports)
    assert "no room in the budget" in str(reports[-1])


def test_a_record_does_not_grow_with_the_history_or_repeat_the_prompt(spy, session, chat):
    agent = Agent(spy, instructions="Be brief. " * 300, recall=False)
    session.append(*chat(2000))
    for _ in range(2):
        agent.run("hello", session=session)
    assert len(session.entries(1)[0].record) < 500
    assert session.context.request().instructions == agent._spec.instructions


def test_results_follow_their_calls_whatever_the_order_in_the_log(spy, session):
    log = [call("a", "b"), call("c"), Message("user", "wait"), result("c", "C"), result("b", "B")]
    session.append(result("orphan", "O"), Message("user", "go"), *log, Message("assistant", " "))
    Agent(spy, recall=False).run("now", session=session)
    assert spy.texts[2].startswith("No result")
    assert spy.texts[:2] + spy.texts[3:] == ["go", "", "B", "", "C", "wait", "now"]


def test_bulky_items_are_shrunk_before_turns_are_dropped(spy, session, chat):
    picture = Message("user", "see", [File("image/png", b"png", name="cat.png")])
    session.append(*chat(3), picture, call("a"), result("a", "row " * 50_000), *chat(2))
    reply = Agent(spy, context_budget=2000, recall=False).run("now", session=session)
    assert spy.texts[0] == "u0" and len(spy.texts) == 14
    assert "left out" in spy.text and "cat.png is no longer shown" in spy.text
    assert [row.action for row in reply.context if not row.sent] == ["shrunk"]


def test_a_message_that_cannot_fit_is_refused_and_the_session_goes_on(spy, session):
    agent = Agent(spy, context_budget=1000)
    with pytest.raises(ContextBudgetError, match="Raise context_budget"):
        agent.run("word " * 100_000, session=session)
    assert not spy.requests
    assert agent.run("hello", session=session).context.used <= 875


def test_a_long_tool_loop_gives_up_its_oldest_steps_last(spy, session):
    def read(page: int) -> str:
        return f"page {page} " + "text " * 80

    spy.script = [ToolCall("read", {"page": page}) for page in range(20)]
    reply = Agent(spy, tools=[read], context_budget=700).run("Read it all", session=session)
    assert spy.texts[0] == "Read it all" and spy.texts[-1].startswith("page 19")
    assert {row.kind for row in reply.context if row.action == "dropped"} == {"tools", "turn"}


def test_a_pinned_message_stays_with_its_group(spy, session, chat):
    session.append(Message("system", "Rule"), call("a"), result("a", "Key"), *chat(300, 100))
    session.pin(1)
    session.pin(3)
    Agent(spy, context_budget=1000, recall=False).run("now", session=session)
    assert spy.texts[:3] == ["Rule", "", "Key"] and "u0 " not in spy.text
    session.pin(3, False)
    Agent(spy, history=NoHistory(), recall=False).run("again", session=session)
    assert spy.texts == ["Rule", "again"]


def test_an_overflow_is_retried_smaller_and_remembered(spy, session, chat):
    def narrow(request):
        if len(request.messages) > 60:
            raise ContextOverflowError("prompt is too long")
        return "OK"

    session.append(*chat(100, 100))
    spy.script = [narrow] * 20
    agent = Agent(spy, recall=False)
    assert "the provider refused more" in str(agent.run("one", session=session).context)
    calls = len(spy.requests)
    agent.run("two", session=session)
    assert len(spy.requests) == calls + 1


@pytest.mark.parametrize("earlier", [1, 4, 8])
def test_a_long_message_that_the_model_can_hold_survives_an_overflow(spy, session, chat, earlier):
    def narrow(request):
        if sum(len(message.text) for message in request.messages) > 8_100:
            raise ContextOverflowError("prompt is too long")
        return "OK"

    session.append(Message("user", "My code is 4417."), *chat(earlier, 200))
    session.pin(1)
    spy.script = [narrow] * 20
    assert Agent(spy, recall=False).run("e" * 8_000, session=session).text == "OK"
    assert spy.texts[-1].endswith("e" * 8_000) and "4417" in spy.text


def test_an_overflow_that_no_shrinking_cures_says_so(spy):
    spy.script = [ContextOverflowError("too long")] * 20
    with pytest.raises(ContextOverflowError, match="even with no history"):
        Agent(spy).run("hello")


def test_the_providers_count_corrects_an_estimate_that_is_too_low(spy, session):
    def counting(request):
        counted.append(sum(len(message.text) // 2 + 4 for message in request.messages))
        return ModelResponse(Message("assistant", "OK"), Usage(counted[-1], 1, 7))

    counted, spy.script = [], [counting] * 40
    agent = Agent(spy, context_budget=4000, recall=False)
    reports = [agent.run("e" * 400, session=session).context for _ in range(40)]
    assert 3000 < max(counted) <= 3500
    assert reports[-1].usage.cached_tokens == 7


def test_a_counter_of_the_callers_own_is_used(spy, chat):
    reply = Agent(spy, context_budget=1000, count_tokens=len).run("now", messages=chat(50, 100))
    assert len(spy.text) < reply.context.used <= 875


def test_the_estimate_knows_that_scripts_differ():
    assert estimate_tokens("数据库连接超时" * 10) >= 70
    assert estimate_tokens("3fa9c07be1d2" * 10) >= 60
    assert estimate_tokens("the export stops " * 10) <= 50


def test_thinking_is_replayed_until_the_prefix_changes_and_never_after(spy, session):
    spy.script = [[Thinking(f"t{n}", "signed"), "OK"] for n in range(4)]
    for instructions in ("A", "A", "B", "B"):
        reply = Agent(spy, instructions=instructions, recall=False).run("go", session=session)
    assert [thoughts(request) for request in spy.requests] == [[], ["t0"], [], ["t2"]]
    assert [row.kind for row in reply.context if not row.sent] == ["thinking"]


def test_thinking_that_the_provider_refuses_is_stripped(spy, session):
    spy.script = [[Thinking("t", "signed"), "OK"], ThinkingBindingError("bound elsewhere")]
    for _ in range(3):
        Agent(spy, recall=False).run("go", session=session)
    assert [thoughts(request) for request in spy.requests] == [[], ["t"], [], []]


def test_a_tool_round_keeps_its_thinking_by_cutting_the_new_result(spy, chat):
    def read() -> str:
        return "line " * 5_000

    spy.script = [[Thinking("t", "signed"), ToolCall("read")]]
    Agent(spy, tools=[read], context_budget=4000).run("go", messages=chat(10, 300))
    assert thoughts(spy.requests[-1]) == ["t"] and "left out" in spy.texts[-1]


def test_a_message_log_keeps_its_window_between_turns(spy, chat):
    messages, agent = ListLog(chat(200, 100)), Agent(spy, context_budget=2000)
    agent.run("one", session=messages)
    agent.run("two", session=messages)
    assert spy.texts[0] == spy.requests[0].messages[0].text != "u0"


def test_a_turn_reads_no_more_of_a_long_log_than_of_a_short_one(spy, store, chat, monkeypatch):
    def reads(turns):
        session = store.session(str(turns))
        session.append(*chat(turns, 100))
        counts = []
        for _ in range(2):
            read.clear()
            Agent(spy, context_budget=2000, recall=False).run("now", session=session)
            counts.append(len(read))
        return counts

    read, decode = [], log.decode_rows
    monkeypatch.setattr(log, "decode_rows", lambda rows: read.extend(rows) or decode(rows))
    short, long = reads(200), reads(3000)
    assert short == long and long[0] < 400 and long[1] == 0


def test_the_cache_notices_what_another_process_writes_pops_and_clears(spy, open_store):
    mine, theirs = (open_store().session("s") for _ in range(2))
    agent = Agent(spy, recall=False)
    agent.run("one", session=mine)
    theirs.pop()
    theirs.append(Message("assistant", "other"))
    agent.run("two", session=mine)
    assert spy.texts == ["one", "other", "two"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history._cache, "slots", history._cache.slots.copy())
        patch.setattr(history._cache, "size", history._cache.size)
        theirs.clear()
    agent.run("three", session=mine)
    assert spy.texts == ["three"]


def test_the_cache_is_bounded_by_bytes(spy, store, monkeypatch):
    monkeypatch.setattr(history, "CACHE_BYTES", 30_000)
    history.evict()
    for n in range(12):
        Agent(spy, recall=False).run("e" * 2000, session=store.session(str(n)))
    assert 0 < history._cache.size <= 30_000 and len(history._cache.slots) < 12


@pytest.mark.parametrize(
    "options",
    [
        {"history": 10},
        {"history": LastTurns},
        {"context_budget": 100, "max_output_tokens": 100},
        {"count_tokens": 4},
        {"grounded": True, "recall": False},
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(spy, options):
    with pytest.raises(ConfigError):
        Agent(spy, **options)


@pytest.mark.parametrize(
    "policy", [None, LastTurns(1), NoHistory(), Summarize(lambda messages, previous: "Gist")]
)
def test_the_system_messages_that_open_a_conversation_stay(spy, session, chat, policy):
    earlier = [Message("system", "Answer in French."), Message("system", "Be brief.")]
    earlier += chat(100, 100)
    session.append(*earlier)
    agent = Agent(spy, history=policy, context_budget=1000, recall=False)
    for options in ({"messages": earlier}, {"session": session}, {"session": session}):
        agent.run("now", **options)
        assert spy.texts[:2] == ["Answer in French.", "Be brief."] and "u0 " not in spy.text
    assert session.context.request() == spy.requests[-1]


def test_an_opening_system_message_that_fills_the_budget_does_not_starve_the_session(spy, session):
    session.append(Message("system", "e" * 20_000))
    for text in ("one", "two"):
        Agent(spy, context_budget=1000, recall=False).run(text, session=session)
    assert spy.texts[-3:] == ["one", "OK", "two"]


def test_an_opening_system_message_that_was_taken_back_stays_out(spy, session, chat):
    session.append(Message("system", "Answer in French."), *chat(6))
    while session.pop():
        pass
    session.append(*chat(100))
    Agent(spy, history=LastTurns(1), recall=False).run("now", session=session)
    assert spy.texts == ["u99", "a99", "now"]


def test_the_cache_does_not_take_back_what_was_erased_while_it_was_in_use(spy, session, chat):
    session.append(*chat(5))
    policy = Summarize(lambda messages, previous: session.clear() or "Gist", max_messages=2)
    session.context.prepare(history=policy)
    assert not history._cache.slots


def test_a_request_refused_for_its_bytes_does_not_shrink_the_session_for_good(spy, session, chat):
    session.append(*chat(10, 400))
    spy.script = [ContextOverflowError("request_too_large", status=413)]
    agent = Agent(spy, recall=False)
    shrunk = agent.run("one", session=session).context
    assert "the provider refused more" in str(shrunk)
    session.append(*chat(30, 400))
    assert agent.run("two", session=session).context.used > 3 * shrunk.used


def test_a_file_counts_as_what_the_provider_will_read(spy):
    def tokens(mime_type, data):
        return (
            Agent(spy, context_budget=10**6).run("See", files=[File(mime_type, data)]).context.used
        )

    pages = b"<</Type/Page/Parent 1 0 R>>" * 30
    packed = b"<</Type/ObjStm/Filter/FlateDecode>>\nstream\r\n%b\nendstream" % zlib.compress(pages)
    plain = tokens("application/pdf", b"%PDF-1.4" + pages)
    assert tokens("application/pdf", b"%PDF-1.5" + packed) == plain > 30 * 2000
    drawing = b'<path d="M1 2L3 4"/>' * 2000
    assert tokens("image/svg+xml", drawing) == tokens("text/plain", drawing) > 10_000
