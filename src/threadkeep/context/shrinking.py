"""Cuts the bulky parts of a message down to their start and their end."""

from msgspec.structs import replace

from threadkeep.context.tokens import as_text, estimate_tokens, part_tokens
from threadkeep.messages import File, Message, Opaque, Part, Text, ToolCall, ToolResult

_MARK_CHARACTERS = 60


def shorten(text: str, characters: int, source: str = "") -> str:
    """About that much of `text`, with a mark where its middle was."""
    if len(text) <= characters + _MARK_CHARACTERS:
        return text
    tail = characters // 4
    mark = f"[… {len(text) - characters:,} characters{source} left out …]"
    return f"{text[: characters - tail]}\n{mark}\n{text[len(text) - tail :]}"


def shrink(message: Message, position: int, results: int, texts: int) -> Message:
    """The message with its tool output and its other parts cut to that many characters each."""
    characters = results if message.role == "tool" else texts
    parts = [_shrink(part, position, characters) for part in message.parts]
    if all(new is old for new, old in zip(parts, message.parts, strict=True)):
        return message
    return message.with_parts([part for part in parts if part is not None])


def _shrink(part: Part, position: int, characters: int) -> Part | None:
    if isinstance(part, Text):
        short = shorten(part.text, characters)
        return part if short is part.text else replace(part, text=short)
    if isinstance(part, ToolResult):
        text = part.text
        short = shorten(text, characters, f" of result {position}")
        return part if short is text else replace(part, content=short)
    if isinstance(part, ToolCall):
        text = as_text(part.arguments)
        short = shorten(text, characters)
        return part if short is text else replace(part, arguments={"shortened": short})
    if isinstance(part, File) and 4 * part_tokens(part, estimate_tokens) > characters:
        return Text(f"[The file {(part.name or part.mime_type)[:100]} is no longer shown.]")
    if isinstance(part, Opaque) and len(as_text(part.data)) > characters:
        return None
    return part
