"""Erases a fact, and finds the transcripts that still hold its words."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from threadkeep.db import Database, Tx
from threadkeep.memory import turn_index, versions
from threadkeep.memory.records import Mention
from threadkeep.memory.versions import Version
from threadkeep.scope import Scope
from threadkeep.sessions import forks, history, ranges
from threadkeep.sessions.heads import SPAN, Head


def erase_fact(tx: Tx, scope: Scope, id: str) -> list[Version]:
    """Erase a fact, and take the turns that it came from out of recall. Returns its versions.

    Proposals of the same words go with it.
    """
    versions.lock(tx, scope)
    found = versions.history(tx, scope, id)
    for digest in {versions.digest(version.text) for version in found}:
        where = "digest = ? AND id <> ? AND valid_to IS NULL AND status IN ('proposed', 'rejected')"
        for twin in versions.select(tx, scope, where, (digest, id)):
            found += versions.history(tx, scope, twin.id)
    for fact in {version.id for version in found}:
        versions.erase(tx, scope, fact)
    sources = {version.source_entry for version in found if version.source_entry is not None}
    turn_index.forget(tx, scope, [entry for source in sources for entry in _exchange(tx, source)])
    return found


def remove_copies(db: Database) -> None:
    """Once an erasure has committed, clear the quotes cached here and the database's files."""
    history.evict()
    db.scrub()


def _exchange(tx: Tx, entry: int) -> list[int]:
    """A message and the rest of its run, whose answer is likely to repeat what it said."""
    origin = entry - entry % SPAN
    rows = tx.all(
        "SELECT e.id FROM tk_entries source JOIN tk_runs r ON r.id = ? + source.run "
        "JOIN tk_entries e ON e.id > source.id AND e.id <= ? + r.last AND e.run = source.run "
        "WHERE source.id = ?",
        (origin, origin, entry),
    )
    return [entry, *(id for (id,) in rows)]


_BATCH = 200
_WORD = re.compile(r"[^\W_]+")
# In stored JSON, words are parted by punctuation, by spaces, or by the escapes of either.
_GAP = r"(?:\\+[nrtbf]|\\+u00[01][0-9a-f]|[\W_])+"


def find(db: Database, scope: Scope, erased: Sequence[Version]) -> tuple[Mention, ...]:
    """Scan a user's sessions, or for a shared or a group's fact the whole app's, tool calls too.

    Words match whatever their case, spacing and punctuation.
    """
    texts = {text for version in erased for text in (version.text, version.source_quote) if text}
    patterns = [_pattern(text.decode().casefold()) for text in texts]
    sources = {version.source_entry for version in erased}
    with db.read() as tx:
        personal = scope.user and scope.group is None
        user = "AND user_id = ?" if personal else ""
        owner = (scope.app, scope.user) if personal else (scope.app,)
        sessions = tx.all(f"SELECT id FROM tk_sessions WHERE app = ? {user} ORDER BY id", owner)
    found: dict[int, list[int]] = {}
    for (session,) in sessions:
        for entry, data in _entries(db, session):
            text = data.decode(errors="replace").casefold()
            if entry in sources or any(clue in text and p.search(text) for clue, p in patterns):
                found.setdefault(session, []).append(entry)
    return _readers(db, found)


def _pattern(text: str) -> tuple[str, re.Pattern[str]]:
    """A quick test for the words, and the exact one, which does not match a field's name."""
    words = _WORD.findall(text) or [msgspec.json.encode(text.strip()).decode()[1:-1]]
    start = r"(?:(?<![a-z0-9])|(?<=\\[nrt]))" if words[0][0].isascii() else ""
    end = r"(?![a-z0-9])" if words[-1][-1].isascii() else ""
    body = _GAP.join(map(re.escape, words))
    return max(words, key=len), re.compile(f'{start}{body}{end}(?!":)')


def _entries(db: Database, session: int) -> Iterator[tuple[int, bytes]]:
    after, last = session * SPAN, (session + 1) * SPAN - 1
    while True:
        with db.read() as tx:
            rows = tx.all(
                "SELECT id, message FROM tk_entries WHERE id > ? AND id <= ? "
                "AND message IS NOT NULL ORDER BY id LIMIT ?",
                (after, last, _BATCH),
            )
        yield from rows
        if len(rows) < _BATCH:
            return
        after = rows[-1][0]


def _readers(db: Database, found: dict[int, list[int]]) -> tuple[Mention, ...]:
    """Every session whose log has those entries: the one that stores them, and its forks."""
    positions: dict[tuple[str, str], list[int]] = {}
    with db.read() as tx:
        readers: dict[int, Head] = {}
        for session in found:  # Ancestors come first, so each family is read once.
            if session not in readers:
                readers |= {head.id: head for head in forks.family(tx, session)}
        for reader in readers.values():
            spans = forks.stored(tx, reader)
            entries = (e for session in forks.storing(spans) for e in found.get(session, ()))
            if held := [entry % SPAN for entry in entries if ranges.contains(spans, entry)]:
                positions[reader.user_id, reader.name or ""] = held
    return tuple(
        Mention(user or None, name, tuple(held)) for (user, name), held in positions.items()
    )
