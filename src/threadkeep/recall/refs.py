"""The references by which a session's log records recalled items: made, read and renumbered.

A reference is the index's own, that with the bounds of an excerpt in front ("40-900@..."), a
statement's ("s40-90@..."), or for a hit from outside the store, "=" and the hit itself as JSON.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.hits import Hit
from threadkeep.messages import ToolResult
from threadkeep.scope import Scope
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.ranges import Ranges
from threadkeep.values import to_micros

if TYPE_CHECKING:
    from threadkeep.search import Index


SEARCH_TOOL = "search_knowledge"
MEMORY_TOOL = "memory"
NEVER = 2**63 - 1

_BY_VALUE = "="
_EXCERPT = re.compile(r"s?([0-9]{1,12})-([0-9]{1,12})(?:\^[0-9.-]+)?@")
_TURN = re.compile(r"((?:s?[0-9^.-]+@)?[ua]):(memory|turns-[0-9]{1,19}):([0-9]{1,19})")
_SENTENCE_END = re.compile(r"[.!?]\s+|[。！？।\n]\s*")
_CUT = "…"
_SEARCHED_CHARACTERS = 200_000


class Evidence(Struct, frozen=True):
    """A hit for the model to see. It is `pinned` if that is its only reason to be there."""

    ref: str
    hit: Hit
    pinned: bool = False
    later: tuple[str, ...] = ()
    """The references of the items that may replace it, and without which it is not sent."""
    older: tuple[str, ...] = ()
    """Those of the items that it may replace."""
    whole: Hit | None = None
    """The hit before any cut."""


def evidence_of(hit: Hit, query: str, characters: int, pinned: bool = False) -> Evidence:
    """A hit as evidence. If it is longer than `characters`, the part that bears on `query`."""
    ref, whole = hit.ref or "", hit
    if len(hit.text) > characters:
        start, end = _best_span(hit.text, query, characters - 2 * len(_CUT))
        hit, ref = _excerpt(hit, start, end), ref and f"{start}-{end}@{ref}"
    if not ref:
        # Scores vary with the query, and would make one hit look like two.
        lasting = replace(hit, score=0.0, explanation=None)
        ref = _BY_VALUE + msgspec.json.encode(lasting).decode()
    return Evidence(ref, hit, pinned, whole=whole)


def result_ref(result: ToolResult, position: int) -> str:
    """The reference by which an answer cites a tool's result. It holds none of that result."""
    text, name = f"The result of {result.name}.", result.name
    hit = Hit(text=text, score=0.0, kind="turn", role="tool", name=name, position=position)
    return _BY_VALUE + msgspec.json.encode(hit).decode()


def is_result(hit: Hit) -> bool:
    """Whether a hit is what `result_ref` names."""
    return hit.role == "tool" and hit.kind == "turn" and hit.ref is None


def is_statement(hit: Hit) -> bool:
    return hit.ref is not None and hit.ref.startswith("s")


def split_ref(ref: str) -> tuple[str, tuple[int, int] | None]:
    """The reference to the whole, and the bounds of the excerpt if it is one."""
    match = _EXCERPT.match(ref)
    return (ref[match.end() :], (int(match[1]), int(match[2]))) if match else (ref, None)


def is_stored(ref: str) -> bool:
    """Whether a reference names something in the store, and is not the hit itself."""
    return not ref.startswith(_BY_VALUE)


def expiry_of(hit: Hit) -> int:
    return NEVER if hit.expires_at is None else to_micros(hit.expires_at)


def resolve_refs(
    index: "Index | None", scope: Scope, refs: Sequence[str], *, current: bool = False
) -> list[Hit | None]:
    """The hits as they were recalled, or None for each that has been erased.

    With `current`, also None for each that has been superseded, deleted or has expired.
    """
    return References(lambda: index, scope).resolve(refs, current)


def _read(
    index: "Index | None",
    scope: Scope,
    refs: Sequence[str],
    with_ends: bool,
    reader: Head | str | None,
) -> list[tuple[Hit | None, int]]:
    # Memory cuts a statement itself, since it may be forgotten apart from its turn.
    parts = [(ref, None) if ref.startswith("s") else split_ref(ref) for ref in refs]
    stored = list({whole: None for whole, _ in parts if is_stored(whole)})
    found: dict[str, Hit | None] = {}
    ends: dict[str, int] = {}
    if stored and index is not None:
        from threadkeep.memory import recall as memory

        with index.db.read() as tx:
            found = dict(zip(stored, memory.resolve(tx, scope, stored, reader), strict=True))
            if with_ends:
                ends = _ends(tx, scope, [h for h in found.values() if h and h.kind != "turn"])
    read = []
    for whole, span in parts:
        hit = found.get(whole) if is_stored(whole) else _decode(whole)
        read.append((_excerpt(hit, *span) if hit and span else hit, ends.get(whole, NEVER)))
    return read


