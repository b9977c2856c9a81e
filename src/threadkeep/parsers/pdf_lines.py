"""Takes a PDF's paragraph apart into the runs of text that were drawn, and joins such runs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec import Struct

from threadkeep.parsers.pdf_hyphens import BREAK, ends_in_hyphen

if TYPE_CHECKING:
    from liteparse.types import TextItem

_MARKS = "~^_`()"
_LONGEST_MARKS = 10


class Piece(Struct, frozen=True):
    """What a paragraph has of one run, with its marks and the space before it."""

    text: str
    item: "TextItem"


def cut(text: str, items: Sequence["TextItem"]) -> list[Piece] | None:
    """The piece of `text` for each item, in the text's order, or None if they do not spell it."""
    pieces, waiting, at, lost = [], list(items), 0, ""
    while waiting:
        fits = ((n, fit) for n, item in enumerate(waiting) if (fit := _fit(text, at, item.text)))
        if (found := next(fits, None)) is None:
            return None
        number, (end, lost) = found
        pieces.append(Piece(text[at:end] + lost, waiting.pop(number)))
        at = end
    if lost and text[at:]:  # It lists no items for a paragraph that it joined on at a hyphen.
        last = pieces.pop()
        return [*pieces, Piece(last.text[:-1] + BREAK + text[at:], last.item)]
    return None if text[at:].strip() else pieces


def _fit(text: str, at: int, run: str) -> tuple[int, str] | None:
    """Where `run` ends if `text` has it next, and its last hyphen if liteparse dropped that."""
    words = run.split()
    if text.startswith(whole := " " + " ".join(words), at):
        at, words = at + len(whole), []
    letters = "".join(words)
    for place, letter in enumerate(letters, 1):
        if letter == "-" and place == len(letters) > 1 and not text.startswith("-", at):
            return at, letter
        found = text.find(letter, at, at + _LONGEST_MARKS)
        if found < 0 or text[at:found].strip(_MARKS + " "):
            return None
        at = found + 1
    rest = text[at : at + _LONGEST_MARKS].partition(" ")[0]
    return at if rest.strip(_MARKS) else at + len(rest), ""


def joined(pieces: Sequence[Piece]) -> str:
    """Their text, with a mark for each hyphen that ends a line within a word."""
    texts = [piece.text for piece in pieces]
    for at, (left, right) in enumerate(pairwise(pieces)):
        if ends_in_hyphen(left.item) and not same_line(left.item, right.item):
            following = right.text.lstrip()
            if left.text.endswith("-") and following[:1].isalnum():
                texts[at], texts[at + 1] = texts[at][:-1] + BREAK, following
    return "".join(texts).strip()


def same_line(one: "TextItem", other: "TextItem") -> bool:
    apart = abs(one.y + one.height / 2 - other.y - other.height / 2)
    return apart < 0.6 * max(one.height, other.height)
