"""Brings the index up to date with the sessions' logs, off the write path."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from threadkeep import limits
from threadkeep.db import Database, Row, Tx
from threadkeep.db.base import Query, marks
from threadkeep.errors import StorageError
from threadkeep.memory import visibility
from threadkeep.messages import Message, decode_message
from threadkeep.scope import Scope
from threadkeep.search import Collection, Group, Item, items
from threadkeep.search.reading import said
from threadkeep.sessions import forks, heads
from threadkeep.sessions.heads import SPAN
from threadkeep.threads import Task, after_fork, current_cancellation
from threadkeep.values import to_micros

# Entries and bytes in one transaction: with no deadline, and with one.
_LARGE_BATCH = 4_000, 4 * limits.MB
_SMALL_BATCH = 200, 64 * limits.KB
# A larger message could overrun a deadline by itself.
HEAVY_BYTES = 512 * limits.KB

_BEHIND = f"""
    SELECT s.id, coalesce(p.indexed, s.base), s.revision,
        CASE WHEN p.session IS NULL AND (s.parent IS NOT NULL OR s.floor > 0) OR EXISTS (
            SELECT 1 FROM tk_entries e WHERE e.back_to IS NOT NULL
            AND e.id > s.id * {SPAN} + coalesce(p.checked, 0) AND e.id <= s.id * {SPAN} + s.revision
        ) THEN 1 ELSE 0 END,
        s.updated_at
    FROM tk_sessions s LEFT JOIN tk_indexed_sessions p ON p.session = s.id WHERE s.unindexed = 1
"""
_PROGRESS = (
    "INSERT INTO tk_indexed_sessions (session, app, user_id, indexed, checked) "
    "VALUES (?, ?, ?, ?, ?) ON CONFLICT (session) DO UPDATE "
)
_SPAN = "FROM tk_entries WHERE id > ? AND id <= ?"

_in_background: set[tuple[Database, Scope, tuple[int, ...] | None]] = set()
after_fork(_in_background.clear)


class Lag(Struct):
    """A session whose own entries at positions (indexed, revision] are not in the index."""

    session: int
    indexed: int
    revision: int
    reshaped: int
    """Whether it is a new fork or has new retractions, either of which changes what is hidden."""
    updated_at: int


class _Piece(Struct, frozen=True):
    lag: Lag
    upto: int
    rows: list[Row]


def collection_of(scope: Scope, session: int = 0) -> Collection:
    """Where a scope's memory is indexed, or the turns that `session` stores.

    Sessions with no user may be different people's, so each has a collection of its own.
    """
    return Collection(scope, f"turns-{session}" if session and not scope.user else "memory")


def spoken_text(message: Message) -> str:
    """The words of a message that are worth remembering, or "" if it has none."""
    extra = message.extra or {}
    if extra.get("incomplete") or extra.get("memory") is False:
        return ""
    if message.role not in ("user", "assistant"):
        return ""
    return "" if (text := said(message)).isspace() else text


def behind(tx: Tx, scope: Scope) -> list[Lag]:
    """The sessions of a scope to catch up on."""
    return read_lags(tx.all(*behind_query(scope)))


def behind_query(of: Scope | Sequence[int]) -> Query:
    """Finds those to catch up on, among a scope's sessions or those with these ids."""
    if isinstance(of, Scope):
        return f"{_BEHIND} AND s.app = ? AND s.user_id = ?", (of.app, of.user)
    return f"{_BEHIND} AND s.id IN ({marks(of)})", of


def read_lags(rows: list[Row]) -> list[Lag]:
    """The result of `behind_query`, the latest first."""
    return sorted((Lag(*row) for row in rows), key=lambda lag: -lag.updated_at)


def catch_up(db: Database, scope: Scope, lags: list[Lag], wait: float | None = None) -> bool:
    """Index what `behind` found, and say whether that is done.

    After `wait` seconds the rest is left to a background thread. What has been popped is hidden
    first, however short the time.
    """
    deadline = None if wait is None else time.monotonic() + wait
    if reshaped := [lag for lag in lags if lag.reshaped]:
        _reshape(db, scope, reshaped)
    queue, heavy = deque(lags), list[Lag]()
    while queue:
        current_cancellation().check()
        if deadline is None:
            _index_batch(db, scope, queue, _LARGE_BATCH)
        else:
            _index_batch(db, scope, queue, _SMALL_BATCH, heavy)
            if time.monotonic() > deadline:
                break
    if left := [*heavy, *queue]:
        _finish_later(db, scope, left)
    return not left


def _finish_later(db: Database, scope: Scope, lags: list[Lag]) -> None:
    job = (db, scope, None if scope.user else tuple(sorted(lag.session for lag in lags)))

    def finish() -> None:
        queue = deque(lags)
        with suppress(StorageError):  # The store has closed. The next search carries on.
            while queue:
                _index_batch(db, scope, queue, _SMALL_BATCH)

    if job not in _in_background:
        _in_background.add(job)
        Task(finish, lambda _: _in_background.discard(job))


