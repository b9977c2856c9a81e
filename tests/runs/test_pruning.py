from datetime import timedelta

import pytest

from threadkeep import Agent, ModelError, Store
from threadkeep.runs import commands
from threadkeep.testing import FunctionModel
from threadkeep.threads import Task


def test_a_run_that_is_being_reopened_is_not_pruned(postgres_url, monkeypatch):
    """On PostgreSQL the two write side by side."""
    answers, pruned, reopen = iter([None, "done"]), [], commands._reopen

    def respond(_):
        if answer := next(answers):
            return answer
        raise ModelError("The provider is down.")

    def prune_first(*arguments):
        pruned.append(Task(lambda: store.runs.prune(timedelta(0))).result())
        reopen(*arguments)

    with Store(postgres_url, embedder=None) as store:
        agent, session = Agent(FunctionModel(respond), store=store), store.session("s")
        with pytest.raises(ModelError) as failure:
            agent.run("Hello", session=session)
        monkeypatch.setattr(commands, "_reopen", prune_first)
        assert agent.resume(failure.value.run_id).text == "done"
        assert pruned == [0]
        assert store.runs.prune(timedelta(0)) == 1
