"""What each chat API accepts, and any well-ordered history as turns that it accepts.

How a message renders depends only on the messages before it. So a longer history renders to an
extension of a shorter one, which keeps caches warm and signed thinking valid.

- Blank text is left out, and an empty tool result reads "(no output)".
- Neighbours of one role are merged. "(Continue.)" goes before an assistant's message that is first,
  and after one that is last.
- A system message at the start joins the instructions. A later one is labelled text.
- A message's name goes before its text. Its metadata is never sent.
- A call id or a tool name that some provider refuses, or a repeated id, gets a stable stand-in.
- Arguments that are not a JSON object become `{"invalid_json": "..."}`.
- Thinking goes back exactly, and only to the provider that made it, unless it was cut off.
- Tool calls become plain text when Bedrock is offered no tools.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from threadkeep.limits import MB
from threadkeep.messages import File, Message, Opaque, Part, Text, Thinking, ToolCall, ToolResult
from threadkeep.models.base import ModelRequest
from threadkeep.models.endpoints import Endpoint
from threadkeep.values import Json, encoding_of

Api: TypeAlias = Literal["chat", "responses", "anthropic", "gemini", "bedrock"]

_IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_PDF = frozenset({"application/pdf"})
_OFFICE = frozenset(
    {
        "application/msword",
        "application/vnd.ms-excel",
        "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    }
)
_AUDIO = frozenset({"audio/wav", "audio/mpeg"})
_GEMINI_MEDIA = (
    (_IMAGES - {"image/gif"})
    | {"image/heic", "image/heif", "audio/aac", "audio/flac", "audio/ogg"}
    | {"video/mp4", "video/mpeg", "video/quicktime", "video/webm"}
    | _AUDIO
    | _PDF
)


class Dialect(Struct, frozen=True, kw_only=True):
    """The rules of one API, for one model.

    `source` names the models that can read each other's signatures. It is the key under which a
    part's `extra` holds provider data, so it is part of the stored format.
    """

    api: Api
    source: str
    file_types: frozenset[str]
    url_types: frozenset[str] = frozenset()
    url_schemes: tuple[str, ...] = ("https://", "http://")
    image_bytes: int = 20 * MB
    file_bytes: int = 20 * MB
    images_per_turn: int = 100
    documents_per_turn: int = 100
    short_call_ids: bool = False
    """Mistral wants exactly nine letters or digits."""
    compatible: bool = False
    """A model of unknown make, on a server that imitates OpenAI's."""


def choose_api(endpoint: Endpoint) -> Api:
    if endpoint.provider in ("anthropic", "gemini", "bedrock"):
        return endpoint.provider  # type: ignore[return-value]
    # Every server that imitates OpenAI has Chat Completions, and few have Responses.
    official = endpoint.prefix == "openai" and endpoint.official
    return "responses" if official or endpoint.prefix == "openai-responses" else "chat"


def choose_dialect(endpoint: Endpoint) -> Dialect:
    api, model = choose_api(endpoint), endpoint.model.lower()

    def source(name: str, family: str) -> str:
        return name if re.search(family, model) else f"{name}:{model}"

    match api:
        case "anthropic":
            return Dialect(
                api=api,
                source=source(api, "claude"),
                file_types=_IMAGES | _PDF,
                url_types=_IMAGES | _PDF,
                image_bytes=5 * MB * 3 // 4,  # The limit is on the base64 form.
            )
        case "gemini":
            return Dialect(
                api=api,
                source=api,
                file_types=_GEMINI_MEDIA,
                url_types=_GEMINI_MEDIA,
                url_schemes=("https://",),
            )
        case "bedrock":
            return Dialect(
                api=api,
                source=source(api, "claude"),
                file_types=_IMAGES | _PDF | _OFFICE,
                url_types=_IMAGES | _PDF | _OFFICE,
                url_schemes=("s3://",),
                image_bytes=3_750_000,
                file_bytes=4_500_000,
                images_per_turn=20,
                documents_per_turn=5,
            )
    by_openai = endpoint.provider == "openai" and bool(
        endpoint.official or re.match(r"(ft:)?(gpt-(?!oss)|o\d|chatgpt)", model)
    )
    name = "openai" if api == "responses" else "openai-chat"
    documents = _PDF if by_openai else frozenset()
    audio = _AUDIO if api == "chat" and "audio" in model else frozenset()
    linked = _IMAGES | documents if api == "responses" else _IMAGES
    return Dialect(
        api=api,
        source=name if by_openai else f"{name}:{model}",
        file_types=_IMAGES | documents | audio,
        url_types=frozenset() if endpoint.provider == "ollama" else linked,
        short_call_ids=bool(re.search(r"(mi[sx]|code|dev|magi|mini|pix)s?tral", model)),
        compatible=not by_openai,
    )


