"""Hides what is forgotten, keeps it hidden as its conversation goes on, and can bring it back."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeAlias

import msgspec
from msgspec import Struct

from threadkeep.db import Database, Row, Tx
from threadkeep.errors import ConflictError, NotFoundError
from threadkeep.memory import turn_index, versions
from threadkeep.memory.facts import Editor
from threadkeep.memory.forgetting import remainders, traces
from threadkeep.memory.forgetting.clauses import mere_mentions
from threadkeep.memory.forgetting.requests import Request, requests_in
from threadkeep.memory.forgetting.topic import terms_in
from threadkeep.memory.forgetting.traces import WHOLE, Target, Traces
from threadkeep.memory.records import Author, Forgetter, Forgetting, Mention
from threadkeep.memory.versions import OWNER, Version
from threadkeep.messages import Message
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.search.items import said
from threadkeep.sessions import ages, forks, heads, log, ranges, scans
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.values import from_micros, to_micros

FOR_GOOD = ""
"""The cause of spans that nothing brings back."""
EDIT = "edit_"
"""Starts the id of a forgetting that an edited message has caused."""

# A user's request reaches what was made from their words, but not what the host vouched for.
_ACTS_AS: dict[Forgetter, Author] = {"host": "host", "model": "model", "user": "extraction"}
_PREFIX = "forgetting_"
_LEFT = "left_"
_LOOK_BACK = 16
# Each request reads the user's whole history. More than this many at once share one reading.
_SEARCHES = 8
_Retracted: TypeAlias = dict[str, int]
"""The version that retracted each fact."""


def lock(tx: Tx, scope: Scope) -> None:
    """Erasure takes these too, so what is found to exist under them is not being erased."""
    forks.lock_family(tx, scope)
    versions.lock(tx, scope)


def record(
    tx: Tx,
    scope: Scope,
    by: Forgetter,
    found: Traces,
    request: int | None = None,
    retracted: Iterable[Version] = (),
    prefix: str = _PREFIX,
) -> list[Version]:
    """Hide the spans and retract the facts, reversibly. Returns the facts that had to stay.

    What is done for one `request`, by the user's words and by the model's tool, is one forgetting.
    """
    lock(tx, scope)
    owner = (scope.app, scope.user)
    sql = f"SELECT id, undone, facts FROM tk_forgettings WHERE {OWNER} AND request = ?"
    id, undone, stored = tx.one(sql, (*owner, request)) or (prefix + os.urandom(8).hex(), 0, b"{}")
    if undone and by == "user":  # The log is being indexed again, as after an import.
        return []
    facts = msgspec.json.decode(stored, type=_Retracted) | {v.id: v.version for v in retracted}
    editor, kept = Editor(tx, scope, _ACTS_AS[by]), []
    for fact in found.facts:
        try:
            if by == "host" and fact.confirmed:
                kept.append(fact)
            else:
                facts[fact.id] = editor.retract(fact.id).version
        except ConflictError:
            kept.append(fact)
        except NotFoundError:
            continue
    if hide(tx, scope, found, id) or facts:
        tx.run(
            "INSERT INTO tk_forgettings (app, user_id, id, author, request, created_at, undone, "
            "facts) VALUES (?, ?, ?, ?, ?, ?, 0, ?) ON CONFLICT (app, user_id, id) "
            "DO UPDATE SET undone = 0, facts = excluded.facts",
            (*owner, id, by, request, tx.now, msgspec.json.encode(facts)),
        )
    return kept


def hide(tx: Tx, scope: Scope, found: Traces, cause: str) -> bool:
    """Take spans out of recall, under `lock`. False if none of their messages is left."""
    sql = f"SELECT entry, start, stop FROM tk_forgotten_spans WHERE {OWNER} AND cause <> ?"
    for prefix in (EDIT, _LEFT):  # These are undone by themselves.
        sql += f" AND substr(cause, 1, {len(prefix)}) <> '{prefix}'"
    # Repeated requests would each hide all the earlier ones again.
    regardless = cause == FOR_GOOD or cause.startswith(_LEFT)
    hidden = set() if regardless else set(tx.all(sql, (scope.app, scope.user, cause)))
    rows = [
        (entry, *span, msgspec.json.encode(found.terms.get(entry, [])))
        for entry in scans.messages_by_id(tx, found.spans)
        for span in found.spans[entry]
        if (entry, *span) not in hidden
    ]
    tx.many(
        "INSERT INTO tk_forgotten_spans (app, user_id, cause, entry, start, stop, terms) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [(scope.app, scope.user, cause, *row) for row in rows],
    )
    remainders.refresh(tx, scope, {row[0] for row in rows})
    return bool(rows)


def leaving(group: Scope) -> str:
    """The cause of spans that are hidden because their user has left a group."""
    return _LEFT + hashlib.sha256(group.user.encode()).hexdigest()[:16]


def reveal(tx: Tx, scope: Scope, cause: str) -> None:
    """Bring back the spans that have this cause."""
    sql = f"DELETE FROM tk_forgotten_spans WHERE {OWNER} AND cause = ? RETURNING entry"
    remainders.refresh(tx, scope, {id for (id,) in tx.all(sql, (scope.app, scope.user, cause))})


def hidden_spans(tx: Tx, scope: Scope, entries: Iterable[int]) -> list[tuple[int, int, int]]:
    """Each of these entries that has any words out of recall, with their start and stop."""
    hidden = turn_index.read_hidden(tx.all(*turn_index.hidden_query(scope)))
    gone = (entry for entry in entries if ranges.contains(hidden.forgotten, entry))
    return [(entry, *span) for entry in gone for span in hidden.parts.get(entry, [WHOLE])]


def undo(tx: Tx, scope: Scope, id: str) -> bool:
    """Bring back what a forgetting hid, and its facts unless they have changed since."""
    versions.lock(tx, scope)
    owned = (scope.app, scope.user, check_id(id, "forgetting's id"))
    sql = f"UPDATE tk_forgettings SET undone = 1 WHERE {OWNER} AND id = ? RETURNING facts"
    if (stored := tx.value(sql, owned)) is None:
        return False
    reveal(tx, scope, id)
    for fact, version in msgspec.json.decode(stored, type=_Retracted).items():
        with suppress(NotFoundError, ConflictError):
            Editor(tx, scope).restore(fact, version)
    return True


def undo_for(tx: Tx, scope: Scope, fact: Version) -> Version:
    """A fact that holds again brings back what was forgotten with it. Returns the fact."""
    sql = f"SELECT id, facts FROM tk_forgettings WHERE {OWNER} AND undone = 0"
    for id, stored in tx.all(sql, (scope.app, scope.user)):
        if fact.status == "active" and fact.id in msgspec.json.decode(stored, type=_Retracted):
            undo(tx, scope, id)
    return fact


def listing(tx: Tx, scope: Scope, limit: int | None, after: str | None) -> Page[Forgetting]:
    owner = (scope.app, scope.user)
    rows = tx.all(
        f"SELECT created_at, id, author, request, facts FROM tk_forgettings WHERE {OWNER} "
        "AND undone = 0 AND (created_at, id) < (?, ?) ORDER BY created_at DESC, id DESC LIMIT ?",
        (
            *owner,
            *(read_cursor(after, tuple[int, str]) if after else (2**62, "")),
            fetch_size(limit),
        ),
    )

    def describe(at: int, id: str, by: Forgetter, request: int | None, facts: bytes) -> Forgetting:
        sql = f"SELECT DISTINCT entry FROM tk_forgotten_spans WHERE {OWNER} AND cause = ?"
        hidden = [entry for (entry,) in tx.all(sql, (*owner, id))]
        return Forgetting(
            id=id,
            by=by,
            at=from_micros(at),
            session_id=turn_index.homes(tx, [request])[request].name if request else None,
            position=request % SPAN if request else None,
            facts=tuple(msgspec.json.decode(facts, type=_Retracted)),
            messages=mentions(tx, hidden),
        )

    return page_of(rows, limit, lambda row: describe(*row), lambda row: row[:2])


def mentions(tx: Tx, entries: Iterable[int]) -> tuple[Mention, ...]:
    """Every session whose log has those entries. Position 0 names a session, and no message."""
    stored: dict[int, list[int]] = {}
    for entry in sorted(entries):
        stored.setdefault(entry // SPAN, []).append(entry)
    readers: dict[int, Head] = {}
    for session in stored:  # Ancestors come first, so each family is read once.
        if session not in readers:
            readers |= {head.id: head for head in forks.family(tx, session)}
    found = []
    for reader in readers.values():
        spans = forks.stored(tx, reader)
        near = (entry for session in forks.storing(spans) for entry in stored.get(session, ()))
        held = tuple(entry % SPAN for entry in near if ranges.contains(spans, entry))
        if reader.name is not None and (held or reader.row_id(0) in stored.get(reader.id, ())):
            found.append(Mention(reader.user_id or None, reader.name, held))
    return tuple(found)


class Heard(Struct):
    """What some new turns ask to have forgotten, or repeat of what has been."""

    requests: list[tuple[int, Traces]] = []
    merged: set[int] = set()
    """The requests that come under another's forgetting."""
    echoes: dict[str, Traces] = {}
    """By the cause that they come under."""
    forgotten: set[int] = set()
    """Those of the turns that were forgotten before they were indexed, as in an import."""

    def __bool__(self) -> bool:
        return bool(self.requests or self.echoes)

    def save(self, tx: Tx, scope: Scope) -> None:
        for entry, found in self.requests:
            record(tx, scope, "user", found, entry)
        tx.many(  # A row of its own, with nothing in force, says that each has been heard.
            "INSERT INTO tk_forgettings (app, user_id, id, author, request, created_at, undone, "
            "facts) VALUES (?, ?, ?, 'user', ?, ?, 1, ?)",
            [
                (scope.app, scope.user, _PREFIX + os.urandom(8).hex(), entry, tx.now, b"{}")
                for entry in sorted(self.merged)
            ],
        )
        for cause, found in self.echoes.items():
            lock(tx, scope)
            sql = f"SELECT 1 FROM tk_forgotten_spans WHERE {OWNER} AND cause = ? LIMIT 1"
            if tx.one(sql, (scope.app, scope.user, cause)):  # Or it has been undone meanwhile.
                hide(tx, scope, found, cause)
        remainders.refresh(tx, scope, self.forgotten)


