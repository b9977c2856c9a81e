"""Estimates tokens with no tokenizer, erring on the high side. `benchmarks/tokens.py` checks it."""

import logging
import math
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from string import ascii_lowercase, ascii_uppercase, digits, punctuation
from typing import TypeAlias

import msgspec

from threadkeep.arguments import checked
from threadkeep.errors import ConfigError
from threadkeep.messages import File, Message, Opaque, Part, Text, Thinking, ToolCall

Counter: TypeAlias = Callable[[str], int]

MESSAGE_TOKENS = 5
_TOOL_PART_TOKENS = 20
_SAMPLED_FROM, _SAMPLE = 1_000_000, 1_000
_IMAGE_TOKENS = 1_600
_PAGE_TOKENS = 2_300
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_PDF_OBJECTS = re.compile(rb"/ObjStm\b.{0,200}?stream\r?\n", re.DOTALL)
_PDF_STREAMS, _PDF_STREAM_BYTES, _PDF_OBJECT_BYTES = 2_000, 2**18, 2**25


def _table(values: dict[bytes, int], default: int = 0) -> bytes:
    table = bytearray([default]) * 256
    for members, value in values.items():
        for byte in members:
            table[byte] = value
    return bytes(table)


def _span(first: int, last: int) -> bytes:
    return bytes(range(first, last + 1))


_LOWER, _UPPER, _DIGITS = ascii_lowercase.encode(), ascii_uppercase.encode(), digits.encode()
_UNIT = 40
# Fortieths of a token for each byte of UTF-8. A character's first byte tells its script.
_WEIGHTS = _table(
    {
        _span(0x00, 0x7F): 40,
        _LOWER: 7,
        b"ghinuw": 10,
        b"jkqvxz": 24,
        _UPPER: 20,
        _DIGITS: 24,
        punctuation.encode(): 28,
        b" ": 9,
        b"\n\t": 24,
        _span(0xC2, 0xCD): 110,  # Latin with accents
        _span(0xCE, 0xDF): 50,  # Greek, Hebrew, Arabic
        _span(0xD0, 0xD3): 26,  # Cyrillic
        b"\xe0": 64,  # Indic, Thai
        b"\xe1": 110,
        b"\xe2": 70,  # Symbols
        _span(0xE3, 0xEF): 60,  # Chinese, Japanese, Korean
        _span(0xF0, 0xF7): 130,  # Emoji
    }
)
_CLASSES = _table({_LOWER: ord("a"), _UPPER: ord("A"), _DIGITS: ord("0")}, ord(" "))


@checked
def estimate_tokens(text: str) -> int:
    """About how many tokens `text` takes, in any script. It is rarely too few."""
    if len(text) > _SAMPLED_FROM:
        starts = range(0, len(text) - _SAMPLE, len(text) // 200)
        sampled = sum(estimate_tokens(text[start : start + _SAMPLE]) for start in starts)
        return sampled * len(text) // (len(starts) * _SAMPLE)
    data = text.encode(errors="replace")
    classes = data.translate(_CLASSES)
    # Identifiers, hashes and base64 break wherever the kind of character changes.
    # So do long words, of which languages other than English have more.
    breaks = classes.count(b"aA") + classes.count(b"aaaaaaaaa")
    if b"0" in classes:
        breaks += classes.count(b"a0") + classes.count(b"0a") + classes.count(b" 0") // 2
        breaks += classes.count(b"A0") + classes.count(b"0A")
    return max(-(-sum(data.translate(_WEIGHTS)) // _UNIT) + breaks, -(-len(text) // 4))


class OwnCounter(msgspec.Struct, frozen=True):
    """The caller's counter, made to give a whole number for any text."""

    function: Callable[[str], float]

    def check(self) -> None:
        try:
            if math.ceil(self.function("Hello, world")) < 0:
                raise ValueError("The count is negative")
        except Exception as error:
            raise ConfigError(
                "count_tokens must be a function from a text to its number of tokens, such as "
                f"lambda text: len(encode(text)). Trying it gave {type(error).__name__}: {error}."
            ) from error

    def __call__(self, text: str) -> int:
        try:
            return math.ceil(self.function(text))
        except Exception as error:  # Some refuse special tokens, which a session may well hold.
            logging.getLogger("threadkeep").warning(
                "count_tokens raised %s, so that text is estimated.", type(error).__name__
            )
            return estimate_tokens(text)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def message_tokens(message: Message, count: Counter) -> int:
    tokens = MESSAGE_TOKENS + (count(message.name) + 1 if message.name else 0)
    for part in message.parts:
        tokens += part_tokens(part, count)
    return tokens


def part_tokens(part: Part, count: Counter) -> int:
    if isinstance(part, Text):
        return count(part.text)
    if isinstance(part, Thinking):
        # A signature may hold more reasoning than the text shows, encrypted.
        return max(count(part.text), len(part.signature or "") // 5) + MESSAGE_TOKENS
    if isinstance(part, File):
        return _file_tokens(part, count)
    if isinstance(part, Opaque):
        return count(as_text(part.data))
    body = as_text(part.arguments) if isinstance(part, ToolCall) else part.text
    return _TOOL_PART_TOKENS + count(part.name) + count(body)


def _file_tokens(file: File, count: Counter) -> int:
    from threadkeep.models.dialects import is_text, kind_of

    kind = kind_of(file)
    if file.data is not None and is_text(kind):
        return _TOOL_PART_TOKENS + count(file.data.decode(errors="replace"))
    if file.data is None or kind.startswith("image/"):
        return _IMAGE_TOKENS
    pages = _pdf_pages(file.data) if file.data.startswith(b"%PDF") else 0
    return _PAGE_TOKENS * (pages or 1 + len(file.data) // 500_000)


def _pdf_pages(data: bytes) -> int:
    """Counted with no parser, which is an extra. Many writers keep pages in compressed streams."""
    pages, left = len(_PDF_PAGE.findall(data)), _PDF_OBJECT_BYTES
    for stream in islice(_PDF_OBJECTS.finditer(data), _PDF_STREAMS):
        with suppress(zlib.error):
            packed = memoryview(data)[stream.end() : stream.end() + _PDF_STREAM_BYTES]
            objects = zlib.decompressobj().decompress(packed, left)
            pages += len(_PDF_PAGE.findall(objects))
            if not (left := left - len(objects)):
                break
    return pages


def clip(text: str, tokens: int, count: Counter) -> str:
    """A start of `text` that takes at most that many tokens."""
    text = text[: 16 * max(tokens, 0)]
    while text and (taken := count(text)) > tokens:
        text = text[: min(len(text) * tokens // taken, len(text) - 1)]
    return text