_SPELLINGS = {"image/jpg": "image/jpeg", "audio/x-wav": "audio/wav", "audio/mp3": "audio/mpeg"}
_TEXT_ENDINGS = ("json", "xml", "yaml", "toml", "javascript", "/sql", "/x-sh")


def kind_of(file: File) -> str:
    """Its MIME type, as providers spell it."""
    kind = file.mime_type.partition(";")[0].strip().lower()
    return _SPELLINGS.get(kind, kind)


def is_text(kind: str) -> bool:
    """Whether the bytes of such a file are sent as text."""
    return kind.startswith("text/") or kind.endswith(_TEXT_ENDINGS)


def attach(file: File, dialect: Dialect, beside: list[File]) -> File | Text:
    """What to send for `file`, in a turn that already holds the files `beside`."""
    kind = kind_of(file)
    if file.data == b"":
        return note(file, "it is empty")
    if file.data and is_text(kind):
        encoding, sure = encoding_of(file.data)
        text = file.data.decode(encoding or "utf-8", errors="replace")
        doubt = "" if sure else ". It is not UTF-8, so what is beyond ASCII may be wrong"
        return Text(f"[Attached file {_file_label(file)}{doubt}]\n{text}\n[End of the file]")
    if kind not in dialect.file_types:
        return note(file, "this model cannot read its type")
    if file.url is not None and not (
        kind in dialect.url_types and file.url.startswith(dialect.url_schemes)
    ):
        return note(file, "this provider does not fetch such addresses")
    image = kind.startswith("image/")
    if len(file.data or b"") > (dialect.image_bytes if image else dialect.file_bytes):
        return note(file, "it is too large for this provider")
    alike = sum(other.mime_type.startswith("image/") == image for other in beside)
    if alike >= (dialect.images_per_turn if image else dialect.documents_per_turn):
        return note(file, "this provider takes no more files in one message")
    return replace(file, mime_type=kind)


def note(file: File, reason: str) -> Text:
    """Tells the model of a file that it will not see, so that it can say so."""
    return Text(f"[The attached file {_file_label(file)} is not shown: {reason}.]")


def _file_label(file: File) -> str:
    name = " ".join(filter(None, (file.name, file.url)))
    return " ".join(f"{name[:2000]} ({file.mime_type})".split())


_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}").fullmatch
_SHORT_CALL_ID = re.compile(r"[A-Za-z0-9]{9}").fullmatch
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}").fullmatch

# Stands where a provider needs a user's turn and the history has none.
_GO_ON = Text("(Continue.)")
_NO_OUTPUT = "(no output)"


class Turn(Struct):
    """One side's turn. In a user's turn, the tool results come first."""

    by_user: bool
    parts: list[Part]
    results: list[ToolResult] = []
    files: list[File] = []


class Conversation(Struct, frozen=True):
    """`turns` alternate, and start and end with the user's."""

    instructions: str
    turns: list[Turn]


def render(request: ModelRequest, dialect: Dialect, files_from: int = 0) -> Conversation:
    """Files in messages before the index `files_from` are replaced by notes."""
    # Bedrock takes tool blocks only beside tool definitions, which the model might then call.
    renderer = _Renderer(dialect, tools_as_text=dialect.api == "bedrock" and not request.tools)
    instructions = [request.instructions]
    for index, message in enumerate(request.messages):
        if message.role == "assistant":
            renderer.add_assistant(message)
        elif message.role == "system" and not renderer.turns and _only_text(message):
            instructions.append(message.text)
        else:
            renderer.add_user(message, with_files=index >= files_from)
    renderer.end_with_user()
    return Conversation("\n\n".join(filter(str.strip, instructions)), renderer.turns)


def tool_name(name: str) -> str:
    """`name`, or a stand-in for it, that every provider accepts."""
    if _TOOL_NAME(name):
        return name
    return f"t_{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:50]}_{_digest(name)[:8]}"


def provider_data(part: Part, dialect: Dialect) -> dict[str, Json] | None:
    """What this dialect's models attached to the part, or None if it is not theirs."""
    data = part.extra.get(dialect.source) if part.extra else None
    return data if isinstance(data, dict) else None


