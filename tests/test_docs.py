"""The manual stays true. The Python examples of one page run in one folder and one process."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pytest_examples import find_examples

from scripts import api_reference
from tests.support.providers import serve
from threadkeep import Store, limits

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def examples(page):
    return [example.source for example in find_examples(page)]


def run_examples(page, folder, **variables):
    (folder / "docs").mkdir(exist_ok=True)
    shutil.copy(page, folder / "docs")
    (folder / "page.py").write_text("\n".join(examples(page)))
    command, environment = [sys.executable, "page.py"], os.environ | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    run_examples(page, tmp_path)


def test_the_quickstart_run_twice_continues_and_doubles_nothing(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "exports.md").write_text("An export times out after 60 seconds.")
    with serve("anthropic", default="It takes over a minute [1].") as server:
        for _ in range(2):
            printed = run_examples(README, tmp_path, **server.env)
    assert "exports.md" in printed
    assert [message["role"] for message in server.last.body["messages"]] == [
        *("user", "assistant", "user")
    ]
    with Store(tmp_path / "agent.db") as store:
        assert [document.version for document in store.knowledge.list()] == [1, 1]
        assert len(store.user("ada").memory.list()) == 1


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in README.read_text()] == []


def test_the_stated_limits_are_the_real_ones():
    units = {"": 1, "MB": limits.MB, "GB": limits.GB}
    rows = re.findall(r"\| `(\w+)` \| ([\d,]+) ?(\w*) \|", (ROOT / "docs/limits.md").read_text())
    stated = {name: int(number.replace(",", "")) * units[unit] for name, number, unit in rows}
    real = {name: value for name, value in vars(limits).items() if name.isupper() and name[2:]}
    assert stated == real


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text("utf-8") == api_reference.render()
