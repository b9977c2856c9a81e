"""The running totals of model calls in `tk_usage`, by user, model and hour."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple

from threadkeep.db.base import Row, Tx, marks
from threadkeep.scope import Scope
from threadkeep.usage import Usage

HOUR = 3_600_000_000
BAND_TOKENS = 8_000
"""The lengths at which providers' prices rise are multiples of this."""

_STRIPES = 32
_MODEL_CHARACTERS = 200
_KEY = "app, hour, user_id, model, band, stripe"
_COUNTS = Usage.__struct_fields__
_COLUMNS = f"{_KEY}, {', '.join(_COUNTS)}"
_OR_ADD = f"ON CONFLICT ({_KEY}) DO UPDATE SET " + ", ".join(
    f"{name} = tk_usage.{name} + excluded.{name}" for name in _COUNTS
)
_ADD = f"INSERT INTO tk_usage ({_COLUMNS}) VALUES ({marks(range(11))}) {_OR_ADD}"
_SUMS = ", ".join(f"CAST(sum({name}) AS BIGINT)" for name in _COUNTS)


class Total(NamedTuple):
    """The calls of one user to one model on one day, whose inputs were about as long."""

    day: int
    user: str
    model: str
    band: int
    usage: Usage


def record(tx: Tx, scope: Scope, session: int, calls: Sequence[tuple[str, Usage]]) -> None:
    """Add a locked session's calls, each a model's name and what it used."""
    # In order, so that two writers never wait for each other's rows.
    for row in sorted(_row(scope, session, tx.now, *call) for call in calls):
        tx.run(_ADD, row)
    for listener in tx.usage_listeners:
        tx.after_commit += (partial(listener, *call) for call in calls)


def _row(scope: Scope, session: int, at: int, model: str, usage: Usage) -> Row:
    name = model[:_MODEL_CHARACTERS].replace("\0", "")
    band = max(usage.input_tokens - 1, 0) // max(usage.requests, 1) // BAND_TOKENS
    return (scope.app, at // HOUR, scope.user, name, band, session % _STRIPES, *astuple(usage))


def read(tx: Tx, app: str, user: str | None, first_hour: int, end_hour: int) -> list[Total]:
    """The totals of the hours [first, end): one user's, or with None everyone's."""
    owner = [] if user is None else [user]
    rows = tx.all(
        f"SELECT hour / 24, user_id, model, band, {_SUMS} FROM tk_usage "
        f"WHERE app = ? {'AND user_id = ?' * len(owner)} AND hour >= ? AND hour < ? "
        "GROUP BY hour / 24, user_id, model, band",
        (app, *owner, first_hour, end_hour),
    )
    return [Total(day, user, model, band, Usage(*sums)) for day, user, model, band, *sums in rows]


def anonymise(tx: Tx, scope: Scope) -> None:
    """Take a user's name off their totals. What the app has spent stays the same."""
    rows = tx.all(
        f"DELETE FROM tk_usage WHERE app = ? AND user_id = ? RETURNING {_COLUMNS}",
        (scope.app, scope.user),
    )
    # No turn writes to this stripe, so an erasure and a turn never wait for each other.
    tx.many(_ADD, sorted((*row[:2], "", *row[3:5], -1, *row[6:]) for row in rows))


_SESSIONS_AT_ONCE = 500
_EVENTS_AT_ONCE = 10_000
_SPAN = 2**32


def fill_from_version_1(tx: Tx) -> None:
    """Total what version 1 recorded. It reads the stored formats of that version only.

    Audit events give the model and the time of a run's calls. The rest of a session's usage, such
    as that of extraction, has no model, and counts at the session's last write.
    """
    after = 0
    while sessions := tx.all(
        "SELECT id, app, user_id, usage, updated_at FROM tk_sessions WHERE id > ? "
        "ORDER BY id LIMIT ?",
        (after, _SESSIONS_AT_ONCE),
    ):
        after = sessions[-1][0]
        scopes = {id: Scope(app, user) for id, app, user, _, _ in sessions}
        totals: dict[Row, Usage] = {}
        audited = dict.fromkeys(scopes, Usage())
        calls = []
        for session, at, model, usage in _audited_calls(tx, sessions[0][0], after):
            if session in scopes:
                audited[session] += usage
                calls.append(_row(scopes[session], session, at, model, usage))
        for id, _, _, stored, at in sessions:
            pairs = zip(astuple(_usage(stored)), astuple(audited[id]), strict=True)
            if (rest := Usage(*(max(whole - part, 0) for whole, part in pairs))) != Usage():
                calls.append(_row(scopes[id], id, at, "", rest))
        for row in calls:
            totals[row[:6]] = totals.get(row[:6], Usage()) + Usage(*row[6:])
        tx.many(_ADD, [(*key, *astuple(usage)) for key, usage in totals.items()])


def _audited_calls(tx: Tx, first: int, last: int) -> Iterator[tuple[int, int, str, Usage]]:
    """The session, time, model and usage of each call in a range of sessions."""
    after = first * _SPAN
    while events := tx.all(
        "SELECT id, body FROM tk_events WHERE id > ? AND id < ? ORDER BY id LIMIT ?",
        (after, (last + 1) * _SPAN, _EVENTS_AT_ONCE),
    ):
        after = events[-1][0]
        for id, body in events:
            try:
                if body.startswith(b'["model_called"'):
                    _, at, call = msgspec.json.decode(body, type=tuple[str, int, _Call])
                    yield id // _SPAN, at, call.model, call.usage
            except (msgspec.DecodeError, TypeError):
                continue  # The doctor reports a damaged event. It must not keep the store shut.


class _Call(msgspec.Struct):
    model: str
    usage: Usage


def _usage(stored: bytes) -> Usage:
    return msgspec.json.decode(stored, type=Usage)
