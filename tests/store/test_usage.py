"""Usage and cost, by user, model and day."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.cli import as_json, threadkeep
from threadkeep import (
    Agent,
    ConfigError,
    Extractor,
    InvalidInputError,
    Message,
    ModelResponse,
    Price,
    Store,
    Summarize,
    Usage,
)
from threadkeep.db import usage_totals
from threadkeep.store.backlog import read_backlog
from threadkeep.testing import FunctionModel
from threadkeep.values import to_micros

SONNET = "anthropic:claude-sonnet-4-5"
VERSION_1 = Path(__file__).parents[1] / "stored" / "0001" / "store.sqlite"


def model(name, usage=None, text="Noted."):
    answer = ModelResponse(Message("assistant", text), usage or Usage(1000, 100))
    return FunctionModel(lambda request: answer, name=name)


def spend(store, user, name, at, usage):
    with store._resources.db.write() as tx:
        tx._now = to_micros(at)
        usage_totals.record(tx, store.user(user).scope, 1, [(name, usage)])


def test_turns_summaries_extraction_and_own_loops_all_count(store):
    history = Summarize(max_messages=2, keep_recent=1, summarizer=model("summarizer"))
    extractor = Extractor(model("extractor", text="[]"))
    agent = Agent(model("main"), history=history, extract=extractor, store=store)
    session = store.user("ada").session()
    for text in ("I like tea", "I like jazz", "I like Oslo"):
        agent.run(text, session=session)
    extractor.finish(store)
    session.append(Message("user", "Hello"))
    session.context.prepare().save("Hi", Usage(10, 1), model="own")
    report = store.user("ada").usage()
    assert list(report.by_model) == ["extractor", "main", "own", "summarizer"]
    assert (report.by_model["main"].requests, report.by_model["own"].requests) == (3, 1)
    assert report.total_tokens == session.usage.total_tokens
    assert not store.user("bob").usage().requests


def test_a_period_is_broken_down_by_day_user_and_model(open_store):
    store = open_store(prices={"own": Price(2, 10, cached=0.5)})
    call = Usage(1_000_000, 100_000, cached_tokens=400_000, requests=1)
    for user, day, hour in [("ada", 1, 23), ("ada", 2, 0), ("bob", 2, 9), ("bob", 3, 0)]:
        spend(store, user, "own", datetime(2026, 3, day, hour, 30, tzinfo=UTC), call)
    report = store.usage(since=date(2026, 3, 1), until=date(2026, 3, 3))
    assert (report.requests, report.cost) == (3, 7.2)
    assert {day.day: part.cost for day, part in report.by_day.items()} == {1: 2.4, 2: 4.8}
    assert {user: part.requests for user, part in report.by_user.items()} == {"ada": 2, "bob": 1}
    morning = datetime(2026, 3, 2, 9, 45, tzinfo=UTC)
    assert list(store.usage(since=morning, until=morning + timedelta(hours=1)).by_user) == ["bob"]
    assert open_store(app="other").usage().requests == 0
    with pytest.raises(InvalidInputError, match="is after"):
        store.usage(since=date(2026, 3, 2), until=date(2026, 3, 1))


def test_an_unknown_price_is_unknown_not_zero(store):
    for name in (SONNET, "ollama:llama3", "openai:no-such-model"):
        Agent(model(name)).run("Hello", session=store.user("ada").session())
    report = store.usage()
    assert (report.cost, report.known_cost) == (None, 0.0045)
    assert [part.cost for part in report.by_model.values()] == [0.0045, None, None]
    with pytest.raises(ConfigError, match="0 or more"):
        Price(-1, 1)


@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("name", "provider"),
    [
        (SONNET, "anthropic"),
        ("gemini:gemini-2.5-pro", "google"),
        ("openai-chat:gpt-4o", "openai"),
        ("bedrock:us.anthropic.claude-sonnet-4-20250514-v1:0", "aws"),
    ],
)
def test_totals_cost_what_the_price_list_says_of_each_call(store, name, provider):
    import genai_prices

    at, expected = datetime(2026, 1, 5, tzinfo=UTC), 0
    for tokens in (150_000, 150_000, 200_000, 200_001, 3_000):
        spend(store, "ada", name, at, Usage(tokens, 500, 1000, 200, 1))
        call = genai_prices.Usage(
            input_tokens=tokens, output_tokens=500, cache_read_tokens=1000, cache_write_tokens=200
        )
        expected += genai_prices.calc_price(
            call, name.partition(":")[2], provider_id=provider, genai_request_timestamp=at
        ).total_price
    assert store.usage().cost == pytest.approx(float(expected))


def test_totals_outlive_sessions_and_lose_only_an_erased_users_name(store):
    agent = Agent(model(SONNET))
    for user in ("ada", "ada", "bob"):
        agent.run("Hello", session=(session := store.user(user).session()))
    session.delete()
    store.expire(timedelta(0))
    assert {user: part.requests for user, part in store.usage().by_user.items()} == {
        "ada": 2,
        "bob": 1,
    }
    for user in ("ada", "bob"):
        assert store.user(user).erase()
    report = store.usage()
    assert (report.requests, report.cost, list(report.by_user)) == (3, 0.0135, [""])


def test_turns_side_by_side_lose_no_call_and_a_repeat_adds_none(store):
    agent, ada = Agent(model("main"), recall=False), store.user("ada")

    def turn(number):
        agent.run("Hello", session=ada.session(f"s{number % 40}"), command_id="once")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(turn, range(60)))
    assert ada.usage().requests == 40


def test_a_version_1_store_shows_what_it_recorded(tmp_path):
    with Store(shutil.copy(VERSION_1, tmp_path), embedder=None) as store:
        recorded = sum((info.usage for info in store.sessions(archived=None)), Usage())
        report = store.usage()
    assert report.total_tokens == recorded.total_tokens > 0
    assert report.by_model["function"].requests > 0
    assert list(report.by_user) == ["ada"]


def test_the_upgrade_totals_the_audit_and_leaves_the_rest_unnamed(store):
    session = store.user("ada").session()
    for _ in range(3):
        Agent(model(SONNET)).run("Hello", session=session)
    session.append(Message("user", "Hello"))
    session.context.prepare().save("Hi", Usage(10, 1))
    before = store.usage()
    with store._resources.db.write() as tx:
        tx.run("DELETE FROM tk_usage")
        usage_totals.fill_from_version_1(tx)
    assert store.usage() == before
    assert list(before.by_model) == ["", SONNET]


def test_the_backlog_counts_what_the_index_lacks(open_store):
    store = open_store(embedder="hashing")
    store.memory.add("One")
    store.memory.search("one")
    store.memory.add_many(["Two", "Three"])
    assert read_backlog(store._resources.db, store.app).vectors == store.index_status().missing == 2


def test_the_commands_show_usage_with_the_agent_files_prices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("agent.toml").write_text(
        'embedder = "none"\n[prices."ollama:own"]\ninput = 1\noutput = 2\n[agents.main]\n'
    )
    with closing(Store("threadkeep.db", embedder=None)) as store:
        for name in ("ollama:own", "ollama:other"):
            Agent(model(name)).run("Hello", session=store.user("ada").session())
    assert as_json("usage --since 2020-01-01")["by_model"]["ollama:own"]["cost"] == 0.0012
    assert "$0.0012 + unknown" in threadkeep("usage --by user").stdout
    assert "threadkeep_queue_depth 0.0" in threadkeep("metrics").stdout
