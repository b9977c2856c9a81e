"""Removes from memory what was erased, and finds the transcripts that still hold its words."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from threadkeep.db import Database, Tx
from threadkeep.memory import turn_index, versions
from threadkeep.memory.records import Mention
from threadkeep.memory.turn_index import collection_of
from threadkeep.memory.versions import OWNER, Version
from threadkeep.scope import Scope
from threadkeep.search import items
from threadkeep.sessions import forks, heads, history, ranges
from threadkeep.sessions.heads import SPAN, Head

TABLES = (
    "tk_facts",
    "tk_fact_entities",
    "tk_entities",
    "tk_entity_names",
    "tk_forgotten_turns",
    "tk_extractions",
    "tk_indexed_sessions",
    "tk_dropped_turns",
)
_SOURCED = "source_entry > ? AND source_entry <= ?"


def erase_scope(tx: Tx, scope: Scope) -> None:
    """Delete a scope's rows. The caller then erases its collections in the index."""
    forks.lock_family(tx, scope)
    versions.lock(tx, scope)
    for table in TABLES:
        tx.run(f"DELETE FROM {table} WHERE {OWNER}", (scope.app, scope.user))


def erase_turns(tx: Tx, head: Head, erased: list[tuple[int, int]]) -> None:
    """Follow `forks.clear`, which gave the `erased` entries, in the same transaction.

    Proposals that came from those entries go too. Other facts stay, without their source.
    """
    scope = head.scope
    versions.lock(tx, scope)
    for span in erased:
        if head.private:
            _withdraw_unconfirmed(tx, scope, span)
        _erase_provenance(tx, scope, span)
        tx.run("DELETE FROM tk_forgotten_turns WHERE entry > ? AND entry <= ?", span)
    tx.run("DELETE FROM tk_extractions WHERE id >= ? AND id <= ?", head.id_range)
    for session in sorted({head.id, *(after // SPAN for after, _ in erased)}):
        collection, left = collection_of(scope, session), heads.find_by_id(tx, session)
        if left is None:
            tx.run("DELETE FROM tk_indexed_sessions WHERE session = ?", (session,))
        if left is None and not scope.user:
            items.drop(tx, collection)
        else:
            items.erase(tx, collection, entries=[s for s in erased if s[0] // SPAN == session])
        turn_index.refresh(tx, session)


def _withdraw_unconfirmed(tx: Tx, scope: Scope, span: tuple[int, int]) -> None:
    """Only its source keeps a private session's fact out of recall, and that is about to go."""
    rows = tx.all(
        f"UPDATE tk_facts SET status = 'retracted' WHERE {OWNER} AND {_SOURCED} "
        "AND status = 'active' AND confirmed = 0 RETURNING id, version",
        (scope.app, scope.user, *span),
    )
    items.erase(tx, collection_of(scope), keys=[f"{id}.{number}" for id, number in rows])


def _erase_provenance(tx: Tx, scope: Scope, span: tuple[int, int]) -> None:
    for version in versions.select(tx, scope, f"{_SOURCED} AND valid_to IS NULL", span):
        if version.status in ("proposed", "rejected"):
            versions.erase(tx, scope, version.id)
    tx.run(
        "UPDATE tk_facts SET source_entry = NULL, source_quote = NULL "
        f"WHERE {OWNER} AND {_SOURCED}",
        (scope.app, scope.user, *span),
    )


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
    """Scan a user's sessions, or for a shared fact the whole app's, tool calls and results too.

    Words match whatever their case, spacing and punctuation.
    """
    texts = {text for version in erased for text in (version.text, version.source_quote) if text}
    patterns = [_pattern(text.decode().casefold()) for text in texts]
    sources = {version.source_entry for version in erased}
    with db.read() as tx:
        user = "AND user_id = ?" if scope.user else ""
        owner = (scope.app, scope.user) if scope.user else (scope.app,)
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
