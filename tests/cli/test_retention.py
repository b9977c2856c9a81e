from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.agents import texts
from tests.support.cli import as_json, threadkeep
from threadkeep import AgentFile, Message
from threadkeep.server import create_app

OLD = Message("user", "I keep bees", at=datetime(2020, 1, 1, tzinfo=UTC))
AGENT = '[agents.a]\nmodel = "extractive"\n'


def test_expire_asks_first_and_takes_its_days_from_the_agent_file(default_db, store):
    session = store.user("ada").session("s")
    session.append(OLD, Message("user", "new"))
    assert "--days" in threadkeep("expire", code=2).output
    threadkeep("expire --days nan", code=2)
    assert "Would erase 1 messages" in threadkeep("expire --days 90 --dry-run").output
    threadkeep("expire --days 90", code=2)
    Path("agent.toml").write_text("retention_days = 0\n" + AGENT)
    assert "retention_days" in threadkeep("expire --yes", code=2).output
    assert len(texts(session)) == 2
    Path("agent.toml").write_text("retention_days = 90\n" + AGENT)
    assert as_json("expire --yes")["messages"] == 1
    assert texts(session) == ["new"]
    with AgentFile().open(":memory:", embedder=None) as project:
        assert create_app(project).state.service._retention == timedelta(days=90)


def test_extract_reads_a_users_history_with_the_declared_extractor(default_db, store):
    store.user("ada").session("s").append(OLD)
    Path("agent.toml").write_text(AGENT)
    assert "has no `extract`" in threadkeep("memory extract -u ada", code=2).output
    Path("bees.py").write_text("def find(e): return [{'text': 'Keeps bees', 'quote': 'bees'}]")
    Path("agent.toml").write_text(AGENT + 'extract = {model = "import:bees:find", recall = true}')
    assert as_json("memory extract -u ada") == {"receipts": 1, "failed": 0, "proposed": 0}
    assert [fact.text for fact in store.user("ada").memory.list()] == ["Keeps bees"]
