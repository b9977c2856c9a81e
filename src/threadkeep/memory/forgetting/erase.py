"""The host's `forget`: erases a fact and what was made from it, and reports where its words remain.

All that needs the words is done while the fact still exists. The report is then stored with the
fact's deletion, and kept until the files are clean, so a repeat can always finish the call.
"""

import re
from collections.abc import Callable
from typing import Protocol

import msgspec
from msgspec import Struct

from threadkeep.db import Database, Tx
from threadkeep.errors import NotFoundError
from threadkeep.memory import entities, versions
from threadkeep.memory.forgetting import journal, similar, traces
from threadkeep.memory.forgetting.topic import Topic, Wording
from threadkeep.memory.forgetting.traces import WHOLE, Target, Traces
from threadkeep.memory.records import Forgotten
from threadkeep.memory.sight import Asker
from threadkeep.memory.versions import OWNER, Version
from threadkeep.messages import decode_message
from threadkeep.scope import Scope, check_id
from threadkeep.search import Index
from threadkeep.search.items import said
from threadkeep.sessions import heads, history, scans
from threadkeep.sessions.heads import SPAN

_STATEMENT_REF = re.compile(r"(?:s?(\d{1,9})-(\d{1,9})[^@]*@)?u:memory:(\d{1,18})")


class Copies(Protocol):
    """What the layers above memory have made of a user's messages and facts."""

    def erase(self, scope: Scope, entries: set[int], tells: Callable[[str], bool]) -> None:
        """Erase summaries of these entries, and each summary or recalled text that `tells`."""

    def holding(self, scope: Scope, holds: Callable[[bytes], bool]) -> set[int]:
        """The entries whose large tool result `holds` the words, and position 0 of each session
        whose checkpoints do."""


class _Report(Struct):
    """It has ids only, so it can be stored."""

    versions: int = 0
    entries: set[int] = set()
    facts: set[str] = set()
    entities: set[str] = set()


def is_ref(id: str) -> bool:
    """Whether it names a statement or a turn, as opposed to a fact."""
    return _STATEMENT_REF.fullmatch(id) is not None


def forget(index: Index, scope: Scope, id: str, copies: Copies) -> Forgotten:
    db, owned = index.db, (scope.app, scope.user, check_id(id, "fact id"))
    with db.read() as tx:
        stored = tx.value(f"SELECT report FROM tk_forget_reports WHERE {OWNER} AND id = ?", owned)
    report, texts = (_decode_report(stored), ()) if stored else _erase(db, scope, id, copies)
    remove_copies(db)
    near = similar.find(index, scope, texts, Asker())
    with db.write() as tx:
        tx.run(f"DELETE FROM tk_forget_reports WHERE {OWNER} AND id = ?", owned)
        transcripts = journal.mentions(tx, report.entries)
    facts, named = (tuple(sorted(ids)) for ids in (report.facts, report.entities))
    return Forgotten(id, report.versions, transcripts, facts, named, near)


_decode_report = msgspec.json.Decoder(_Report).decode


def remove_copies(db: Database) -> None:
    """Once an erasure has committed, clear the quotes cached here and the database's files."""
    history.evict()
    db.scrub()


def locate(tx: Tx, scope: Scope, id: str) -> tuple[list[Version], Target, list[Scope]]:
    """The versions that forgetting `id` erases, what they say, and whose logs may say it too."""
    own = bool(scope.user) and scope.group is None
    erased = [] if is_ref(id) else _with_twins(tx, scope, id)
    target = statement(tx, scope, id) if is_ref(id) else about(erased, own=own)
    return erased, target, [scope] if own else scans.owners(tx, scope.app)


def _erase(db: Database, scope: Scope, id: str, copies: Copies) -> tuple[_Report, tuple[str, ...]]:
    """Returns the report, and what the forgotten thing said."""
    with db.read() as tx:
        erased, target, users = locate(tx, scope, id)
        names = {entity.name for entity in entities.made_by(tx, scope, erased)}
    wording, report = Wording(set(target.texts)), _Report(sum(v.id == id for v in erased))
    topics = [Topic(text) for text in target.texts]

    def tells(text: str) -> bool:
        return text in names or wording.is_in(text) or any(t.is_in(text) for t in topics)

    for user in users:
        found = traces.find(db, user, target)
        report.facts.update(fact.id for fact in found.facts)
        _hide(db, user, found, target)
        copies.erase(user, set(found.spans), tells)
        report.entries |= found.terms.keys() | (found.spans.keys() & target.sources.keys())
        report.entries |= copies.holding(user, wording.is_in)
        for _, rows in scans.logs_of(db, scans.sessions_of(db, user)):
            report.entries.update(entry for entry, message, _ in rows if wording.is_in(message))
    with db.write() as tx:
        versions.lock(tx, scope)
        tx.owe_scrub()
        made = entities.made_by(tx, scope, erased)
        for fact in {version.id for version in erased}:
            versions.erase(tx, scope, fact)
        for entity in made:
            entities.erase(tx, scope, entity.id)
        sql = f"SELECT id, text, source_quote FROM tk_facts WHERE {OWNER}"
        for fact, *texts in tx.all(sql, (scope.app, scope.user)):
            if any(wording.is_in(text) for text in texts if text):
                report.facts.add(fact)
        report.entities = entities.holding(tx, scope, wording.is_in)
        tx.run(
            "INSERT INTO tk_forget_reports (app, user_id, id, report) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING",
            (scope.app, scope.user, id, msgspec.json.encode(report)),
        )
    return report, target.texts


def _hide(db: Database, scope: Scope, found: Traces, target: Target) -> None:
    """The sources go for good. What was found by its words may be a mistake, and can be undone."""
    if found.spans or found.facts:
        sources = {entry: spans for entry, spans in found.spans.items() if entry in target.sources}
        with db.write() as tx:
            journal.record(tx, scope, "host", found)
            journal.hide(tx, scope, Traces(sources, found.terms), journal.FOR_GOOD)


def _with_twins(tx: Tx, scope: Scope, id: str) -> list[Version]:
    """Every version of a fact, and of the proposals of the same words."""
    if not (found := versions.history(tx, scope, id)):
        raise versions.not_found(id)
    for digest in {versions.digest(version.text) for version in found}:
        where = "digest = ? AND id <> ? AND valid_to IS NULL AND status IN ('proposed', 'rejected')"
        for twin in versions.select(tx, scope, where, (digest, id)):
            found += versions.history(tx, scope, twin.id)
    return found


def about(facts: list[Version], *, own: bool = True) -> Target:
    """What these versions say, and where they came from."""
    texts = {text.decode() for v in facts for text in (v.text, v.source_quote) if text}
    return Target(
        texts=tuple(sorted(texts)),
        sources={v.source_entry: [] for v in facts if v.source_entry is not None},
        facts=frozenset(version.id for version in facts),
        own=own,
    )


def statement(tx: Tx, scope: Scope, ref: str) -> Target:
    """What the statement or the turn with this `ref` says."""
    match = _STATEMENT_REF.fullmatch(ref)
    entry = int(match[3]) if match else 0
    head, stored = heads.find_by_id(tx, entry // SPAN), scans.messages_by_id(tx, [entry])
    if not (match and stored and head and (head.app, head.user_id) == (scope.app, scope.user)):
        raise NotFoundError(
            f"There is no statement {ref!r} in this memory. Search to find its ref."
        )
    start, stop = (int(match[1]), int(match[2])) if match[1] else WHOLE
    text = said(decode_message(stored[entry]))[start:stop]
    return Target(texts=(text,), sources={entry: [(start, stop)]})
