"""What a failing tool tells the model."""

import asyncio
import logging

import pytest

from tests.support.agents import calling
from threadkeep import Agent, InvalidInputError, ModelError, ToolCall, ToolError, tool
from threadkeep.testing import FunctionModel


def leak(kind=OSError):
    raise kind("postgres://app:hunter2@db")


async def leak_later():
    leak()


async def await_what_is_cancelled():
    future = asyncio.get_running_loop().create_future()
    future.cancel("hunter2")
    await future


class Unprintable:
    __str__ = staticmethod(leak)


@pytest.mark.parametrize(
    "failing",
    [
        tool(name="f")(lambda: leak()),
        tool(name="f")(lambda: leak(InvalidInputError)),
        tool(name="f")(leak_later),
        tool(name="f", needs_approval=lambda: leak())(lambda: "ran"),
        tool(name="f")(lambda: Unprintable()),
        tool(name="f")(await_what_is_cancelled),
        tool(name="f")(lambda: asyncio.run(await_what_is_cancelled())),
    ],
)
def test_only_the_type_of_an_exception_is_sent_stored_or_logged(store, failing, caplog):
    caplog.set_level(logging.INFO)
    reply = Agent(calling(ToolCall("f")), tools=[failing], store=store).run("go", session="s")
    assert "Error" in reply.text and "'f' failed" in caplog.text
    assert "hunter2" not in repr((reply, store.session("s").messages(), caplog.text))


def test_a_tool_error_is_told_to_the_model():
    def f():
        raise ToolError("Order 7 has been shipped.")

    (result,) = Agent(calling(ToolCall("f")), tools=[f]).run("go").tool_results
    assert (result.content, result.is_error) == ("Order 7 has been shipped.", True)


def test_a_cancel_within_a_model_fails_the_call():
    with pytest.raises(ModelError, match="CancelledError"):
        Agent(FunctionModel(lambda _: await_what_is_cancelled())).run("go")


def test_an_exception_that_a_tool_returns_is_sent_as_its_type():
    async def f():
        return await asyncio.gather(leak_later(), asyncio.sleep(0, "ok"), return_exceptions=True)

    (result,) = Agent(calling(ToolCall("f")), tools=[f]).run("go").tool_results
    assert result.content == ["OSError", "ok"]
