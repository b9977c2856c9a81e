"""Keeps the index of past turns up to date with the logs, and knows which may be recalled.

A turn is indexed once, for the session that stores it, and leaves the index only when it is
erased. It belongs to that session for as long as it stands there, and then to the nearest forks in
which it still does. Other sessions recall it if it belongs to one that is not private.

Looking for a few words in the stored bytes is far cheaper than analysing every message. The
ordinary catch-up puts the same items again when it gets to them.
"""

import heapq
import logging
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from msgspec import Struct

from threadkeep import limits, pacing
from threadkeep.db import Database, Row, Tx, marks
from threadkeep.db.base import Query
from threadkeep.db.views import ENTRIES, SESSIONS
from threadkeep.errors import StorageError
from threadkeep.memory.statements.refs import LOOK_BACK
from threadkeep.messages import Message, decode_message
from threadkeep.scope import Scope
from threadkeep.search import Collection, Group, Item, analyser, items
from threadkeep.search.items import said
from threadkeep.sessions import forks, heads, ranges
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.ranges import Ranges
from threadkeep.threads import Task, after_fork, current_cancellation
from threadkeep.values import to_micros

_FORGOTTEN = """
    SELECT 'forgotten', entry - 1, entry, 0, 0 FROM tk_forgotten_turns WHERE app = ? AND user_id = ?
    UNION ALL
    SELECT 'part', entry - 1, entry, start, stop FROM tk_forgotten_spans
    WHERE app = ? AND user_id = ?
"""
_EXCEPTIONS = f"""
    SELECT 'private', id * {SPAN}, id * {SPAN} + revision, 0, 0 FROM {SESSIONS} s
    WHERE app = ? AND user_id = ? AND private = 1
    UNION ALL
    SELECT CASE s.private WHEN 0 THEN 'kept' WHEN 1 THEN 'kept privately' ELSE 'dropped' END,
        d.after, d.upto, d.holder, 0
    FROM tk_dropped_turns d LEFT JOIN {SESSIONS} s ON s.id = d.holder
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
    parts: dict[int, list[tuple[int, int]]] = {}
    """For some of `forgotten`: the characters that were forgotten. Their other statements stay."""


class Home(Struct, frozen=True):
    """The session that a turn belongs to. `name` is None if it belongs to none."""

    name: str | None
    private: bool


def hidden_query(scope: Scope) -> Query:
    """With no user, a session sees no other's turns anyway, so only forgotten ones matter."""
    owner = (scope.app, scope.user)
    return (_EXCEPTIONS, owner * 4) if scope.user else (_FORGOTTEN, owner * 2)


def read_hidden(rows: list[Row]) -> Hidden:
    """The result of `hidden_query`."""
    if not rows:
        return Hidden([], [], [])
    private, dropped, kept, kept_privately, gone = (
        ranges.union((after, upto) for kind, after, upto, _, _ in rows if kind == wanted)
        for wanted in ("private", "dropped", "kept", "kept privately", "forgotten")
    )
    private = ranges.without(ranges.union(private + kept_privately), kept)
    parts: dict[int, list[tuple[int, int]]] = {}
    for kind, _, entry, start, stop in rows:
        if kind == "part" and not ranges.contains(gone, entry):
            parts.setdefault(entry, []).append((start, stop))
    gone = ranges.union(gone + [(entry - 1, entry) for entry in parts])
    return Hidden(ranges.union(private + ranges.without(dropped, kept)), private, gone, parts)


def forgotten(tx: Tx, scope: Scope) -> Ranges:
    """The turns that are out of recall for everyone."""
    return read_hidden(tx.all(_FORGOTTEN, (scope.app, scope.user) * 2)).forgotten


def forget(tx: Tx, scope: Scope, entries: Iterable[int]) -> None:
    tx.many(
        "INSERT INTO tk_forgotten_turns (entry, app, user_id) VALUES (?, ?, ?) "
        "ON CONFLICT DO NOTHING",
        [(entry, scope.app, scope.user) for entry in entries],
    )


