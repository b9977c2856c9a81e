"""Each template's README is run as it is written."""

import re
import sys
from pathlib import Path

import pytest

from tests.support.cli import threadkeep
from tests.support.providers import Say, serve


@pytest.fixture(autouse=True)
def forget_the_templates_modules():
    yield
    sys.modules.pop("refund_tools", None)


def follow_readme(template, codes=()):
    threadkeep("init . --template", template)
    lines = re.findall(r"^threadkeep (.*)", Path("README.md").read_text(), re.MULTILINE)
    codes = dict(enumerate(codes))
    return [threadkeep(line, code=codes.get(step, 0)).stdout for step, line in enumerate(lines)]


def test_the_chat_template_remembers():
    assert "eu-west-1" in follow_readme("chat")[1]


def test_the_rag_template_cites_and_refuses():
    added, found, answer, refusal, reindexed = follow_readme("rag")
    assert "2 added" in added
    assert "Pool timeouts" in found.splitlines()[1]
    assert all(piece in answer for piece in ("POOL_SIZE", "[1]", "database.md"))
    assert refusal.startswith("I found nothing about that") and "[" not in refusal
    assert "MiniLM" in reindexed


def test_the_approval_template_refunds_once():
    assert follow_readme("approval", codes=[6])[4] == "Refunded 250 euros.\n"
    assert len(Path("refunds.log").read_text().splitlines()) == 1


@pytest.mark.parametrize("template", ["chat", "rag", "approval"])
def test_one_changed_line_moves_a_template_to_a_real_model(template, monkeypatch):
    threadkeep("init . --template", template)
    with serve("anthropic", default=Say("From a real model [1].")) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        line = 'model = "anthropic:claude-haiku-5-5"'
        text, count = re.subn(r"^model = .*", line, Path("agent.toml").read_text(), flags=re.M)
        Path("agent.toml").write_text(text)
        answer = threadkeep("chat 'How do I fix a pool timeout?'").stdout
    assert (count, answer[:17]) == (1, "From a real model")


def test_init_overwrites_nothing():
    Path("README.md").write_text("mine")
    assert "README.md" in threadkeep("init .", code=4).stderr
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
