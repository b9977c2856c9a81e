import pytest

from threadkeep import Agent, Message, ModelError, ModelResponse, Summarize, Usage, estimate_tokens
from threadkeep import extractive_summary as extractive
from threadkeep.sessions import history


def names(messages, previous):
    return " ".join([*previous.split(), *(message.text.split()[0] for message in messages)])


def seen(spy):
    """The first word of each message, whether it is in the summary or sent as it is."""
    first, *rest = spy.texts
    summary = first.splitlines()[2].split() if first.startswith("<summary>") else first.split()[:1]
    return summary + [text.split()[0] for text in rest]


@pytest.mark.parametrize(
    "options", [{"max_messages": 8, "keep_recent": 2}, {"max_tokens": 300, "keep_recent": 3}, {}]
)
def test_the_summary_and_the_window_together_are_the_whole_history(spy, session, options):
    agent = Agent(spy, history=Summarize(names, **options), context_budget=1500, recall=False)
    for n in range(25):
        agent.run(f"u{n} " + "e" * 300, session=session)
        assert seen(spy) == [message.text.split()[0] for message in session.messages()[:-1]]
    assert len(session.messages()) == 50 and len(spy.texts) < 30
    rows = {(row.kind, row.action): row for row in session.context.report()}
    assert rows["history", "summarised"].last + 1 == rows["history", "kept"].first


def test_a_full_budget_still_keeps_the_recent_messages_verbatim(spy, session):
    policy = Summarize(names, keep_recent=14, summary_tokens=100)
    for n in range(30):
        agent = Agent(spy, history=policy, context_budget=1500, recall=False)
        agent.run(f"u{n} " + "e" * 300, session=session)
        assert len(spy.texts) > min(2 * n, 14) and len(seen(spy)) == 2 * n + 1
    assert spy.texts[0].startswith("<summary>")


def test_a_summary_is_written_once_and_serves_other_processes_and_forks(spy, writer, session, chat):
    session.append(*chat(10))
    agent = Agent(spy, history=Summarize(writer, max_messages=12, keep_recent=2), recall=False)
    writer.script = [ModelResponse(Message("assistant", "The gist"), Usage(500, 50))]
    reply = agent.run("one", session=session)
    assert spy.texts[1:] == ["u9", "a9", "one"] and "user: u8" in writer.text
    assert reply.usage.requests == 2 and session.usage.total_tokens > 550
    assert "summary_written" in [event.kind for event in session.events()]
    history.evict()
    agent.run("two", session=session.fork())
    assert "The gist" in spy.texts[0] and len(writer.requests) == 1


@pytest.mark.parametrize("failure", [ModelError("429"), ""])
def test_a_failed_summary_changes_nothing(spy, writer, session, chat, failure):
    session.append(*chat(10))
    writer.script = [failure, "The gist"]
    agent = Agent(spy, history=Summarize(writer, max_messages=4), recall=False)
    assert "summary failed" in str(agent.run("one", session=session).context)
    assert len(spy.texts) == 21
    agent.run("two", session=session)
    assert "The gist" in spy.texts[0]


def test_only_the_type_of_a_summarisers_exception_is_logged(spy, session, chat, caplog):
    def failing(messages, previous):
        raise RuntimeError("password=hunter2")

    session.append(*chat(10))
    Agent(spy, history=Summarize(failing, max_messages=4), recall=False).run("a", session=session)
    assert "RuntimeError" in caplog.text and "hunter2" not in caplog.text


def test_a_summary_that_uses_up_the_sessions_tokens_ends_the_run(spy, writer, session, chat):
    session.append(*chat(10))
    writer.script = [ModelResponse(Message("assistant", "The gist"), Usage(5000, 50))]
    agent = Agent(spy, history=Summarize(writer, max_messages=4), max_session_tokens=1000)
    assert [agent.run(text, session=session).state for text in "ab"] == ["over_budget"] * 2
    assert not spy.requests and len(writer.requests) == 1


def test_a_backlog_is_summarised_in_pieces_that_fit(spy, writer, session, chat):
    session.append(*chat(160, 200))
    agent = Agent(spy, history=Summarize(writer), context_budget=2000, recall=False)
    assert "not summarised yet" in str(agent.run("one", session=session).context)
    assert "not summarised yet" not in str(agent.run("two", session=session).context)
    read = "".join(request.messages[0].text for request in writer.requests)
    assert all(read.count(f"user: u{n} ") == 1 for n in range(140))
    assert max(len(request.messages[0].text) for request in writer.requests) < 4 * 1750


def test_a_summary_is_found_behind_a_long_import(spy, session, chat):
    agent = Agent(spy, history=Summarize(names, max_messages=2), context_budget=800, recall=False)
    session.append(*chat(3))
    agent.run("one", session=session)
    session.append(*chat(200, 100))
    history.evict()
    agent.run("two", session=session)
    written = [event.data for event in session.events() if event.kind == "summary_written"]
    assert len(written) == 2 and seen(spy)[:7] == ["u0", "a0", "u1", "a1", "u2", "a2", "one"]


def test_a_message_that_was_taken_back_is_not_summarised(spy, session, chat):
    session.append(*chat(3), Message("user", "secret"))
    session.pop()
    Agent(spy, history=Summarize(names, max_messages=1), recall=False).run("go", session=session)
    assert seen(spy) == ["u0", "a0", "u1", "a1", "u2", "a2", "go"]


def test_the_extractive_summary_keeps_facts_over_chatter():
    chatter = [
        Message("assistant", f"Sure, happy to help with that{'!' * n}") for n in range(1, 40)
    ]
    first = extractive([Message("user", "Hi. My order number is 88231."), *chatter], "", 120)
    second = extractive([Message("user", "Ship it to Lisbon by Friday."), *chatter], first, 120)
    assert "88231" in second and "Lisbon" in second and len(second) <= 120


def test_a_summary_is_not_paid_for_again_when_the_answer_fails(spy, writer, session, chat):
    session.append(*chat(10))
    writer.script, spy.script = ["The gist"], [ModelError("503"), ModelError("503")]
    agent = Agent(spy, history=Summarize(writer, max_messages=8), recall=False)
    for _ in range(2):
        with pytest.raises(ModelError):
            agent.run("one", session=session, command_id="c")
    agent.run("one", session=session, command_id="c")
    assert len(writer.requests) == 1 and "The gist" in spy.texts[0]
    history.evict()
    assert session.context.request() == spy.requests[-1]


@pytest.mark.parametrize("budget", [2000, 32_000])
def test_the_summarisers_request_fits_the_budget_and_has_room_to_think(
    spy, writer, session, chat, budget
):
    session.append(*chat(400, 200))
    Agent(spy, history=Summarize(writer), context_budget=budget).run("one", session=session)
    for request in writer.requests:
        sent = estimate_tokens(request.instructions) + estimate_tokens(request.messages[0].text)
        assert budget // 8 <= request.max_output_tokens <= budget - sent
    assert writer.requests


def test_a_summary_that_is_too_long_keeps_its_newest_end(spy, session, chat):
    session.append(*chat(200))
    policy = Summarize(names, max_messages=4, keep_recent=2, summary_tokens=100)
    Agent(spy, history=policy, recall=False).run("one", session=session)
    assert "u0 a0" in spy.texts[0] and "u198 a198" in spy.texts[0]
    assert estimate_tokens(spy.texts[0]) < 140
