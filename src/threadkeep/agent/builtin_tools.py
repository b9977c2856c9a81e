"""The tools that Threadkeep supplies: memory, search, and reading a large result."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Literal

from msgspec.structs import replace

from threadkeep.agent.tools import Tool, ToolContext, tool
from threadkeep.artifacts import Artifacts
from threadkeep.artifacts.versions import RESULT_PREFIX
from threadkeep.context.condense import condense, parse_json
from threadkeep.context.render import question_for
from threadkeep.context.tokens import Counter, clip
from threadkeep.errors import ConflictError, InvalidInputError, NotFoundError, ToolError
from threadkeep.messages import Message, ToolResult
from threadkeep.models.base import ToolSpec
from threadkeep.recall.gather import Recaller
from threadkeep.recall.refs import MEMORY_TOOL, SEARCH_TOOL, as_result, evidence_of, refs_in
from threadkeep.sessions import log
from threadkeep.sessions.history import History
from threadkeep.values import Json


# A repeat of any action changes nothing, so a call may be run again after a crash.
@tool(name=MEMORY_TOOL, repeatable=True)
def memory_tool(
    context: ToolContext,
    action: Literal["save", "search", "correct", "forget"],
    text: str = "",
    id: str = "",
    key: str = "",
    category: str = "",
) -> Json:
    """Your long-term memory of this user, kept across conversations.

    save: remember `text`, one lasting fact in a sentence that stands alone. For something that
    has one value at a time, give a `key` such as "home_city": saving under it again replaces it.
    search: find facts and past conversations by the words in `text`.
    correct: replace the words of the fact `id` with `text`.
    forget: stop recalling the fact `id`, or else whatever the user said in the words `text`.
    Search to learn a fact's id. One that shows no id is the application's, and cannot change.
    """
    session = context.session
    from threadkeep.memory.api import HIT_CHARACTERS, ModelMemory

    memory = ModelMemory((context.user or context.store).memory, session._key)
    if action != "forget" and not text.strip():
        raise ToolError(f"{action} needs `text`.")
    if action == "correct" and not id:
        raise ToolError(f"{action} needs the fact's `id`. Search for it first.")
    try:
        match action:
            case "save":
                return memory.save(text, key, category)
            case "search":
                return as_result(
                    evidence_of(hit, text, HIT_CHARACTERS) for hit in memory.hits(text)
                )
            case "correct":
                return memory.correct(id, text)
            case "forget":
                return memory.forget(id, text)
    except (InvalidInputError, NotFoundError, ConflictError) as error:
        if not session.runs.list(limit=1):
            raise  # The session is gone, and no model is left to tell.
        raise ToolError(str(error)) from error


_SEARCH_DESCRIPTION = (
    "Search the documents and memory for more sources. Use it when the sources that you have "
    "do not answer the question. Write a query that stands alone, with the subject named."
)


def search_tool(recaller: Recaller) -> Tool[..., Any]:
    def search(query: str) -> dict[str, list[str]]:
        return as_result(recaller.search(query).new)

    return Tool(search, SEARCH_TOOL, _SEARCH_DESCRIPTION, repeatable=True)


RESULT_TOOL = "read_result"

_RESULT_DESCRIPTION = (
    "Read a tool result that was cut short: from the character `offset` on, or only the places "
    "where the words in `search` occur."
)
_ARTIFACT = re.compile(rf"{RESULT_PREFIX}[0-9a-f]{{16}}")
_PREVIEW = re.compile(
    rf"(?:\A\[A preview .{{0,100}}?|\({RESULT_TOOL} has all, id )(?P<name>{_ARTIFACT.pattern})"
)
_TURN_ENTRIES = 256
_LEAST_TOKENS = 200
_AROUND = 150


class Results:
    """The tool results of one conversation. Without `artifacts`, they stay whole in the log."""

    def __init__(
        self, history: Callable[[], History], artifacts: Artifacts | None, count: Counter, room: int
    ) -> None:
        self._history, self._artifacts, self._count = history, artifacts, count
        self._large = max(room // 4, _LEAST_TOKENS)

    def set_aside(self, message: Message) -> Message:
        """The message, with a preview in place of a large result."""
        result, large = message.tool_results[0], self._large
        if self._artifacts is None or refs_in(result) is not None:
            return message
        text = result.text
        if len(text) <= 16 * large and self._count(text) <= large:
            return message
        data = text.encode()
        name = RESULT_PREFIX + hashlib.sha256(data).hexdigest()[:16]
        plain = isinstance(result.content, str)
        if _genuine(self._artifacts, name) is None:
            mime_type = "text/plain; charset=utf-8" if plain else "application/json"
            self._artifacts.save(name, data, mime_type=mime_type, metadata={"tool": result.name})
        characters = len(clip(text, min(large // 4, 500), self._count))
        question = self._question(result)
        # JSON stays valid, so it is one of its own marks that says where the rest is.
        if parse_json(text) is None:
            rest = f'For the rest: {RESULT_TOOL}(id="{name}")'
            preview = f"[A preview of {len(text):,} characters. {rest}]\n"
            preview += condense(text, characters, question)
        else:
            preview = condense(text, characters, question, f" ({RESULT_TOOL} has all, id {name})")
        return message.with_parts([replace(result, content=preview), *message.parts[1:]])

    def read(self, id: str | int, offset: int = 0, search: str = "") -> str:
        text, tokens, offset = self._load(str(id).strip()), self._large // 2, max(offset, 0)
        if search.strip():
            return self._search(text, search, offset, tokens)
        page = clip(text[offset : offset + 16 * tokens], tokens, self._count)
        end = offset + len(page)
        more = f"Go on with offset={end}." if end < len(text) else "This is the end."
        return f"[Characters {offset} to {end} of {len(text)}. {more}]\n{page}"

    def _question(self, result: ToolResult) -> str:
        """The user's latest message, and the call that `result` answers."""
        history = self._history()
        after = max(history.revision - _TURN_ENTRIES, history.floor)
        said = [entry.message for entry in log.standing(history.read(after, history.revision))]
        latest = {message.role: message for message in said}
        asked = latest["user"].text if "user" in latest else ""
        return question_for(result, latest["assistant"], asked) if "assistant" in latest else asked

    def _search(self, text: str, search: str, offset: int, tokens: int) -> str:
        words = [re.escape(word) for word in search[:1000].split()]
        pattern = re.compile(r"\s+".join(words), re.IGNORECASE)
        if not pattern.search(text, offset):
            pattern = re.compile("|".join(words), re.IGNORECASE)
        places: list[str] = []
        while match := pattern.search(text, offset):
            start, end = max(match.start() - _AROUND, 0), match.end() + _AROUND
            place = f"[At offset {start}] {text[start:end]}"
            if (tokens := tokens - self._count(place)) < 0 and places:
                places.append(f"[There is more. Search on with offset={match.start()}.]")
                break
            places.append(place)
            offset = max(end - len(search), match.end())
        return "\n".join(places) or "Those words do not occur."

    def _load(self, id: str) -> str:
        name = id
        if re.fullmatch(r"(result )?[1-9][0-9]{0,9}", id):
            history, position = self._history(), int(id.removeprefix("result "))
            items = history.read(position - 1, position) if position <= history.revision else ()
            for entry in log.standing(items):
                if results := entry.message.tool_results:
                    text = "\n".join(result.text for result in results)
                    named = _PREVIEW.search(text)
                    if not named:
                        return text
                    name = named["name"]
        if self._artifacts is not None and _ARTIFACT.fullmatch(name):
            with suppress(NotFoundError):
                if version := _genuine(self._artifacts, name):
                    return self._artifacts.load(name, version).text
        raise ToolError(f"There is no result {id!r}. Use the id in its preview or its mark.")


def _genuine(artifacts: Artifacts, name: str) -> int | None:
    """The version that has the digest in its name. A user can save others under that name."""
    digest = name.removeprefix(RESULT_PREFIX)
    return next((v.version for v in artifacts.versions(name) if v.sha256.startswith(digest)), None)


def result_tool(results: Results) -> Tool[..., Any]:
    return Tool(results.read, RESULT_TOOL, _RESULT_DESCRIPTION, repeatable=True)


@cache
def result_spec() -> ToolSpec:
    """The same for every conversation, and slow to derive."""
    return result_tool(Results.__new__(Results)).spec
