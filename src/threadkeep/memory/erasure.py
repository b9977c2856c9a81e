"""Removes from memory what was made from messages that are erased, or all that a user has."""

from collections.abc import Sequence

from threadkeep.db import Tx
from threadkeep.memory import extraction, turn_index, versions
from threadkeep.memory.turn_index import collection_of, statements_of
from threadkeep.memory.versions import OWNER, Version
from threadkeep.scope import Scope
from threadkeep.search import items
from threadkeep.sessions import forks, heads
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.ranges import Ranges

TABLES = (
    "tk_facts",
    "tk_fact_entities",
    "tk_entities",
    "tk_entity_names",
    "tk_forgotten_turns",
    "tk_forgotten_spans",
    "tk_forgettings",
    "tk_forget_reports",
    "tk_profile_marks",
    "tk_extractions",
    "tk_indexed_sessions",
    "tk_dropped_turns",
)
_SOURCED = "source_entry > ? AND source_entry <= ?"
_SOURCELESS = "source_entry IS NULL AND said_at < ?"
_SPENT_FORGETTINGS = f"""
    DELETE FROM tk_forgettings WHERE {OWNER} AND request IS NULL AND (undone = 1 OR facts = ?)
    AND id NOT IN (SELECT cause FROM tk_forgotten_spans WHERE {OWNER})
"""
# The words of a fact that was confirmed later are the host's, in every version.
_UNCONFIRMED = """confirmed = 0 AND NOT EXISTS (
    SELECT 1 FROM tk_facts c WHERE (c.app, c.user_id, c.id) = (f.app, f.user_id, f.id)
    AND c.digest = f.digest AND c.confirmed = 1
)"""


def erase_scope(tx: Tx, scope: Scope) -> None:
    """Delete a scope's rows. The caller then erases its collections in the index."""
    forks.lock_family(tx, scope)
    versions.lock(tx, scope)
    for table in TABLES:
        tx.run(f"DELETE FROM {table} WHERE {OWNER}", (scope.app, scope.user))


def erase_turns(tx: Tx, head: Head, erased: Ranges) -> None:
    """Follow `forks.clear`, which gave the `erased` entries, in the same transaction.

    What extraction made of those entries goes too, unless it was confirmed. Other facts stay,
    without their source.
    """
    versions.lock(tx, head.scope)
    for span in erased if head.private else ():
        _withdraw_unconfirmed(tx, head.scope, span)
    _erase_entries(tx, head, erased, f"author = 'extraction' AND {_UNCONFIRMED}")


def expire_turns(tx: Tx, head: Head, erased: Ranges) -> None:
    """Like `erase_turns`, but only confirmed facts outlive their source."""
    versions.lock(tx, head.scope)
    _erase_entries(tx, head, erased, _UNCONFIRMED)


def _erase_entries(tx: Tx, head: Head, erased: Ranges, facts: str) -> None:
    """`facts` is the condition for the versions that go with their source."""
    scope = head.scope
    for span in erased:
        owned = (scope.app, scope.user, *span)
        _erase_versions(tx, scope, versions.select(tx, scope, f"{_SOURCED} AND {facts}", span))
        tx.run(
            "UPDATE tk_facts SET source_entry = NULL, source_quote = NULL "
            f"WHERE {OWNER} AND {_SOURCED}",
            owned,
        )
        tx.run("DELETE FROM tk_forgotten_turns WHERE entry > ? AND entry <= ?", span)
        tx.run(f"DELETE FROM tk_forgotten_spans WHERE {OWNER} AND entry > ? AND entry <= ?", owned)
        tx.run(f"DELETE FROM tk_profile_marks WHERE {OWNER} AND entry > ? AND entry <= ?", owned)
        tx.run(
            f"UPDATE tk_forgettings SET request = NULL WHERE {OWNER} AND request > ? "
            "AND request <= ?",
            owned,
        )
    tx.run(_SPENT_FORGETTINGS, (scope.app, scope.user, b"{}", scope.app, scope.user))
    extraction.erase_below_floor(tx, head)
    for session in sorted({head.id, *(after // SPAN for after, _ in erased)}):
        collection, left = collection_of(scope, session), heads.find_by_id(tx, session)
        if left is None:
            tx.run("DELETE FROM tk_indexed_sessions WHERE session = ?", (session,))
        if left is None and not scope.user:
            items.drop(tx, collection)
        else:
            items.erase(tx, collection, entries=[s for s in erased if s[0] // SPAN == session])
        turn_index.refresh(tx, session)
    if scope.user:
        items.erase(tx, statements_of(scope), entries=erased)


def _withdraw_unconfirmed(tx: Tx, scope: Scope, span: tuple[int, int]) -> None:
    """Only its source keeps a private session's fact out of recall, and that is about to go."""
    rows = tx.all(
        f"UPDATE tk_facts SET status = 'retracted' WHERE {OWNER} AND {_SOURCED} "
        "AND status = 'active' AND confirmed = 0 RETURNING id, version",
        (scope.app, scope.user, *span),
    )
    items.erase(tx, collection_of(scope), keys=[f"{id}.{number}" for id, number in rows])


def _erase_versions(tx: Tx, scope: Scope, found: Sequence[Version]) -> None:
    """Erase some versions. A proposal that is still open goes whole, with the host's edits."""
    for version in found:
        if version.status in ("proposed", "rejected") and version.valid_to is None:
            versions.erase(tx, scope, version.id)
        else:
            versions.erase_one(tx, scope, version)


def unconfirmed_from(tx: Tx, scope: Scope, entries: Ranges) -> set[str]:
    """The ids of the facts and proposals that would expire with these entries."""
    sql = f"SELECT id FROM tk_facts f WHERE {OWNER} AND {_SOURCED} AND {_UNCONFIRMED}"
    return {id for span in entries for (id,) in tx.all(sql, (scope.app, scope.user, *span))}


def sourceless_before(tx: Tx, app: str, cutoff: int) -> list[tuple[str, str]]:
    """The owner and id of each unconfirmed fact that is old, and has no message to go with."""
    where = f"app = ? AND {_SOURCELESS} AND {_UNCONFIRMED}"
    rows = tx.all(f"SELECT DISTINCT user_id, id FROM tk_facts f WHERE {where}", (app, cutoff))
    return [(user, id) for user, id in rows]


def expire_sourceless(tx: Tx, scope: Scope, id: str, cutoff: int) -> None:
    versions.lock(tx, scope)
    where = f"id = ? AND {_SOURCELESS} AND {_UNCONFIRMED}"
    _erase_versions(tx, scope, versions.select(tx, scope, where, (id, cutoff)))