def parse_arguments(arguments: dict[str, Json] | str) -> dict[str, Json] | str:
    """A call's arguments as an object, or the string itself if it does not hold one."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return msgspec.json.decode(arguments.strip() or "{}", type=dict)
    except (ValueError, RecursionError):
        return arguments


class _Renderer:
    def __init__(self, dialect: Dialect, tools_as_text: bool) -> None:
        self.turns: list[Turn] = []
        self._dialect, self._tools_as_text = dialect, tools_as_text
        self._used_ids: set[str] = set()
        self._open_calls: dict[str, list[ToolCall]] = {}

    def add_user(self, message: Message, with_files: bool) -> None:
        merging = bool(self.turns) and self.turns[-1].by_user
        turn = self.turns[-1] if merging else Turn(True, [])
        label = _label(message)
        for part in message.parts:
            if isinstance(part, Text):
                if message.role == "tool" and turn.results and part.text.strip():
                    # As a text of its own, it would read as the user's next message.
                    result = turn.results[-1]
                    turn.results[-1] = replace(result, content=f"{result.text}\n\n{part.text}")
                elif part.text.strip():
                    turn.parts.append(Text(label + part.text) if label else part)
                    label = ""
            elif isinstance(part, ToolResult):
                self._add_result(turn, part)
            elif isinstance(part, File):
                if origin := message.role == "tool" and turn.results and turn.results[-1].name:
                    turn.parts.append(Text(f"[A file returned by the tool {origin}]"))
                elif label:
                    turn.parts.append(Text(label))
                    label = ""
                sent = attach(part, self._dialect, turn.files)
                if isinstance(sent, File) and not with_files:
                    sent = note(part, "the provider refused a file of this conversation")
                turn.parts.append(sent)
                if isinstance(sent, File):
                    turn.files.append(sent)
        if not merging and (turn.parts or turn.results):
            self.turns.append(turn)

    def add_assistant(self, message: Message) -> None:
        parts = self._assistant_parts(message)
        if not parts:
            return
        # What a provider wrote must follow exactly what it was sent, which ended with the user.
        generated = any(part.extra for part in parts)
        if self.turns and not self.turns[-1].by_user and not generated:
            self.turns[-1].parts += parts
        else:
            self.end_with_user()
            self.turns.append(Turn(False, parts))

    def end_with_user(self) -> None:
        if not (self.turns and self.turns[-1].by_user):
            self.turns.append(Turn(True, [_GO_ON]))

    def _assistant_parts(self, message: Message) -> list[Part]:
        parts: list[Part] = []
        label = _label(message)
        for part in message.parts:
            if isinstance(part, Text):
                if part.text.strip():
                    parts.append(Text(label + part.text, extra=part.extra) if label else part)
                    label = ""
            elif isinstance(part, ToolCall):
                parts.append(self._call(part))
            elif isinstance(part, Thinking):
                if self._replayable(part, message.parts):
                    parts.append(part)
            elif isinstance(part, File):
                parts.append(note(part, "it was made by the assistant"))
            elif isinstance(part, Opaque) and provider_data(part, self._dialect) is not None:
                parts.append(part)
        # Thinking that led to nothing is refused by Responses and by Anthropic.
        while parts and isinstance(parts[-1], Thinking):
            parts.pop()
        return parts

    def _replayable(self, thinking: Thinking, siblings: Sequence[Part]) -> bool:
        data = provider_data(thinking, self._dialect)
        if data is None or not thinking.complete:
            return False
        if thinking.signature or self._dialect.api == "chat":
            return True
        if self._dialect.api == "gemini":
            return "details" in data  # That is where its signatures are.
        # A reasoning item may have several summaries. The first holds its encrypted body.
        return self._dialect.api == "responses" and any(
            isinstance(other, Thinking)
            and other.signature
            and other.complete
            and (provider_data(other, self._dialect) or {}).get("id") == data.get("id")
            for other in siblings
        )

    def _call(self, call: ToolCall) -> ToolCall | Text:
        arguments = parse_arguments(call.arguments)
        if isinstance(arguments, str):
            arguments = {"invalid_json": arguments}
        if self._tools_as_text:
            return Text(f"[Called {call.name} with {msgspec.json.encode(arguments).decode()}]")
        sent = ToolCall(tool_name(call.name), arguments, self._call_id(call.id), extra=call.extra)
        self._open_calls.setdefault(call.id, []).append(sent)
        return sent

    def _call_id(self, original: str) -> str:
        short = self._dialect.short_call_ids
        chosen = original
        while chosen in self._used_ids or not (_SHORT_CALL_ID if short else _CALL_ID)(chosen):
            digest = _digest(f"{len(self._used_ids)}:{chosen}")
            chosen = digest[:9] if short else f"call_{digest[:24]}"
        self._used_ids.add(chosen)
        return chosen

    def _add_result(self, turn: Turn, result: ToolResult) -> None:
        text = result.text
        text = text if text.strip() else _NO_OUTPUT
        if calls := self._open_calls.get(result.call_id):
            call = calls.pop(0)
            turn.results.append(ToolResult(call.id, text, call.name, result.is_error))
        else:
            outcome = "failed" if result.is_error else "returned"
            turn.parts.append(Text(f"[{result.name or 'The tool'} {outcome}]\n{text}"))


def _label(message: Message) -> str:
    """Who speaks. It goes in the text because only one API has a field for it."""
    if message.role == "system":
        return "[System message]\n"
    if not message.name or message.role == "tool":
        return ""
    return " ".join(message.name.split()) + ": "


def _only_text(message: Message) -> bool:
    return all(isinstance(part, Text) for part in message.parts)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
