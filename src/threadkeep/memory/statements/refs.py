"""References to statements. One resolves through its turn, whatever is found in that turn later.

"s40-90@u:memory:ENTRY" names those characters of a turn. With "^1.0-25" after the span, it leans
on the characters 0 to 25 of the entry that is 1 before.
"""

import re
import sys
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from threadkeep.hits import Hit
from threadkeep.search.item_format import Part

LOOK_BACK = 24
"""How many earlier entries bear on a turn's statements."""

_SPAN = "([0-9]{1,12})-([0-9]{1,12})"
_REF = re.compile(rf"s{_SPAN}(?:\^([0-9]{{1,2}})\.{_SPAN})?@u:memory:(-?[0-9]{{1,19}})")
_TURN = re.compile(rf"(?:s?{_SPAN}[0-9^.-]*@)?u:memory:([0-9]{{1,19}})")


def statement_ref(parts: Sequence[Part]) -> str:
    """`parts` has its lead, if any, and then its own span."""
    lead, own = parts[0], parts[-1]
    leans = f"^{own.entry - lead.entry}.{lead.start}-{lead.end}" if len(parts) > 1 else ""
    return f"s{own.start}-{own.end}{leans}@{turn_ref(own.entry)}"


def parts_of(ref: str) -> list[Part]:
    """What `statement_ref` was given. Empty for a reference to anything else."""
    if not (match := _REF.fullmatch(ref)):
        return []
    own = Part(int(match[6]), int(match[1]), int(match[2]))
    if match[3] is None:
        return [own]
    return [Part(own.entry - int(match[3]), int(match[4]), int(match[5])), own]


def span_of(ref: str) -> Part | None:
    """The characters that a reference to a turn, an excerpt or a statement names."""
    if not (match := _TURN.fullmatch(ref)):
        return None
    return Part(int(match[3]), int(match[1] or 0), int(match[2] or sys.maxsize))


def turn_ref(entry: int) -> str:
    return f"u:memory:{entry}"


def statement_hit(parts: Sequence[Part], turns: Mapping[str, Hit | None]) -> Hit | None:
    """A statement, cut from turns that are given by their references. Its lead is its neighbour."""
    hits = []
    for part in parts:
        if (turn := turns[turn_ref(part.entry)]) is None:
            return None
        text, ref = turn.text[part.start : part.end], statement_ref([part])
        hits.append(replace(turn, text=text, start=part.start, end=part.end, ref=ref))
    return replace(hits[-1], ref=statement_ref(parts), neighbours=tuple(hits[:-1]))
