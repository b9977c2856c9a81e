from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, TypedDict

from langchain_core import messages
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph import types
from langgraph.channels import DeltaChannel
from langgraph.checkpoint import conformance
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore
from pydantic import Field

from threadkeep.integrations import langgraph as adapter

__all__ = ["InMemorySaver", "InMemoryStore", "SqliteSaver", "adapter", "conformance"]


class Scripted(BaseChatModel):
    """Calls a tool when asked to "pay", and otherwise says how many messages it was sent."""

    _llm_type = "scripted"

    def _generate(self, sent, *args, **kwargs):
        reply = messages.AIMessage(f"saw {len(sent)}", id=f"ai-{len(sent)}")
        if sent[-1].text == "pay":
            reply.tool_calls = [messages.tool.tool_call(name="pay", args={"sum": 5}, id="c")]
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Recording(BaseChatModel):
    """Keeps the texts that each call was sent."""

    _llm_type = "recording"
    calls: list = Field(default_factory=list)

    def _generate(self, sent, *args, **kwargs):
        self.calls.append([message.text for message in sent])
        return ChatResult(generations=[ChatGeneration(message=messages.AIMessage("Noted."))])


def pay(sum: int) -> str:
    """Pay, once someone agrees."""
    return f"paid {sum}: {types.interrupt('May I?')}"


def agent(checkpointer, state=MessagesState):
    graph = StateGraph(state)
    graph.add_node("model", lambda values: {"messages": [Scripted().invoke(values["messages"])]})
    graph.add_node("tools", ToolNode([pay]))
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile(checkpointer)


def one_node(node, checkpointer, state=MessagesState, **options):
    graph = StateGraph(state).add_node("node", node).add_edge(START, "node")
    return graph.compile(checkpointer, **options)


def _add_all(held, updates):
    for update in updates:
        held = add_messages(held, update)
    return held


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_add_all, snapshot_frequency=5)]


@dataclass
class Order:
    """A program's own class, which counts how often it is built."""

    number: int
    placed: datetime
    built = 0

    def __post_init__(self):
        Order.built += 1


def thread(id="t", **configurable):
    return {"configurable": {"thread_id": id, **configurable}}


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(values):
    return [message.text for message in values.get("messages", [])]
