"""What the host or the user has pinned to the profile, or taken out of it."""

from msgspec import Struct

from threadkeep.db import Tx
from threadkeep.db.base import Query
from threadkeep.memory.versions import OWNER
from threadkeep.scope import Scope


class Mark(Struct, frozen=True):
    """A row of `tk_profile_marks`: a fact's id, or the characters [start, stop) of a turn."""

    fact: str
    entry: int | None = None
    start: int = 0
    stop: int = 0
    pinned: int = 0


def query(scope: Scope) -> Query:
    """Its rows are the fields of each `Mark`."""
    columns = ", ".join(Mark.__struct_fields__)
    sql = f"SELECT {columns} FROM tk_profile_marks WHERE {OWNER} ORDER BY fact, entry, start"
    return sql, (scope.app, scope.user)


def clear(tx: Tx, scope: Scope, mark: Mark) -> None:
    """Remove the marks on the same fact, or on any of the same characters."""
    tx.run(
        f"DELETE FROM tk_profile_marks WHERE {OWNER} AND fact = ? "
        "AND (fact <> '' OR entry = ? AND start < ? AND stop > ?)",
        (scope.app, scope.user, mark.fact, mark.entry or 0, mark.stop, mark.start),
    )


def put(tx: Tx, scope: Scope, mark: Mark) -> None:
    clear(tx, scope, mark)
    tx.run(
        "INSERT INTO tk_profile_marks (app, user_id, fact, entry, start, stop, pinned) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        (scope.app, scope.user, mark.fact, mark.entry, mark.start, mark.stop, mark.pinned),
    )
