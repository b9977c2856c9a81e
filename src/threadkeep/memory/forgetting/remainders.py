"""Keeps the rest of a sentence of which a part is forgotten.

"I am pregnant and allergic to nuts" is one statement, and leaves recall with either half. The other
half then becomes a statement of its own, for as long as the first stays forgotten.
"""

import re
from collections.abc import Collection

from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.memory.forgetting.clauses import Span
from threadkeep.memory.forgetting.traces import WHOLE
from threadkeep.memory.statements.indexing import statement_items
from threadkeep.memory.turn_index import collection_of, spoken_in, statements_of
from threadkeep.memory.versions import OWNER
from threadkeep.messages import Message, Text
from threadkeep.scope import Scope
from threadkeep.search import Item, items
from threadkeep.search.items import said
from threadkeep.sessions import scans

_MOST_PER_MESSAGE = 8
_JOINER = r"(?:[\s,;，、]|\b(?:and|but|so|because|also)\b)"
_JOINS_AFTER = re.compile(f"{_JOINER}{{0,12}}", re.I)
_JOINS_BEFORE = re.compile(f"{_JOINER}{{0,12}}$", re.I)


def refresh(tx: Tx, scope: Scope, entries: Collection[int]) -> None:
    """Index what is left of these entries' statements, now that their spans have changed."""
    if not scope.user or not entries:
        return
    spans: dict[int, list[Span]] = {}
    sql = f"SELECT entry, start, stop FROM tk_forgotten_spans WHERE {OWNER}"
    for entry, start, stop in tx.all(sql, (scope.app, scope.user)):
        spans.setdefault(entry, []).append((start, stop))
    keys = (_key(entry, number) for entry in entries for number in range(_MOST_PER_MESSAGE))
    if items.erase(tx, statements_of(scope), keys=keys):
        items.outdate(tx, collection_of(scope))  # Statements are cached under it.
    partly = [entry for entry in entries if WHOLE not in spans.get(entry, [WHOLE])]
    turns = spoken_in([*scans.messages_by_id(tx, partly).items()])
    left = [item for entry, turn in turns.items() for item in _left(entry, turn, spans[entry])]
    items.put(tx, statements_of(scope), left)


def _left(entry: int, message: Message, spans: list[Span]) -> list[Item]:
    """The statements in a copy of the message that is blank but for the rest of broken ones."""
    text = said(message)
    kept = ["\n"] * len(text)
    for item in statement_items({entry: message}, {}):
        part = item.parts[-1]
        if any(start < part.end and part.start < stop for start, stop in spans):
            kept[part.start : part.end] = text[part.start : part.end]
    for start, stop in spans:
        if start < stop <= len(text):
            before = _JOINS_BEFORE.search(text, max(start - 40, 0), start)
            after = _JOINS_AFTER.match(text, stop)
            first, last = before.start() if before else start, after.end() if after else stop
            kept[first:last] = "\n" * (last - first)
    found = statement_items({entry: message.with_parts([Text("".join(kept))])}, {})
    stated = [item for item in found if item.embed][:_MOST_PER_MESSAGE]
    return [replace(item, key=_key(entry, number)) for number, item in enumerate(stated)]


def _key(entry: int, number: int) -> str:
    return f"{entry}.rest{number}"