def homes_queries(entries: Iterable[int]) -> list[Query]:
    """What `homes` asks."""
    if not (sessions := sorted({entry // SPAN for entry in entries})):
        return []
    sql = (
        "SELECT 0, s.private, s.id, d.session, d.after, d.upto, s.name FROM tk_dropped_turns d "
        f"JOIN {SESSIONS} s ON s.id = d.holder WHERE d.session IN ({marks(sessions)}) UNION ALL "
        f"SELECT 1, private, id, id, id * {SPAN}, id * {SPAN} + revision, name FROM {SESSIONS} s "
        f"WHERE id IN ({marks(sessions)})"
    )
    return [(sql, sessions * 2)]


def homes(tx: Tx, entries: Iterable[int]) -> dict[int, Home]:
    """Where each entry belongs."""
    entries = list(entries)
    rows = [row for rows in tx.together(*homes_queries(entries)) for row in rows]
    # A fork that keeps a dropped turn comes before its session, and a public one first of all.
    claims: dict[int, list[tuple[int, int, Home]]] = {id // SPAN: [] for id in entries}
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
    own = ranges.without(forks.own(head), [(0, head.row_id(head.unread))])  # The rest is erased.
    kept = forks.kept_by(tx, head, offered + own)
    holders = {0: ranges.without(own, kept), session: ranges.without(kept, own)}
    if passed_on := ranges.without(offered + own, kept):
        heirs = forks.heirs(tx, head, passed_on)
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
    ancestors = forks.ancestors(tx, head)
    sql = f"SELECT session, holder, after, upto {earlier} AND session >= ?"
    rows = [row for row in tx.all(sql, (*params, min(ancestors))) if row[0] in ancestors]
    dropped = ranges.union(row[2:] for row in rows if not row[1])
    unheld = ranges.without(dropped, ranges.union(row[2:] for row in rows if row[1] in ancestors))
    offered = ranges.common(unheld, forks.inherited(tx, head)) if unheld else []
    return offered, {row[:2] for row in rows}


# Entries and bytes in one transaction: with no deadline, with one, and beside other calls.
_LARGE_BATCH = 1_000, 1 * limits.MB
_SMALL_BATCH = 200, 64 * limits.KB
_SHARED_BATCH = 50, 32 * limits.KB
_EMBEDDED_REPLY = 800
# A larger message could overrun a deadline by itself.
HEAVY_BYTES = 512 * limits.KB

_BEHIND = f"""
    SELECT s.id, coalesce(p.indexed, s.base), s.revision,
        CASE WHEN p.session IS NULL AND (s.parent IS NOT NULL OR s.floor > 0) OR EXISTS (
            SELECT 1 FROM {ENTRIES} e WHERE e.back_to IS NOT NULL
            AND e.id > s.id * {SPAN} + coalesce(p.checked, 0) AND e.id <= s.id * {SPAN} + s.revision
        ) THEN 1 ELSE 0 END,
        s.updated_at
    FROM {SESSIONS} s LEFT JOIN tk_indexed_sessions p ON p.session = s.id WHERE s.unindexed = 1
"""
_PROGRESS = (
    "INSERT INTO tk_indexed_sessions (session, app, user_id, indexed, checked) "
    "VALUES (?, ?, ?, ?, ?) ON CONFLICT (session) DO UPDATE "
)
_SPAN = f"FROM {ENTRIES} e WHERE id > ? AND id <= ?"
_EARLIER = f"SELECT id, CASE WHEN length(message) <= {HEAVY_BYTES} THEN message END {_SPAN}"

_in_background: set[tuple[Database, Scope, tuple[int, ...] | None]] = set()
after_fork(_in_background.clear)


class Lag(Struct):
    """A session whose own entries at positions (indexed, revision] are not in the index."""

    session: int
    indexed: int
    revision: int
    reshaped: int
    """Whether it changes what is hidden: it is a new fork, or has retracted or forgotten."""
    updated_at: int


class _Piece(Struct, frozen=True):
    lag: Lag
    upto: int
    rows: list[Row]
    earlier: list[Row]
    """The few before `rows`, on which their statements may lean."""


def collection_of(scope: Scope, session: int = 0) -> Collection:
    """Where a scope's memory is indexed, or the turns that `session` stores.

    Sessions with no user may be different people's, so each has a collection of its own.
    """
    return Collection(scope, f"turns-{session}" if session and not scope.user else "memory")


def statements_of(scope: Scope) -> Collection:
    """Where a user's statements are indexed, each in the same commit as its turn."""
    return Collection(scope, "statements")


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
    if deadline is None:
        _index_all(db, scope, queue, _LARGE_BATCH)
    while queue and deadline is not None:
        current_cancellation().check()
        _index_batch(db, scope, queue, _SMALL_BATCH, heavy)
        if time.monotonic() > deadline:
            break
    if left := [*heavy, *queue]:
        _finish_later(db, scope, left)
    return not left


def _index_all(db: Database, scope: Scope, queue: deque[Lag], bounds: tuple[int, int]) -> None:
    """The first batch is small, as it is not yet known whether other calls are about."""
    with pacing.bulk():
        batch = _SMALL_BATCH
        while queue:
            current_cancellation().check()
            _index_batch(db, scope, queue, batch)
            batch = _SHARED_BATCH if pacing.has_company() else bounds


def _finish_later(db: Database, scope: Scope, lags: list[Lag]) -> None:
    job = (db, scope, None if scope.user else tuple(sorted(lag.session for lag in lags)))

    def finish() -> None:
        with suppress(StorageError):  # The store has closed. The next search carries on.
            _index_all(db, scope, deque(lags), _SMALL_BATCH)

    if job not in _in_background:
        _in_background.add(job)
        Task(finish, lambda _: _in_background.discard(job))


def _reshape(db: Database, scope: Scope, lags: list[Lag]) -> None:
    with db.write() as tx:
        forks.lock_family(tx, scope)
        for lag in sorted(lags, key=lambda lag: lag.session):  # Parents before their forks.
            if (head := heads.find_by_id(tx, lag.session)) is not None:
                refresh(tx, head.id)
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
    from threadkeep.memory.forgetting import journal  # It builds on this module.

    turns = [spoken_in(piece.rows) for piece in pieces]
    prepared = [_prepare(scope, *pair) for pair in zip(pieces, turns, strict=True)]
    heard = journal.listen(db, scope, {id: turn for some in turns for id, turn in some.items()})
    with db.write() as tx:
        # Erasure takes this lock too, so what is found to exist below is not being erased.
        forks.lock_family(tx, scope)
        taken = [_advance(tx, scope, piece) for piece in pieces]
        heard.save(tx, scope)
        batches: dict[Collection, list[items.Prepared]] = {}
        for ready, fresh in zip(prepared, taken, strict=True):
            for collection, some in ready.items() if fresh else ():
                batches.setdefault(collection, []).extend(some)
        for collection, batch in batches.items():
            items.put(tx, collection, batch)
    lags = [piece.lag for piece in reversed(pieces)]
    for lag in lags if heard else ():
        lag.reshaped = 1
    queue.extendleft(lag for lag in lags if lag.indexed < lag.revision)


def _prepare(
    scope: Scope, piece: _Piece, spoken: dict[int, Message]
) -> dict[Collection, list[items.Prepared]]:
    found = {collection_of(scope, piece.lag.session): items.prepare(pacing.paced(_turns(spoken)))}
    if scope.user:
        from threadkeep.memory.statements.indexing import statement_items  # It is slow to load.

        statements = statement_items(spoken, spoken_in(piece.earlier))
        found[statements_of(scope)] = items.prepare(pacing.paced(statements))
    return found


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
            rows, earlier = tx.together(
                (f"SELECT id, message {_SPAN} ORDER BY id", (span[0], origin + upto)),
                (_EARLIER, (max(span[0] - LOOK_BACK, origin), span[0])),
            )
            pieces.append(_Piece(lag, upto, rows, earlier))
            count -= len(rows) + 1
    return pieces


def spoken_in(rows: Sequence[Row]) -> dict[int, Message]:
    """The turns among some (id, message) rows of `tk_entries`, by id."""
    found = {}
    for id, data in rows:
        try:
            message = data and decode_message(data)
        except StorageError as error:
            logging.getLogger("threadkeep").warning("Entry %d is not indexed. %s", id, error)
            continue
        if message and spoken_text(message):
            found[id] = message
    return found


def gets_vector(role: str, text: str) -> bool:
    """Long replies are most of a chat's text, and seldom its evidence.

    They are found by their words, and by the message that they answer.
    """
    return role != "assistant" or len(text) <= _EMBEDDED_REPLY


def _turns(spoken: dict[int, Message]) -> list[Item]:
    return [
        Item(
            str(id),
            "turn",
            said(message),
            entry=id,
            # It holds no name. `homes` gives that, as it can pass to a fork.
            group=Group(str(id // SPAN)),
            position=id % SPAN,
            at=None if message.at is None else to_micros(message.at),
            role=message.role,
            speaker=message.name,
            metadata=message.metadata,
            embed=gets_vector(message.role, message.text),
        )
        for id, message in spoken.items()
    ]


def _advance(tx: Tx, scope: Scope, piece: _Piece) -> bool:
    """Record a piece as indexed, unless it has been indexed or erased since it was read."""
    lag, origin = piece.lag, piece.lag.session * SPAN
    row = tx.one(
        f"SELECT coalesce(p.indexed, s.base), (SELECT count(*) {_SPAN}) FROM {SESSIONS} s "
        "LEFT JOIN tk_indexed_sessions p ON p.session = s.id WHERE s.id = ?",
        (origin + max(lag.indexed - LOOK_BACK, 0), origin + piece.upto, lag.session),
    )
    if row != (lag.indexed, len(piece.earlier) + len(piece.rows)):
        lag.indexed = lag.revision if row is None else row[0]
        return False
    lag.indexed = piece.upto
    tx.run(
        _PROGRESS + "SET indexed = excluded.indexed",
        (lag.session, scope.app, scope.user, lag.indexed, 0),
    )
    heads.mark_indexed(tx, lag.session, lag.indexed)
    return True


_SECONDS = 1.0
_WORDS = 16
_LETTERS = 5
_TURNS = 32
# Tool results match too, and are told from turns only once they are decoded.
_DECODED = 8 * _TURNS
_BATCH = 250


def index_matches(db: Database, scope: Scope, lags: Sequence[Lag], query: str) -> None:
    """Index the best matches among the turns that `lags` have left, the newest being read first."""
    if not (best := _best(db, lags, query)):
        return
    chosen = f"FROM {ENTRIES} e WHERE id IN ({marks(best)})"
    with db.read() as tx:
        stored: dict[int, bytes] = dict(tx.all(f"SELECT id, message {chosen}", best))
    found = _turns(spoken_in([(id, stored.get(id)) for id in best]))[:_TURNS]
    prepared = dict(zip((item.entry or 0 for item in found), items.prepare(found), strict=True))
    with db.write() as tx:
        forks.lock_family(tx, scope)  # As erasure does, so what is still there is not being erased.
        left = sorted(id for (id,) in tx.all(f"SELECT id {chosen}", best) if id in prepared)
        for session, ids in groupby(left, lambda id: id // SPAN):
            items.put(tx, collection_of(scope, session), [prepared[id] for id in ids])


def _best(db: Database, lags: Sequence[Lag], query: str) -> list[int]:
    """The entries with the rarest of the query's words, which match by their first letters."""
    words = analyser.content_words(query[-2_000:])
    if not (clues := list(dict.fromkeys(word[:_LETTERS] for word in words))[-_WORDS:]):
        return []
    held: dict[int, list[str]] = {}
    for id, data in _unindexed(db, lags):
        text = data.decode(errors="replace").casefold()
        if present := [clue for clue in clues if clue in text]:
            held[id] = present
    counts = Counter(clue for present in held.values() for clue in present)
    return heapq.nlargest(_DECODED, held, key=lambda id: sum(1 / counts[c] for c in held[id]))


def _unindexed(db: Database, lags: Sequence[Lag]) -> Iterator[Row]:
    deadline = time.monotonic() + _SECONDS
    for lag in lags:
        origin = lag.session * SPAN
        for upto in range(lag.revision, lag.indexed, -_BATCH):
            if time.monotonic() > deadline:
                return
            current_cancellation().check()
            with db.read() as tx:
                rows = tx.all(
                    f"SELECT id, message FROM {ENTRIES} e WHERE id > ? AND id <= ? "
                    "AND length(message) <= ? ORDER BY id DESC",
                    (origin + max(upto - _BATCH, lag.indexed), origin + upto, HEAVY_BYTES),
                )
            yield from rows
