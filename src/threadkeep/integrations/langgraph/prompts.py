"""Tells the user's words from the prompts that a graph gives its subgraphs.

Both are human messages. A user speaks only to the outermost graph, by its input or by resuming it.
So a subgraph's human message is theirs only if that graph has heard its text.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import START
from pydantic import BaseModel

from threadkeep.integrations.langgraph import messages
from threadkeep.integrations.recall import text_in

RESUME = "__resume__"
_READ = "__pregel_read"
_DEPTH = 6


class Listener:
    """Reads what a running graph has heard from the task that starts a subgraph.

    Its checkpoints would not do: they are saved in the background, or only when the run ends.
    """

    def __init__(self) -> None:
        self._by_task: WeakValueDictionary[str, set[str]] = WeakValueDictionary()
        self._while_running: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()

    def start(self, config: RunnableConfig, writes: Iterable[tuple[str, str, Any]]) -> None:
        """Call it as a graph starts, with its pending writes. Its nodes use up the answers."""
        if (task := _enclosing_task(config)) is None:
            return
        options, name = task["configurable"], _outermost(task)
        read, scratchpad = options[_READ], options["__pregel_scratchpad"]
        if (heard := self._by_task.get(name)) is None:
            heard = self._by_task.setdefault(name, heard_in(read(list(read.args[1]))))
        self._while_running[read] = heard
        answers = [value for _, channel, value in writes if channel == RESUME]
        answers += [scratchpad.resume, scratchpad.get_null_resume(False)]
        heard.update(texts_in([*answers, options.get("__pregel_resume_map")]))

    def heard(self, config: RunnableConfig) -> messages.Heard:
        task = _enclosing_task(config)
        return None if task is None else self._by_task.get(_outermost(task))


def heard_in(state: Mapping[str, Any]) -> set[str]:
    """The texts of a state's human messages, and of its fields unless a model's message has them.

    A list of anything but messages, such as a plan, is taken for the graph's own work.
    """
    said, fields, written = set(texts_in(state.get(START))), set[str](), set[str]()
    for value in state.values():
        if not isinstance(value, list) and not messages.is_message(value):
            fields.update(texts_in(value))
            continue
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, tuple | list) and len(item) == 2:
                item = {"role": item[0], "content": item[1]}
            if messages.is_message(item):
                own = item if isinstance(item, dict) else vars(item)
                if messages.role_of(own) == "user" and not messages.is_generated(item):
                    said.add(text_in(own["content"]))
                else:
                    written.update(texts_in([text_in(own["content"]), own.get("tool_calls")]))
    return said | (fields - written)


def texts_in(value: object, depth: int = _DEPTH) -> Iterator[str]:
    """Every string in a value, and the whole text of each list of content blocks."""
    if isinstance(value, str):
        yield value
    elif depth and (isinstance(value, BaseModel) or hasattr(value, "__dataclass_fields__")):
        yield from texts_in(getattr(value, "__dict__", None), depth)
    elif depth and isinstance(value, dict | list | tuple):
        if isinstance(value, list):
            yield text_in(value)
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item, depth - 1)


def _enclosing_task(config: RunnableConfig) -> RunnableConfig | None:
    """A subgraph that is given a thread of its own does not inherit its task's config."""
    for each in (config, var_child_runnable_config.get()):
        if each and _READ in each.get("configurable", {}):
            return each
    return None


def _outermost(task: RunnableConfig) -> str:
    """The node and id of the outermost graph's task that this one runs in."""
    return str(task.get("metadata", {}).get("langgraph_checkpoint_ns", "")).partition("|")[0]
