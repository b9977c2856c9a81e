"""Erases what was said before a cutoff, a few messages at a time, beside live traffic.

A session's old messages go by raising its floor, as `clear` does. Each transaction leaves the store
valid, and what is still to do is found from the data, so a repeat carries on after a crash.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TypeVar

from threadkeep.artifacts import versions as artifacts
from threadkeep.context.erasure import RecordMender
from threadkeep.db import Row, Tx
from threadkeep.errors import InvalidInputError, NotFoundError
from threadkeep.framework_state import erasure as hosted
from threadkeep.memory import erasure as memory
from threadkeep.runs import expiry as runs
from threadkeep.scope import Scope
from threadkeep.sessions import ages, forks, heads, history, log, ranges
from threadkeep.sessions.ages import STEP_ENTRIES, Dated, Survey
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.store import returned, rewrites
from threadkeep.store.resources import Resources
from threadkeep.store.transfer.reports import ExpiryReport, Progress, reporter
from threadkeep.threads import sleep
from threadkeep.values import from_micros

T = TypeVar("T")

_PAGE = 200
# Others get the database and the interpreter for this many times as long as each batch had them.
_REST = 2.0
_LEAST_WORK, _LONGEST_REST = 0.002, 0.25


def expire(
    resources: Resources, app: str, age: timedelta, dry_run: bool, progress: Progress | None
) -> ExpiryReport:
    if age < timedelta(0):
        raise InvalidInputError(f"age must not be negative, not {age}.")
    with resources.db.read() as tx:
        cutoff = max(tx.now - age // timedelta(microseconds=1), 0)
    return Pass(resources, app, cutoff, dry_run).run(reporter(progress))


class Pass:
    """One walk over an app's sessions. A dry run finds and counts the same things."""

    def __init__(self, resources: Resources, app: str, cutoff: int, dry_run: bool) -> None:
        self._resources, self._db = resources, resources.db
        self._app, self._cutoff, self._dry_run = app, cutoff, dry_run
        self._report = ExpiryReport(from_micros(cutoff), dry_run)
        self._rested = time.monotonic()
        self._counted: dict[int, int] = {}
        """By session, up to which position its messages are in the report. Forks share them."""
        self._facts: set[tuple[str, str]] = set()

    def run(self, progress: Progress) -> ExpiryReport:
        self._close_neglected_runs()
        with self._db.read() as tx:
            total = ages.count_sessions(tx, self._app)
        done = after = 0
        while True:
            with self._db.read() as tx:
                page = ages.sessions(tx, self._app, after, _PAGE)
                graphs = hosted.with_old_checkpoints(tx, [s.head.id for s in page], self._cutoff)
            if not page:
                break
            changed = []
            for session in page:
                progress(min(done := done + 1, total), total)
                with suppress(NotFoundError):  # It was deleted meanwhile.
                    changed += [session] * self._visit(session)
                    if session.head.id in graphs:
                        self._expire_checkpoints(session.head)
            if changed and not self._dry_run:
                with self._db.write() as tx:
                    ages.save(tx, changed)
            after = page[-1].head.id
            self._rest()
        self._expire_sourceless_facts()
        self._report.facts = len(self._facts)
        if not self._dry_run:
            if self._report.messages or self._facts:
                history.evict()
            self._resources.blobs.purge(if_owed=True)
        return self._report

    def _visit(self, session: Dated) -> bool:
        """Expire a session if it is due. Say whether `session` now has more to record."""
        head = session.head
        due = session.oldest is not None and session.oldest < self._cutoff
        if not due and session.dated >= head.revision:
            return False
        with self._db.read() as tx:
            held_from = runs.held_from(tx, head, self._cutoff) if head.runs else SPAN
        start = head.floor if due else max(session.dated, head.floor)
        copies: dict[int, list[int]] = {}
        found = ages.survey(
            _noting_copies(self._rows(head, start), copies), self._cutoff, held_from
        )
        if start > head.floor:  # Only what is new has been read.
            if found.messages or found.held:
                rows = _noting_copies(self._rows(head, head.floor), copies)
                found = ages.survey(rows, self._cutoff, held_from)
            else:
                found = Survey(oldest=_earliest(found.oldest, session.oldest))
        self._report.held += found.held
        if found.steps or found.strays:
            if not self._expire(head, found):
                return False
        elif head.floor and not self._dry_run:  # The last pass may have been cut off.
            self._mend(head, start, RecordMender(head.floor, SPAN, lambda _: None))
        self._expire_copies(head, copies)
        later = (at for times in copies.values() for at in times if at >= self._cutoff)
        session.dated, session.oldest = head.revision, _earliest(found.oldest, *later)
        return True

    def _expire_copies(self, head: Head, copies: dict[int, list[int]]) -> None:
        """Erase what a memory tool returned of old messages into newer ones."""

        def goes(copy: returned.Copy) -> bool:
            return copy.expires_from is not None and copy.expires_from < self._cutoff

        due = [id for id, times in copies.items() if min(times) < self._cutoff]
        for ids in () if self._dry_run else _batches(due):
            with self._locked(head) as (tx, _):
                returned.erase(self._resources, tx, [*ids], goes)

    def _expire(self, head: Head, found: Survey) -> bool:
        """False if a run that needs the old messages was taken up again just now."""
        floor = found.steps[-1] if found.steps else head.floor
        last = found.strays[-1] % SPAN if found.strays else floor
        if head.runs and not self._dry_run:
            with self._locked(head) as (tx, now):
                if runs.held_from(tx, now, self._cutoff) <= last:
                    return False
                runs.erase_errors(tx, now, last)
        self._count(head, found)
        mender = self._erase_copies(head, floor, found.strays)
        if self._dry_run:
            return True
        # A stray is overwritten for all who share it, so their copies cannot wait for their turn.
        for relative in self._sharing(head, found.strays):
            with suppress(NotFoundError):
                self._erase_copies(relative, relative.floor, found.strays)
        for strays in _batches(found.strays):
            self._erase_strays(head, strays)
        for step in found.steps:
            if step == floor:  # Turns may have been taken meanwhile.
                self._mend(self._reread(head), head.revision, mender)
            with self._locked(head) as (tx, now):
                if step > now.floor:
                    erased = forks.raise_floor(tx, now, step)
                    hosted.erase_below_floor(tx, now)
                    memory.expire_turns(tx, now, erased)
        # A turn that commits from now on sees the erasure, and stores no summary.
        self._mend(self._reread(head), head.revision, mender)
        return True

    def _erase_copies(self, head: Head, floor: int, strays: list[int]) -> RecordMender:
        """Erase a session's summaries and large results of the messages that are about to go."""
        erased_from = head.floor + 1 if floor > head.floor else strays[0] % SPAN
        mender = RecordMender(floor, erased_from, partial(self._record_at, head))
        results = self._old_results(head, floor, strays)
        self._report.tool_results += len(results)
        if not self._dry_run:
            self._mend(head, floor, mender)
            for names in _batches(results):
                with self._locked(head) as (tx, now):
                    artifacts.erase_results(tx, now, names)
        return mender

    def _sharing(self, head: Head, entries: list[int]) -> list[Head]:
        if not entries:
            return []
        with self._db.read() as tx:
            family = forks.family(tx, entries[0] // SPAN)
        return [other for other in family if other.name is not None and other.id != head.id]

    def _erase_strays(self, head: Head, ids: Sequence[int]) -> None:
        with self._locked(head) as (tx, now):
            read = (log.read(tx, now, id % SPAN - 1, id % SPAN) for id in ids)
            entries = [entry for items in read for entry in log.standing(items)]
            tombstones = {entry.id: ages.tombstone(entry.message) for entry in entries}
            rewrites.replace_messages(self._resources, tx, tombstones)
            memory.expire_turns(tx, now, ranges.union((id - 1, id) for id in ids))

    def _mend(self, head: Head, after: int, mender: RecordMender) -> None:
        mended: dict[int, bytes] = {}
        for id, *_, record in self._rows(head, after):
            if record and (new := mender.mend(id, record)):
                mended[id] = new
            if mended and (len(mended) == STEP_ENTRIES or id % SPAN == head.revision):
                with self._locked(head) as (tx, _):
                    rewrites.replace_records(tx, mended)
                mended = {}

    def _old_results(self, head: Head, floor: int, strays: list[int]) -> list[str]:
        """The large tool results that no remaining message names. Equal ones are stored once."""
        upto = strays[-1] % SPAN if strays else floor
        with self._db.read() as tx:
            names = set(artifacts.results_before(tx, head, upto))
        gone = set(strays)
        for id, _, _, message, _ in self._rows(head, floor) if names else ():
            if id not in gone:
                names -= artifacts.results_named(message or b"")
        return sorted(names)

    def _count(self, head: Head, found: Survey) -> None:
        report = self._report
        report.sessions += bool(found.messages)
        for session, positions in found.messages.items():
            counted = self._counted.get(session, 0)
            report.messages += sum(position > counted for position in positions)
            self._counted[session] = max(counted, positions[-1])
        spans = ranges.union(
            (session * SPAN + position - 1, session * SPAN + position)
            for session, positions in found.messages.items()
            for position in positions
        )
        with self._db.read() as tx:
            ids = memory.unconfirmed_from(tx, head.scope, spans)
        self._facts.update((head.user_id, id) for id in ids)

    def _close_neglected_runs(self) -> None:
        with self._db.read() as tx:
            ids = runs.neglected(tx, self._app, self._cutoff)
        self._report.runs = len(ids)
        for id in () if self._dry_run else ids:
            with suppress(NotFoundError):
                runs.close(self._resources.runtime, id, self._cutoff)
            self._rest()

    def _expire_checkpoints(self, head: Head) -> None:
        with self._db.read() as tx:
            names = hosted.old_checkpoints(tx, head, self._cutoff)
        self._report.checkpoints += len(names)
        for some in () if self._dry_run else _batches(names):
            with self._locked(head) as (tx, now):
                hosted.erase_checkpoints(tx, now, some, last=some[-1] == names[-1])

    def _expire_sourceless_facts(self) -> None:
        with self._db.read() as tx:
            found = memory.sourceless_before(tx, self._app, self._cutoff)
        self._facts.update(found)
        for user, id in () if self._dry_run else found:
            with self._db.write() as tx:
                tx.owe_scrub()
                memory.expire_sourceless(tx, Scope(self._app, user), id, self._cutoff)
            self._rest()

    @contextmanager
    def _locked(self, head: Head) -> Iterator[tuple[Tx, Head]]:
        """One batch: a transaction, and the session as it is now."""
        with self._db.write() as tx:
            forks.lock_family(tx, head.scope)
            tx.owe_scrub()
            yield tx, _existing(heads.find_by_id(tx, head.id, lock=True))
        self._rest()

    def _reread(self, head: Head) -> Head:
        with self._db.read() as tx:
            return _existing(heads.find_by_id(tx, head.id))

    def _rows(self, head: Head, after: int) -> Iterator[Row]:
        return ages.rows_after(self._db, head, after, self._rest)

    def _record_at(self, head: Head, position: int) -> bytes | None:
        with self._db.read() as tx:
            return next((row[4] for row in log.read_rows(tx, head, position - 1, position)), None)

    def _rest(self) -> None:
        if (worked := time.monotonic() - self._rested) >= _LEAST_WORK:
            sleep(min(worked * _REST, _LONGEST_REST))
            self._rested = time.monotonic()


def _noting_copies(rows: Iterator[Row], copies: dict[int, list[int]]) -> Iterator[Row]:
    """Pass rows on, and note by entry when the texts that a memory tool returned were said."""
    for row in rows:
        found = returned.copies_in(row[3]) if row[3] else ()
        if times := [copy.expires_from for copy in found if copy.expires_from is not None]:
            copies[row[0]] = times
        yield row


def _earliest(*times: int | None) -> int | None:
    return min((time for time in times if time is not None), default=None)


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + STEP_ENTRIES] for start in range(0, len(items), STEP_ENTRIES))


def _existing(head: Head | None) -> Head:
    if head is None or head.name is None:
        raise NotFoundError("The session has been deleted.")
    return head