def listen(db: Database, scope: Scope, turns: Mapping[int, Message]) -> Heard:
    """Read turns that are about to be indexed. Save the result in the same transaction as them."""
    heard, first, last = Heard(), dict[int, int](), dict[int, int]()
    targets: list[Target] = []
    for entry, turn in turns.items():
        first.setdefault(entry // SPAN, entry % SPAN)
        last[entry // SPAN] = entry % SPAN
        for request in requests_in(said(turn)) if scope.user and turn.role == "user" else ():
            targets.append(_target(db, entry, turn, request))
    # An export's log is indexed again. A model's tool may have done only a part of a request.
    authors = _authors(db, scope) if targets else {}
    begun = [target for target in targets if authors.get(target.request) == "model"]
    new = [target for target in targets if target.request not in authors]
    if len(new) > _SEARCHES:
        # A request for everything must not reach up to the time of a later one for less.
        kinds = ([t for t in new if t.everything == everything] for everything in (True, False))
        merged = [_merged(kind) for kind in kinds if kind]
        heard.merged, new = {t.request for t in new} - {t.request for t in merged}, merged
    heard.requests = [(target.request, traces.find(db, scope, target)) for target in begun + new]
    with db.read() as tx:
        sql = f"SELECT entry, cause, terms FROM tk_forgotten_spans WHERE {OWNER}"
        hidden = tx.all(sql, (scope.app, scope.user)) if turns else []
        heard.forgotten = turns.keys() & {row[0] for row in hidden}
        for session in first if hidden else ():
            if head := heads.find_by_id(tx, session):
                spans = forks.stored(tx, head)
                if known := [row for row in hidden if ranges.contains(spans, row[0])]:
                    recent = log.read(tx, head, first[session] - _LOOK_BACK, last[session])
                    _follow(log.standing(recent), first[session], known, heard.echoes)
    return heard


def honour_requests(db: Database, key: SessionKey, *, in_any_session: bool = False) -> None:
    """Act on the requests that no search has come to yet, before a session is erased or saved."""
    with db.read() as tx:
        if not key.scope.user or (head := heads.find(tx, key)) is None:
            return
        where = key.scope if in_any_session else [head.id]
        lags = turn_index.read_lags(tx.all(*turn_index.behind_query(where)))
        behind = [(heads.find_by_id(tx, lag.session), lag.indexed) for lag in lags]
    rows = (row for one, done in behind if one for row in ages.rows_after(db, one, done))
    turns = (turn for row in rows for turn in turn_index.spoken_in([(row[0], row[3])]).items())
    asking = {id: turn for id, turn in turns if turn.role == "user" and requests_in(said(turn))}
    if asking and (heard := listen(db, key.scope, asking)):
        with db.write() as tx:
            heard.save(tx, key.scope)


def _target(db: Database, entry: int, turn: Message, request: Request) -> Target:
    texts = request.topics
    sources = {entry: [(request.start, request.stop)]}
    if request.kind == "previous" and (before := said(turn)[: request.start].strip()):
        texts, sources = (before,), {entry: [(0, request.stop)]}
    elif request.kind == "previous":
        with db.read() as tx:
            head = heads.find_by_id(tx, entry // SPAN)
            earlier = log.read_last(tx, head, _LOOK_BACK, entry % SPAN - 1) if head else []
        for previous in [found for found in earlier if found.message.role == "user"][-1:]:
            texts, sources[previous.id] = (said(previous.message),), [WHOLE]
    return Target(
        texts=texts,
        sources=sources,
        request=entry,
        until=to_micros(turn.at) if turn.at else 0,
        loose=request.kind == "topics",
        of_anyone=request.kind == "topics",
        everything=request.kind == "everything",
    )


def _authors(db: Database, scope: Scope) -> dict[int, Forgetter]:
    """By the entry of each request that has been acted on, who did so first."""
    sql = f"SELECT request, author FROM tk_forgettings WHERE {OWNER} AND request IS NOT NULL"
    with db.read() as tx:
        return {row[0]: row[1] for row in tx.all(sql, (scope.app, scope.user))}


def _merged(targets: list[Target]) -> Target:
    latest = max(targets, key=lambda target: target.until)
    return Target(
        texts=tuple({text: None for target in targets for text in target.texts}),
        sources={entry: spans for target in targets for entry, spans in target.sources.items()},
        request=latest.request,
        until=latest.until,
        of_anyone=all(target.of_anyone for target in targets),
        everything=any(target.everything for target in targets),
    )


def _follow(
    entries: list[log.Entry], first: int, known: list[Row], echoes: dict[str, Traces]
) -> None:
    """A conversation still sees its own messages, so its later answers may repeat them."""
    causes: dict[int, str] = {row[0]: row[1] for row in known}
    watched = [(row[0] % SPAN, row[1], {*_decode_terms(row[2])}) for row in known]
    replying_to = None
    for entry in entries:
        text, by_user = said(entry.message), entry.message.role == "user"
        if by_user:
            replying_to = causes.get(entry.id)
        if entry.position < first or entry.id in causes:
            continue
        spans = mere_mentions(text) if by_user else [WHOLE]
        terms = terms_in(" ".join(text[start:stop] for start, stop in spans))
        repeated = (c for at, c, giveaways in watched if at < entry.position and terms & giveaways)
        if (cause := next(repeated, replying_to)) is not None:
            echoes.setdefault(cause, Traces()).spans[entry.id] = spans


_decode_terms = msgspec.json.Decoder(list[int]).decode
