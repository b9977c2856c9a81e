"""Takes a PDF's paragraph apart into the runs of text that were drawn, and joins such runs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec import Struct

from threadkeep.parsers.pdf_hyphens import BREAK, ends_in_hyphen

if TYPE_CHECKING:
    from liteparse.types import TextItem

_MARKS = "~^_`()"


class Piece(Struct, frozen=True):
    """What a paragraph has of one run, with its marks and the space before it."""

    text: str
    item: "TextItem"


def cut(text: str, items: Sequence["TextItem"]) -> list[Piece] | None:
    """The piece of `text` for each item, or None if they do not spell it."""
    pieces, at, lost = [], 0, ""
    for item in items:
        start, letters, lost = at, "".join(item.text.split()), ""
        for place, letter in enumerate(letters, 1):
            if letter == "-" and place == len(letters) > 1 and not text.startswith("-", at):
                lost = letter  # liteparse took it for a break within a word.
                break
            found = text.find(letter, at)
            if found < 0 or (found > at and text[at:found].strip(_MARKS + " ")):
                return None
            at = found + 1
        rest = text[at : at + 4].partition(" ")[0]
        at += 0 if rest.strip(_MARKS) else len(rest)
        pieces.append(Piece(text[start:at] + lost, item))
    if lost and text[at:]:  # It lists no items for a paragraph that it joined on at a hyphen.
        last = pieces.pop()
        return [*pieces, Piece(last.text[:-1] + BREAK + text[at:], last.item)]
    return None if text[at:].strip() else pieces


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