def _reshape(db: Database, scope: Scope, lags: list[Lag]) -> None:
    with db.write() as tx:
        forks.lock_family(tx, scope)
        for lag in sorted(lags, key=lambda lag: lag.session):  # Parents before their forks.
            if (head := heads.find_by_id(tx, lag.session)) is not None:
                visibility.refresh(tx, head.id)
                tx.run(
                    _PROGRESS + "SET checked = excluded.checked",
                    (head.id, scope.app, scope.user, head.base, head.revision),
                )


def _index_batch(
    db: Database,
    scope: Scope,
    queue: deque[Lag],
    bounds: tuple[int, int],
    heavy: list[Lag] | None = None,
) -> None:
    """Index the front of the queue, and put back what is left of it.

    Given `heavy`, a session whose next message is very large is moved there instead.
    """
    with db.read() as tx:
        if not (pieces := _read_pieces(tx, queue, *bounds, heavy)):
            return
    prepared = [items.prepare(to_items(piece.rows)) for piece in pieces]
    with db.write() as tx:
        # Erasure takes this lock too, so what is found to exist below is not being erased.
        forks.lock_family(tx, scope)
        taken = [_advance(tx, scope, piece) for piece in pieces]
        batches: dict[Collection, list[items.Prepared]] = {}
        for piece, ready, fresh in zip(pieces, prepared, taken, strict=True):
            if fresh and ready:
                batches.setdefault(collection_of(scope, piece.lag.session), []).extend(ready)
        for collection, batch in batches.items():
            items.put(tx, collection, batch)
    lags = [piece.lag for piece in reversed(pieces)]
    queue.extendleft(lag for lag in lags if lag.indexed < lag.revision)


def _read_pieces(
    tx: Tx, queue: deque[Lag], count: int, size: int, heavy: list[Lag] | None
) -> list[_Piece]:
    pieces: list[_Piece] = []
    while queue and count > 0 and size > 0:
        lag = queue.popleft()
        origin, upto = lag.session * SPAN, min(lag.revision, lag.indexed + count)
        span = (origin + lag.indexed, origin + upto)
        for id, length in tx.all(
            f"SELECT id, coalesce(length(message), 0) {_SPAN} ORDER BY id", span
        ):
            if heavy is not None and length > HEAVY_BYTES:
                upto = id - origin - 1
                break
            if (size := size - length) <= 0:
                upto = id - origin
                break
        if heavy is not None and upto == lag.indexed < lag.revision:
            heavy.append(lag)
        else:
            rows = tx.all(f"SELECT id, message {_SPAN} ORDER BY id", (span[0], origin + upto))
            pieces.append(_Piece(lag, upto, rows))
            count -= len(rows) + 1
    return pieces


def to_items(rows: Sequence[Row]) -> list[Item]:
    """The turns among some (id, message) rows of `tk_entries`."""
    found = []
    for id, data in rows:
        try:
            message = data and decode_message(data)
        except StorageError as error:
            logging.getLogger("threadkeep").warning("Entry %d is not indexed. %s", id, error)
            continue
        if message and (text := spoken_text(message)):
            found.append(
                Item(
                    str(id),
                    "turn",
                    text,
                    entry=id,
                    # It holds no name. `visibility.homes` gives that, as it can pass to a fork.
                    group=Group(str(id // SPAN)),
                    position=id % SPAN,
                    at=None if message.at is None else to_micros(message.at),
                    role=message.role,
                    speaker=message.name,
                    metadata=message.metadata,
                )
            )
    return found


def _advance(tx: Tx, scope: Scope, piece: _Piece) -> bool:
    """Record a piece as indexed, unless it has been indexed or erased since it was read."""
    lag, origin = piece.lag, piece.lag.session * SPAN
    row = tx.one(
        f"SELECT coalesce(p.indexed, s.base), (SELECT count(*) {_SPAN}) FROM tk_sessions s "
        "LEFT JOIN tk_indexed_sessions p ON p.session = s.id WHERE s.id = ?",
        (origin + lag.indexed, origin + piece.upto, lag.session),
    )
    if row != (lag.indexed, len(piece.rows)):
        lag.indexed = lag.revision if row is None else row[0]
        return False
    lag.indexed = piece.upto
    tx.run(
        _PROGRESS + "SET indexed = excluded.indexed",
        (lag.session, scope.app, scope.user, lag.indexed, 0),
    )
    # A writer holds this row until it commits a higher revision, so its flag is never lost.
    tx.run(
        "UPDATE tk_sessions SET unindexed = 0 WHERE id = ? AND revision = ?",
        (lag.session, lag.indexed),
    )
    return True