def _ends(tx: Tx, scope: Scope, hits: list[Hit]) -> dict[str, int]:
    """When each hit will stop holding if nothing is written, by reference. 0 if it has."""
    from threadkeep.memory import recall as memory

    ends = {hit.ref or "": expiry_of(hit) for hit in hits}
    for ref, end in memory.expiries(tx, scope, ends).items():
        ends[ref] = NEVER if end is None else end
    if passages := [hit for hit in hits if hit.kind == "document"]:
        from threadkeep.knowledge import search

        ends |= {hit.ref or "": 0 for hit in search.outdated(tx, scope, passages)}
    notes = [hit for hit in hits if hit.kind == "fact" and hit.id is None]
    ends |= dict.fromkeys(memory.outdated_notes(tx, scope, notes), 0)
    return {ref: end if end > tx.now else 0 for ref, end in ends.items()}


def _decode(ref: str) -> Hit | None:
    try:
        return msgspec.json.decode(ref.removeprefix(_BY_VALUE), type=Hit)
    except msgspec.DecodeError:  # An imported log may hold anything, and must stay usable.
        return None


def _excerpt(hit: Hit, start: int, end: int) -> Hit:
    text = _CUT * (start > 0) + hit.text[start:end] + _CUT * (end < len(hit.text))
    if hit.start is None:
        return replace(hit, text=text)
    return replace(hit, text=text, start=hit.start + start, end=hit.start + end)


def _best_span(text: str, query: str, characters: int) -> tuple[int, int]:
    """The span that starts a little before the sentence with most of the query's terms."""
    from threadkeep.search import analyser

    wanted, characters = analyser.term_counts(query[:2000]).keys(), max(characters, 0)
    searched = min(len(text), _SEARCHED_CHARACTERS)
    ends = {match.end() for match in _SENTENCE_END.finditer(text, 0, searched)}
    # Text with no sentences in it is looked at in steps.
    bounds = sorted({0, searched, *ends})
    step, best, most = max(characters // 2, 50), 0, 0
    for start, end in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
        for at in range(start, end, step):
            if (count := len(wanted & analyser.term_counts(text[at : min(at + step, end)]))) > most:
                best, most = at, count
    earliest = min(best - characters // 4, len(text) - characters)
    start = min(next((bound for bound in bounds if bound >= earliest), best), best)
    return start, min(start + characters, len(text))


class References(Struct, frozen=True):
    """Resolves references within one scope. With no store, `index` gives None."""

    index: Callable[[], "Index | None"]
    scope: Scope
    reader: Head | str | None = None
    """The session that quotes them, or its name. What is private to another reads as erased."""

    def resolve(self, refs: Sequence[str], current: bool = False) -> list[Hit | None]:
        """None for each that is erased or, with `current`, that no longer holds."""
        return [hit if end else None for hit, end in self.read(refs, current)] if refs else []

    def read(self, refs: Sequence[str], ends: bool) -> list[tuple[Hit | None, int]]:
        """Each hit as it was recalled and, with `ends`, when it stops holding: 0 if it has."""
        return _read(self.index(), self.scope, refs, ends, self.reader)

    def forgotten(self) -> Ranges:
        """The entries that have been taken out of memory."""
        if (index := self.index()) is None:
            return []
        from threadkeep.memory import turn_index

        with index.db.read() as tx:
            return turn_index.forgotten(tx, self.scope)


def as_result(found: Iterable[Evidence]) -> dict[str, list[str]]:
    """What a built-in search returns: references only, so the log has no copy of erasable text."""
    return {"recalled": [evidence.ref for evidence in found]}


def refs_in(result: ToolResult) -> list[str] | None:
    """The references that a built-in search found. None for any other result."""
    searches = result.name in (SEARCH_TOOL, MEMORY_TOOL)
    if not searches or result.is_error or not isinstance(result.content, dict):
        return None
    refs = result.content.get("recalled")
    return refs if isinstance(refs, list) and all(isinstance(ref, str) for ref in refs) else None


def renumber_id(old: int, sessions: Mapping[int, int]) -> int | None:
    """The new id of an entry, a run or an event, or None if its session did not come along."""
    session = sessions.get(old // SPAN)
    return None if session is None else session * SPAN + old % SPAN


def renumber_ref(ref: str, sessions: Mapping[int, int]) -> str:
    """Point a reference to a turn at its imported entry, or else at an id that no entry has."""
    if not (turn := _TURN.fullmatch(ref)):
        return ref
    owner, collection, entry = turn.groups()
    if (new := renumber_id(int(entry), sessions)) is None:
        return f"{owner}:{collection}:-{entry}"
    return f"{owner}:{collection if collection == 'memory' else f'turns-{new // SPAN}'}:{new}"
