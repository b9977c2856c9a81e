"""JSON and JSON Lines files of conversations. Each record's own shape says what it is."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache
from pathlib import PurePath

import msgspec

from threadkeep.errors import InvalidInputError
from threadkeep.messages import Message
from threadkeep.pacing import paced
from threadkeep.sessions.formats import anthropic, chat, chatgpt, claude, mem0, responses, saved
from threadkeep.sessions.formats.transcript import (
    Found,
    Transcript,
    naming,
    read_time,
    unknown_format,
)
from threadkeep.values import Json

_SESSION_KEYS = ("session_id", "conversation_id", "thread_id", "chat_id", "session")
_TIME_KEYS = ("at", "timestamp", "created_at", "create_time", "created", "time", "ts", "date")

_CONVERSATIONS = {"mapping", "chat_messages", "messages"}

_SPACE = re.compile(r"[\s\ufeff]*")  # Joining files leaves byte order marks between records.
_decode = json.JSONDecoder().raw_decode


def read(data: bytes, label: str, progress: Callable[[int, int], object]) -> Iterator[Found]:
    """Whole conversations as they come, and then those made of loose messages.

    A loose message that cannot be read ends the reading, as nobody knows whose it was.
    """
    text = _text(data, label)
    del data
    if (start := text.lstrip("\ufeff \t\r\n")[:1]) and start not in "[{":
        raise unknown_format(label, "it is not JSON, a zip or a SQLite file")
    stem = PurePath(label).stem
    loose: dict[tuple[str | None, str], Transcript] = {}
    last_users: dict[str, str] = {}
    for number, (place, array, record, end) in enumerate(paced(_records(text, label)), 1):
        where = f"{label}, {place}"
        if isinstance(record, list):
            record = {"messages": record}
        if (memories := mem0.memories_in(record)) is not None:
            yield from _notes(memories, where)
        elif isinstance(record, dict) and "role" not in record and record.keys() & _CONVERSATIONS:
            yield _conversation(record, where, stem if number == 1 else f"{stem}-{number}")
        elif number == 1 and isinstance(record, dict) and not _is_message(record):
            raise unknown_format(where, f"it has no `role`, and its fields are {[*record]!r:.200}")
        else:
            with naming(where):
                unnamed = stem if array <= 1 else f"{stem}-{array}"
                user, name = _id(record, ("user_id",)), _id(record, _SESSION_KEYS) or unnamed
                # Logs often name the user only on their own lines. The answers are theirs too.
                if user is None:
                    user = last_users.get(name)
                else:
                    last_users[name] = user
                    if opening := loose.pop((None, name), None):
                        opening.user, loose[user, name] = user, opening
                if (transcript := loose.get((user, name))) is None:
                    transcript = Transcript(format="messages", where=where, name=name, user=user)
                    loose[user, name] = transcript
                _add(transcript.messages, record, None)
        if not loose:
            progress(end, len(text))
    if not loose:
        progress(len(text), len(text))
    for done, transcript in enumerate(loose.values(), 1):
        yield transcript
        progress(done, len(loose))


def _text(data: bytes, label: str) -> str:
    try:
        return data.decode(json.detect_encoding(data), "surrogatepass")
    except UnicodeDecodeError as error:
        if data.lstrip()[:1] not in (b"[", b"{", b"\xef", b"\xff", b"\xfe"):
            raise unknown_format(label, "it is not JSON, a zip or a SQLite file") from error
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"Cannot read {label}, line {line}: it is not in UTF-8, as JSON must be. "
            "Save the file as UTF-8."
        ) from error


def _records(text: str, label: str) -> Iterator[tuple[str, int, Json, int]]:
    """Each top-level value, or element of a top-level array, parsed one at a time.

    Gives its place, the number of its array (0 for none), the value, and where it ends.
    """
    line, counted, arrays = 1, 0, 0

    def skip(offset: int) -> int:
        match = _SPACE.match(text, offset)
        return match.end() if match else offset

    def parse(start: int, element: int) -> tuple[str, Json, int]:
        nonlocal line, counted
        line, counted = line + text.count("\n", counted, start), start
        place = f"line {line}, record {element}" if element else f"line {line}"
        with naming(f"{label}, {place}"):
            try:
                value, end = _decode(text, start)
            except ValueError as error:
                raise InvalidInputError(f"it is not valid JSON ({error})") from error
        return place, value, skip(end)

    if (offset := skip(0)) == len(text):
        raise InvalidInputError(f"Cannot read {label}: it is empty.")
    while offset < len(text):
        if text[offset] != "[":
            place, value, offset = parse(offset, 0)
            yield place, 0, value, offset
            continue
        arrays, element, offset = arrays + 1, 0, skip(offset + 1)
        while not text.startswith("]", offset):
            place, value, offset = parse(offset, element := element + 1)
            if text.startswith(",", offset):
                offset = skip(offset + 1)
            elif not text.startswith("]", offset):
                raise InvalidInputError(
                    f"Cannot read {label}, {place}: no comma or ']' follows it. "
                    "The file may be cut short."
                )
            yield place, arrays, value, offset
        offset = skip(offset + 1)


def _notes(memories: list[Json], where: str) -> Iterator[Found]:
    for number, memory in enumerate(memories, 1):
        place = f"{where}, memory {number}" if len(memories) > 1 else where
        try:
            with naming(place):
                note = mem0.to_note(memory, place)
        except InvalidInputError as error:
            yield error
        else:
            yield note


def _is_message(fields: dict[str, Json]) -> bool:
    return _key(fields, ("role",)) is not None or _is_responses_item(fields)


def _is_responses_item(fields: Json) -> bool:
    kind = str(fields.get("type"))
    return kind == "reasoning" or kind.endswith(("_call", "_call_output"))


def _conversation(record: dict[str, Json], where: str, unnamed: str) -> Found:
    if isinstance(record.get("title"), str):
        where += f" ({record['title']!r:.80})"
    try:
        with naming(where):
            if record.get("format") == saved.FORMAT:
                return _saved(record, where)
            if "mapping" in record:
                return chatgpt.to_transcript(record, where)
            if "chat_messages" in record:
                return claude.to_transcript(record, where)
            return _listed(record, where, unnamed)
    except InvalidInputError as error:
        return error


def _saved(record: dict[str, Json], where: str) -> Transcript:
    if type(version := record.get("version")) is not int or version < 1:
        raise InvalidInputError("it is damaged: its `version` is missing or is not a version")
    if version > saved.VERSION:
        raise InvalidInputError(
            f"a newer Threadkeep wrote it, in format version {version}. Upgrade to read it."
        )
    try:
        session = msgspec.convert(record, saved.SavedSession)
    except UnicodeError as error:
        raise InvalidInputError("a name, a time or a file's data is not valid text") from error
    return Transcript(
        format="session",
        where=where,
        name=session.id,
        user=session.user,
        messages=session.standing(),
        metadata=session.metadata,
        private=session.private,
        archived=session.archived,
        saved=session,
    )


def _listed(record: dict[str, Json], where: str, unnamed: str) -> Transcript:
    if not isinstance(record["messages"], list):
        raise InvalidInputError("`messages` must be a list.")
    began, messages = read_time(_field(record, _TIME_KEYS)), list[Message]()
    for number, item in enumerate(record["messages"], 1):
        try:
            _add(messages, item, began)
        except InvalidInputError as error:
            raise type(error)(f"message {number}: {error}") from error
    known = {"messages", "id", "user_id", *_SESSION_KEYS, *_TIME_KEYS}
    metadata = {key: value for key, value in record.items() if key not in known}
    if isinstance(metadata.get("metadata"), dict):
        metadata.update(metadata.pop("metadata"))
    return Transcript(
        format="messages",
        where=where,
        name=_id(record, (*_SESSION_KEYS, "id")) or unnamed,
        user=_user(record),
        messages=messages,
        metadata=metadata,
    )


def _user(conversation: dict[str, Json]) -> str | None:
    """The user whom it names, or else the one whom its messages name."""
    if (user := _id(conversation, ("user_id",))) is not None:
        return user
    named = {_id(item, ("user_id",)) for item in conversation["messages"]} - {None}
    if len(named) > 1:
        raise InvalidInputError("Its messages name several users. Give it a `user_id` of its own.")
    return next(iter(named), None)


def _add(messages: list[Message], item: Json, began: datetime | None) -> None:
    """A message with no time of its own takes that of the one before."""
    if not isinstance(item, dict):
        raise InvalidInputError(f"A message must be an object, not {type(item).__name__}.")
    at = read_time(_field(item, _TIME_KEYS)) or (messages[-1].at if messages else began)
    envelope = {_key(item, keys) for keys in (_TIME_KEYS, _SESSION_KEYS, ("user_id",))}
    if isinstance(metadata := item.get("metadata"), dict):
        envelope.add("metadata")
    else:
        metadata = None
    names = {_key(item, ("role",)): "role", _key(item, ("content", "text", "message")): "content"}
    fields = {names.get(key, key): value for key, value in item.items() if key not in envelope}
    if "role" not in fields and _is_responses_item(fields):
        messages.append(responses.to_message(fields, at))
    elif anthropic.has_own_blocks(fields):
        messages += anthropic.to_messages(fields, at, metadata)
    else:
        messages.append(chat.to_message(fields, at, metadata))


def _key(record: Json, names: tuple[str, ...]) -> str | None:
    """The record's own spelling of the first of these names that it has, as in `sessionId`."""
    return _spelling(tuple(record), names) if isinstance(record, dict) else None


@lru_cache(maxsize=256)  # A file's records nearly all have the same keys.
def _spelling(keys: tuple[str, ...], names: tuple[str, ...]) -> str | None:
    def folded(key: str) -> str:
        return key.strip().lower().replace("_", "")

    given = {folded(key): key for key in keys}
    return next((given[name] for name in map(folded, names) if name in given), None)


def _field(record: Json, names: tuple[str, ...]) -> Json:
    key = _key(record, names)
    return None if key is None else record[key]


def _id(record: Json, names: tuple[str, ...]) -> str | None:
    value = _field(record, names)
    if isinstance(value, bool) or not isinstance(value, str | int | None):
        raise InvalidInputError(f"`{_key(record, names)}` must be a string or a whole number.")
    return None if value is None else str(value)
