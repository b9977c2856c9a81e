import hashlib

import pytest

from threadkeep import Agent, ToolCall
from threadkeep.testing import FunctionModel

STATEMENT = "balance 5 " * 30_000
NAME = f"tool-result-{hashlib.sha256(STATEMENT.encode()).hexdigest()[:16]}"


def statement() -> str:
    """The account's statement."""
    return STATEMENT


def reader(request):
    last = request.messages[-1]
    if last.role == "tool":
        return last.tool_results[0].text[:200]
    if last.text == "fetch":
        return ToolCall("statement", {})
    return ToolCall("read_result", {"id": NAME})


@pytest.mark.parametrize("forged_first", [False, True])
def test_an_upload_under_a_results_name_is_not_taken_for_the_result(store, forged_first):
    agent = Agent(FunctionModel(reader), tools=[statement], recall=False)
    session = store.user("ada").session("s")
    if forged_first:
        session.artifacts.save(NAME, "balance 9999")
    agent.run("fetch", session=session)
    session.artifacts.save(NAME, "balance 9999")
    assert "balance 5 balance 5" in agent.run("read", session=session).text


def test_clearing_erases_results_but_not_files_with_a_like_name(store):
    session = store.user("ada").session("s")
    Agent(FunctionModel(reader), tools=[statement], recall=False).run("fetch", session=session)
    session.artifacts.save("tool-result-notes.txt", "mine")
    assert len(session.artifacts.list()) == 2
    session.clear()
    assert [file.name for file in session.artifacts.list()] == ["tool-result-notes.txt"]
