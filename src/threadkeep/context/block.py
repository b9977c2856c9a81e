"""The block of memory for one message, for a model call that is made outside an agent."""

from msgspec import Struct

from threadkeep.context import citations
from threadkeep.context.render import quotes_block, text_of
from threadkeep.hits import Hit
from threadkeep.recall.gather import Found


class MemoryBlock(Struct, frozen=True):
    """What an agent would put before a message: the profile, and what bears on the message."""

    text: str
    """Quoted data, ready to go before the message in a request. Empty if there is none."""
    hits: tuple[Hit, ...]
    """In order: the text cites the first as [1]."""


def block_of(found: Found) -> MemoryBlock:
    quotes = citations.number(citations.recalled(found, {}, (), 0), found.new, 0, 0)
    hits = tuple(evidence.hit for evidence in found.new)
    return MemoryBlock(quotes_block(map(text_of, quotes, hits)) if hits else "", hits)
