import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadkeep import AgentFile, ConfigError, LastTurns, Summarize

FULL = """
db = "data/agent.db"
embedder = "none"
documents = "docs"

[agents.support]
model = "import:file_test_tools:model"
instructions_file = "prompt.txt"
tools = ["file_test_tools:lookup"]
history = { policy = "last_turns", n = 3 }
context_budget = 8000
model_timeout = 30
recall = { max_items = 2, memory = false }
memory_tool = true

[agents.triage]
model = "extractive"
instructions = "Répondez brièvement, s'il vous plaît, à chaque question reçue."
history = { policy = "summarize", max_messages = 40, keep_recent = 4 }
"""
TOOLS = """
from threadkeep.testing import FunctionModel

model = FunctionModel(lambda request: request.instructions.splitlines()[0])


def lookup(order: int) -> str:
    return "shipped"
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "a.md").write_text("Pool timeouts")
    (tmp_path / "prompt.txt").write_text("Be kind.")
    (tmp_path / "file_test_tools.py").write_text(TOOLS)
    return tmp_path / "agent.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_declares_a_store_and_its_agents(path, encoding):
    path.write_text(FULL, encoding, newline="\r\n")
    with AgentFile(path).open() as project:
        support, triage = project.agent()._spec, project.agent("triage")._spec
        assert project.sync_documents()[0].added == 1
        assert project.agent().run("hi", session="s").text == "Be kind."
        with pytest.raises(ConfigError, match="support, triage"):
            project.agent("other")
    assert (path.parent / "data" / "agent.db").exists()
    assert (len(support.tools), support.context.budget, support.model_timeout) == (2, 8000, 30)
    assert (support.context.history, support.context.recall.max_items) == (LastTurns(3), 2)
    assert triage.context.history == Summarize(max_messages=40, keep_recent=4)
    assert triage.instructions.endswith("s'il vous plaît, à chaque question reçue.")


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("context_budget", "budget", "agents.support.budget: Unknown key.*context_budget"),
        ("embedder =", "embeder =", "embeder: Unknown key.*embedder"),
        ("= 8000", '= "8000"', "agents.support.context_budget: Expected `int`"),
        ('"last_turns"', '"last"', "agents.support.history: .*window, last_turns, summarize"),
        (", n = 3", "", "agents.support.history: The key 'n' is missing"),
        ("n = 3", "n = -3", "agents.support.history: .*0 or more"),
        ("max_items", "items", "agents.support.recall.items: .*max_items"),
        (":lookup", ":look", "agents.support.tools: .*It has: .*lookup"),
        ("file_test_tools:lookup", "lookup", "agents.support.tools: .*module:name"),
        ('"extractive"', '"acme:big"', "agents.triage.*anthropic"),
        ("prompt.txt", "gone.txt", "instructions_file: Cannot read .*gone.txt"),
        ("prompt.txt", "promts/prompt.txt", "instructions_file: Cannot read .*promts.prompt.txt"),
        ('"docs"', '"gone"', "documents: .*gone does not exist"),
        ("[agents.triage]", "[agents.triage", "line 16"),
        ("[agents.support]", "[agents]", "agents.model: .*named table"),
        ('"docs"', '"docs"\nprices.a = { input = 1, ouput = 2 }', "prices.a.ouput: .*output"),
        ('"docs"', '"docs"\nprices.a = { input = 1 }', "prices.a: The key 'output' is missing"),
        ('"docs"', '"docs"\nprices.a = { input = -1, output = 2 }', "prices.a: .*0 or more"),
        ('"docs"', '"docs"\nprices.gpt-4.1 = { input = 1, output = 2 }', "prices.gpt-4.1: Unknown"),
        (FULL, "", "declares no agent"),
        (FULL, "a = " + "[" * 5000, "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_reported_with_its_key_and_the_choices(path, old, new, told):
    path.write_text(FULL.replace(old, new))
    with pytest.raises(ConfigError, match=told):
        AgentFile(path).open()
    assert not (path.parent / "data").exists()


_VALUES = ["1", "-1", "1e99", "nan", "true", '""', '"x"', '"\\u0000"', "[]", "[1]", '["a:b"]', "{}"]


@given(st.integers(0, 99), st.sampled_from([*_VALUES, "{ policy = [] }", "2020-01-01"]))
def test_any_value_anywhere_works_or_is_a_config_error(path, place, value):
    lines = FULL.splitlines()
    settings = [number for number, line in enumerate(lines) if " = " in line]
    number = settings[place % len(settings)]
    lines[number] = f"{lines[number].partition(' = ')[0]} = {value}"
    path.write_text("\n".join(lines))
    with suppress(ConfigError), AgentFile(path).open(":memory:") as project:
        assert list(project.agents) == ["support", "triage"]


def test_a_sqlite_url_is_relative_to_the_file_and_a_tilde_means_home(tmp_path, monkeypatch):
    (tmp_path / "home/notes").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "home")
    settings = 'db = "sqlite:///a.db"\nembedder = "none"\ndocuments = "~/notes"\n'
    (tmp_path / "agent.toml").write_text(settings + '[agents.a]\nmodel = "extractive"')
    with AgentFile(tmp_path / "agent.toml").open() as project:
        assert project.documents == (tmp_path / "home/notes",)
    assert (tmp_path / "a.db").exists()
