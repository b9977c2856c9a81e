"""Whose rows each table holds. Export, restore, the list of users and the doctor go by it.

No table holds users: one exists while they have data.

A test fails for any table that is in neither `OWNED` nor `NOT_EXPORTED`.
"""

from typing import Literal

from msgspec import Struct

from threadkeep.db import Tx
from threadkeep.framework_state import json_items
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import GROUP_MARK, Scope, check_id


class Owned(Struct, frozen=True):
    """`by` says how a row names its owner: by `app` and `user_id`, `session`, or its own `id`."""

    by: Literal["scope", "session", "id"]
    sessions: tuple[str, ...] = ()
    """The columns that hold a session's id."""
    spans: tuple[str, ...] = ()
    """The columns that hold `session * SPAN + number`."""


_BY_SCOPE = Owned("scope")
_BY_SESSION = Owned("session", ("session",))
_BY_ID = Owned("id", spans=("id",))

OWNED = {
    "tk_sessions": Owned("scope", ("parent",)),
    "tk_entries": _BY_ID,
    "tk_state": Owned("scope", ("session",)),
    "tk_runs": _BY_ID,
    "tk_commands": Owned("session", ("session",), ("run",)),
    "tk_fingerprints": _BY_SESSION,
    "tk_actions": _BY_SESSION,
    "tk_events": _BY_ID,
    "tk_facts": Owned("scope", spans=("source_entry",)),
    "tk_entities": _BY_SCOPE,
    "tk_entity_names": _BY_SCOPE,
    "tk_fact_entities": _BY_SCOPE,
    "tk_forgotten_turns": Owned("scope", spans=("entry",)),
    "tk_forgotten_spans": Owned("scope", spans=("entry",)),
    "tk_forgettings": Owned("scope", spans=("request",)),
    "tk_profile_marks": Owned("scope", spans=("entry",)),
    "tk_extractions": Owned("scope", spans=("id",)),
    "tk_documents": _BY_SCOPE,
    "tk_document_versions": _BY_SCOPE,
    "tk_document_commands": _BY_SCOPE,
    "tk_overruled_files": _BY_SCOPE,
    "tk_artifacts": Owned("scope", ("session",)),
    "tk_checkpoints": _BY_SESSION,
    "tk_checkpoint_writes": _BY_SESSION,
    "tk_checkpoint_values": _BY_SESSION,
    "tk_trees": _BY_SESSION,
    "tk_tree_nodes": _BY_SESSION,
    "tk_shelf": _BY_SCOPE,
    "tk_members": _BY_SCOPE,
}

NOT_EXPORTED = {
    **dict.fromkeys(("tk_blobs", "tk_blob_chunks"), "exported as files"),
    **dict.fromkeys(("tk_collections", "tk_groups", "tk_items"), "exported by the search index"),
    **dict.fromkeys(("tk_vectors", "tk_indexed_sessions", "tk_dropped_turns"), "made again"),
    **dict.fromkeys(("tk_mirrors", "tk_blocks"), "made again"),
    "tk_usage": "the host's accounts, which an import must not add to",
    "tk_forget_reports": "of a call that is under way",
    "tk_tokens": "credentials, not data",
    "tk_spaces": "the app's, not a user's",
}

NOT_COPIED = {"tk_mirrors", "tk_blocks"}
"""Each database has its own form of a large collection, and makes it when it is needed."""

USER_TABLES = (
    "tk_sessions",
    "tk_state",
    "tk_facts",
    "tk_entities",
    "tk_documents",
    "tk_artifacts",
    "tk_shelf",
    "tk_members",
)
"""A user or a group exists while one of these has a row of theirs."""


def list_users(tx: Tx, app: str, limit: int | None, after: str | None) -> Page[str]:
    """User ids in the order of their bytes."""
    start = "" if after is None else check_id(read_cursor(after, str), "cursor")
    columns = [*((table, "user_id") for table in USER_TABLES), ("tk_members", "member")]
    found = _owners(tx, app, columns, start, fetch_size(limit))
    return page_of([id for id in found if id < GROUP_MARK], limit, str, str)


def list_groups(tx: Tx, app: str, limit: int | None, after: str | None) -> Page[str]:
    """Group ids in the order of their bytes."""
    start = "" if after is None else check_id(read_cursor(after, str), "cursor")
    columns = [(table, "user_id") for table in USER_TABLES]
    found = _owners(tx, app, columns, GROUP_MARK + start, fetch_size(limit))
    return page_of([id.removeprefix(GROUP_MARK) for id in found], limit, str, str)


def _owners(tx: Tx, app: str, columns: list[tuple[str, str]], after: str, size: int) -> list[str]:
    """The next `size` distinct values of each (table, column), together and in order."""
    found: set[str] = set()
    for table, column in columns:
        # One index probe for each owner, however many rows they have.
        following = f"SELECT {column} FROM {table} WHERE app = ? AND {column} > "
        first = f"ORDER BY {column} LIMIT 1"
        rows = tx.all(
            f"WITH RECURSIVE users (seen, n) AS (SELECT ({following} ? {first}), 1 UNION ALL "
            f"SELECT ({following} users.seen {first}), n + 1 FROM users "
            "WHERE seen IS NOT NULL AND n < ?) SELECT seen FROM users WHERE seen IS NOT NULL",
            (app, after, app, size),
        )
        found.update(id for (id,) in rows)
    return sorted(found)


def has_data(tx: Tx, scope: Scope, *, mentions: bool = False) -> bool:
    """Whether a user or a group owns any row.

    `mentions` adds a user's memberships, their usage and the store items that name them.
    """
    columns = [(table, "user_id") for table in USER_TABLES]
    columns += [("tk_members", "member"), ("tk_usage", "user_id")] if mentions else []
    return any(
        tx.one(
            f"SELECT 1 FROM {table} WHERE app = ? AND {column} = ? LIMIT 1", (scope.app, scope.user)
        )
        for table, column in columns
    ) or (mentions and bool(json_items.named(tx, scope)))
