"""A conversation of ChatGPT's data export: a tree, of which one branch is on screen."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import Struct

from threadkeep.errors import InvalidInputError
from threadkeep.messages import Message, Opaque, Part, Role, Text, Thinking
from threadkeep.sessions.formats.transcript import Transcript, read_time
from threadkeep.values import Json

_SOURCE = "chatgpt"
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
# Citations and widgets, in private characters or in the older brackets, and stray parts of them.
MARKER = re.compile("[ ]?(?:\ue200[^\ue200\ue201]*\ue201|【[\\d:]+†[^【】]*】)|[\ue200-\ue206]")


class _Author(Struct):
    role: str
    name: str | None = None


class _Message(Struct):
    author: _Author
    content: dict[str, Json] | None = None
    create_time: Json = None
    recipient: str | None = None
    metadata: dict[str, Json] | None = None


class _Node(Struct):
    message: _Message | None = None
    parent: str | None = None


class _Conversation(Struct):
    mapping: dict[str, _Node]
    conversation_id: str | None = None
    id: str | None = None
    title: str | None = None
    create_time: Json = None
    current_node: str | None = None
    is_archived: bool | None = None
    is_do_not_remember: bool | None = None


def to_transcript(record: Json, where: str) -> Transcript:
    conversation = msgspec.convert(record, _Conversation)
    at, messages = read_time(conversation.create_time), []
    for node in _branch(conversation):
        if node.message is not None:
            at = read_time(node.message.create_time) or at
            if message := _to_message(node.message, at):
                messages.append(message)
    return Transcript(
        format="chatgpt",
        where=where,
        # The first exports had no conversation ids, but node ids are as unique.
        name=conversation.conversation_id
        or conversation.id
        or min(conversation.mapping, default=""),
        messages=messages,
        metadata={"title": conversation.title} if conversation.title else {},
        private=bool(conversation.is_do_not_remember),
        archived=bool(conversation.is_archived),
    )


def _branch(conversation: _Conversation) -> list[_Node]:
    nodes, key = conversation.mapping, conversation.current_node
    if key not in nodes:
        parents = {node.parent for node in nodes.values()}
        leaves = [key for key in reversed(nodes) if key not in parents]
        key = max(leaves or nodes, key=lambda leaf: _written(nodes[leaf]), default=None)
    branch: list[_Node] = []
    while key is not None and key in nodes:
        if len(branch) == len(nodes):
            raise InvalidInputError("Its messages are each other's parents.")
        branch.append(nodes[key])
        key = nodes[key].parent
    return branch[::-1]


def _written(node: _Node) -> float:
    at = read_time(node.message.create_time) if node.message else None
    return at.timestamp() if at else 0


def _to_message(source: _Message, at: datetime | None) -> Message | None:
    content, details = source.content or {}, source.metadata or {}
    if not any(
        value not in (None, "", [], [""]) for key, value in content.items() if key != "content_type"
    ):
        return None
    if content.get("content_type") == "reasoning_recap":  # Only says how long it thought.
        return None
    role = _ROLES.get(source.author.role.strip().lower(), "tool")
    shown = (
        role != "tool"
        and source.recipient in (None, "all")
        and not details.get("is_visually_hidden_from_conversation")
    )
    # ChatGPT's own tool traffic and hidden context are kept, but never sent or recalled.
    parts = list(_parts(content)) if shown else [Opaque(_SOURCE, content)]
    if role == "assistant":
        parts = [Text(_readable(p.text, details)) if isinstance(p, Text) else p for p in parts]
    metadata = {"model": details["model_slug"]} if details.get("model_slug") else None
    return Message(role, "", parts, source.author.name, at, metadata)


def _readable(text: str, details: dict[str, Json]) -> str:
    """An answer with each marker made into its link or its words, or else dropped."""
    shown: dict[str, str] = {}
    for name in ("citations", "content_references"):
        for reference in details[name] if isinstance(details.get(name), list) else ():
            match reference:
                case {"matched_text": str(marker), "alt": str(alt)}:
                    shown[marker] = MARKER.sub("", alt)
                case {"start_ix": int(start), "end_ix": int(end), "metadata": {"url": str(url)}}:
                    title = reference["metadata"].get("title") or url
                    shown[text[start:end]] = f"([{title}]({url}))"

    def replace(found: re.Match[str]) -> str:
        marker = found[0].lstrip(" ")
        words = shown.get(marker) or _words_of(marker)
        return words and found[0].removesuffix(marker) + words

    return MARKER.sub(replace, text)


def _words_of(marker: str) -> str:
    """Some markers stand for words of the sentence, such as a name."""
    match marker.strip("\ue200\ue201").split("\ue202"):
        case ["entity" | "product_entity", data, *_]:
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                return str(json.loads(data)[1])
            return data
        case ["url", title, url] if url.startswith("http"):
            return f"[{title}]({url})"
        case ["url" | "link_title" | "video", title, *_]:
            return title
    return ""


def _parts(content: dict[str, Json]) -> Iterator[Part]:
    match content:
        case {"parts": list(pieces)}:
            for piece in pieces:
                match piece:
                    case "" | None:
                        pass
                    case str(text) | {"content_type": "audio_transcription", "text": str(text)}:
                        yield Text(text)
                    case _:
                        yield Opaque(_SOURCE, piece)
        case {"thoughts": list(thoughts)}:
            for thought in thoughts:
                if isinstance(thought, dict):
                    yield Thinking(str(thought.get("content") or thought.get("summary") or ""))
        case {"text": str(text)}:
            yield Text(text)
        case _:
            yield Opaque(_SOURCE, content)
