"""Which indexed turns may be recalled, and under which session's id.

A turn is indexed once, for the session that stores it, and leaves the index only when it is
erased. It belongs to that session for as long as it stands there, and then to the nearest forks in
which it still does. Other sessions recall it if it belongs to one that is not private.
"""

from collections.abc import Collection, Iterable

from msgspec import Struct

from threadkeep.db import Row, Tx
from threadkeep.db.base import Query, marks
from threadkeep.memory import lineage, ranges
from threadkeep.memory.ranges import Ranges
from threadkeep.scope import Scope
from threadkeep.sessions import heads
from threadkeep.sessions.heads import SPAN, Head

_FORGOTTEN = (
    "SELECT 'forgotten', entry - 1, entry FROM tk_forgotten_turns WHERE app = ? AND user_id = ?"
)
_EXCEPTIONS = f"""
    SELECT 'private', id * {SPAN}, id * {SPAN} + revision FROM tk_sessions
    WHERE app = ? AND user_id = ? AND private = 1
    UNION ALL
    SELECT CASE s.private WHEN 0 THEN 'kept' WHEN 1 THEN 'kept privately' ELSE 'dropped' END,
        d.after, d.upto
    FROM tk_dropped_turns d LEFT JOIN tk_sessions s ON s.id = d.holder
    WHERE d.app = ? AND d.user_id = ?
    UNION ALL {_FORGOTTEN}
"""


class Hidden(Struct, frozen=True):
    """A user's turns that are out of recall for sessions in which they do not stand."""

    turns: Ranges
    private: Ranges
    """Those of `turns` that only private sessions hold."""
    forgotten: Ranges
    """These are out of recall for every session."""


class Home(Struct, frozen=True):
    """The session that a turn belongs to. `name` is None if it belongs to none."""

    name: str | None
    private: bool


def hidden_query(scope: Scope) -> Query:
    """With no user, a session sees no other's turns anyway, so only forgotten ones matter."""
    owner = (scope.app, scope.user)
    return (_EXCEPTIONS, owner * 3) if scope.user else (_FORGOTTEN, owner)


def read_hidden(rows: list[Row]) -> Hidden:
    """The result of `hidden_query`."""
    if not rows:
        return Hidden([], [], [])
    private, dropped, kept, kept_privately, gone = (
        ranges.union((after, upto) for kind, after, upto in rows if kind == wanted)
        for wanted in ("private", "dropped", "kept", "kept privately", "forgotten")
    )
    private = ranges.without(ranges.union(private + kept_privately), kept)
    return Hidden(ranges.union(private + ranges.without(dropped, kept)), private, gone)


def forgotten(tx: Tx, scope: Scope) -> Ranges:
    """The turns that the host has taken out of recall for everyone."""
    return read_hidden(tx.all(_FORGOTTEN, (scope.app, scope.user))).forgotten


def forget(tx: Tx, scope: Scope, entries: Iterable[int]) -> None:
    tx.many(
        "INSERT INTO tk_forgotten_turns (entry, app, user_id) VALUES (?, ?, ?) "
        "ON CONFLICT DO NOTHING",
        [(entry, scope.app, scope.user) for entry in entries],
    )


def homes(tx: Tx, entries: Collection[int]) -> dict[int, Home]:
    """Where each entry belongs."""
    if not (sessions := sorted({entry // SPAN for entry in entries})):
        return {}
    rows = tx.all(
        "SELECT 0, s.private, s.id, d.session, d.after, d.upto, s.name FROM tk_dropped_turns d "
        f"JOIN tk_sessions s ON s.id = d.holder WHERE d.session IN ({marks(sessions)}) UNION ALL "
        f"SELECT 1, private, id, id, id * {SPAN}, id * {SPAN} + revision, name FROM tk_sessions "
        f"WHERE id IN ({marks(sessions)})",
        sessions * 2,
    )
    # A fork that keeps a dropped turn comes before its session, and a public one first of all.
    claims: dict[int, list[tuple[int, int, Home]]] = {session: [] for session in sessions}
    for _, private, _, session, after, upto, name in sorted(rows):
        claims[session].append((after, upto, Home(name, bool(private))))
    nowhere = Home(None, False)
    return {
        entry: next((home for a, z, home in claims[entry // SPAN] if a < entry <= z), nowhere)
        for entry in entries
    }


def refresh(tx: Tx, session: int) -> None:
    """Work out again what a session has dropped, and who keeps what is dropped at or above it.

    The caller holds the lock of its family.
    """
    tx.run("DELETE FROM tk_dropped_turns WHERE session = ?", (session,))
    tx.run("DELETE FROM tk_dropped_turns WHERE holder = ? AND holder > 0", (session,))
    if (head := heads.find_by_id(tx, session)) is None:
        return
    offered, holdings = _offered(tx, head)
    own = lineage.own(head)
    kept = lineage.kept_by(tx, head, offered + own)
    holders = {0: ranges.without(own, kept), session: ranges.without(kept, own)}
    if passed_on := ranges.without(offered + own, kept):
        heirs = lineage.heirs(tx, head, passed_on)
        tx.many(
            "DELETE FROM tk_dropped_turns WHERE session = ? AND holder = ?",
            [holding for holding in holdings if holding[1] in heirs],
        )
        holders |= heirs
    tx.many(
        "INSERT INTO tk_dropped_turns (app, user_id, session, holder, after, upto) "
        "VALUES (?, ?, ?, ?, ?, ?)",
        [
            (head.app, head.user_id, after // SPAN, holder, after, upto)
            for holder, spans in holders.items()
            for after, upto in spans
        ],
    )


def _offered(tx: Tx, head: Head) -> tuple[Ranges, set[tuple[int, int]]]:
    """What a fork inherited and no ancestor keeps, and each (ancestor, holder) on record."""
    earlier = "FROM tk_dropped_turns WHERE app = ? AND user_id = ? AND session < ?"
    params = (head.app, head.user_id, head.id)
    if head.parent is None or not tx.one(f"SELECT 1 {earlier} LIMIT 1", params):
        return [], set()
    ancestors = lineage.ancestors(tx, head)
    sql = f"SELECT session, holder, after, upto {earlier} AND session >= ?"
    rows = [row for row in tx.all(sql, (*params, min(ancestors))) if row[0] in ancestors]
    dropped = ranges.union(row[2:] for row in rows if not row[1])
    unheld = ranges.without(dropped, ranges.union(row[2:] for row in rows if row[1] in ancestors))
    offered = ranges.common(unheld, lineage.inherited(tx, head)) if unheld else []
    return offered, {row[:2] for row in rows}
