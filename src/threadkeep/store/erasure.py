"""Erases a session or a user from every table, cache and file that holds any of their data.

Each erasure is one transaction. Deleting a run's row fences its driver, and deferred writes check
under `forks.lock_family` that their source still exists. Locks are taken in the order in which
writers take them: the family, sessions, state, facts, documents, then the index.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from threadkeep.artifacts import versions
from threadkeep.db import Tx, usage_totals
from threadkeep.errors import SessionBusyError
from threadkeep.framework_state import erasure as hosted
from threadkeep.framework_state.json_items import Shelf
from threadkeep.knowledge import documents
from threadkeep.memory import erasure as memory
from threadkeep.memory.forgetting import journal
from threadkeep.runs import overview, records
from threadkeep.scope import Scope, SessionKey
from threadkeep.search import items, owners
from threadkeep.sessions import fingerprints, forks, heads, history, log, ranges, state
from threadkeep.sessions.heads import Head
from threadkeep.store import tokens
from threadkeep.store.resources import Resources
from threadkeep.store.returned import CopiesOfSession
from threadkeep.store.transfer.catalogue import has_data


def delete_session(
    resources: Resources,
    key: SessionKey,
    *,
    check: Callable[[Tx, Head | None], None] | None = None,
) -> bool:
    """`check` sees the locked session first, and raises to keep it."""
    if check is None and _is_missing(resources, key):
        return False
    erase_log = _log_eraser(resources, key)
    with _erasing(resources, key.scope) as tx:
        head = heads.find(tx, key, lock=True)
        if check is not None:
            check(tx, head)
        if head is not None:
            _delete_runs(resources, tx, head)
            state.delete_values(tx, key.scope, head.id)
            versions.erase_session(tx, head)
            erase_log(tx, head, delete=True)
    return head is not None


def clear_session(resources: Resources, key: SessionKey) -> None:
    if _is_missing(resources, key):
        return
    erase_log = _log_eraser(resources, key)
    with _erasing(resources, key.scope) as tx:
        if (head := heads.find(tx, key, lock=True)) is None:
            return
        head.check_writable()
        if line := records.open_runs(tx, head):
            raise SessionBusyError(
                f"Cannot clear {key.name!r}: {line[0].public_id} has not finished. "
                "Wait for it or cancel it first."
            )
        overview.erase_text(tx, head)
        versions.erase_results(tx, head)
        erase_log(tx, head, delete=False)


def erase_user(resources: Resources, scope: Scope) -> bool:
    """Erase a user or a group, and say whether it had any data."""
    with _erasing(resources, scope) as tx:
        found = has_data(tx, scope, mentions=True)
        sessions = heads.lock_all(tx, scope)
        for head in sessions:
            fingerprints.erase(tx, head.id, head.revision)
            if head.runs:
                _delete_runs(resources, tx, head)
        state.erase_scope(tx, scope)
        versions.erase_scope(tx, scope)
        hosted.erase_scope(tx, scope)
        memory.erase_scope(tx, scope)
        documents.erase_scope(tx, scope)
        found |= Shelf(resources.index, Scope(scope.app, "")).erase_named(tx, scope.user)
        items.erase_scope(tx, scope)
        tokens.erase_scope(tx, scope)
        owners.erase_memberships(tx, scope)
        usage_totals.anonymise(tx, scope)
        # By id: on PostgreSQL a session may have been begun since, and that one stays whole.
        log.erase_sessions(tx, sessions)
    return found


def _is_missing(resources: Resources, key: SessionKey) -> bool:
    """Asking takes no lock and empties no cache. A repeat still waits for what is unfinished."""
    with resources.db.read() as tx:
        if heads.find(tx, key) is not None:
            return False
    resources.blobs.purge(if_owed=True)
    return True


@contextmanager
def _erasing(resources: Resources, scope: Scope) -> Iterator[Tx]:
    """What follows the commit is done even if nothing was found, so a repeat finishes the job."""
    with resources.db.write() as tx:
        forks.lock_family(tx, scope)
        tx.owe_scrub()
        yield tx
    history.evict()
    resources.blobs.purge()


def _log_eraser(resources: Resources, key: SessionKey) -> Callable[..., None]:
    """Do what needs a session's words while it has them. Returns the step that erases them."""
    journal.honour_requests(resources.db, key)
    copies = CopiesOfSession(resources.db, key)

    def erase(tx: Tx, head: Head, *, delete: bool) -> None:
        hosted.erase_session(tx, head)
        erased = forks.clear(tx, head, delete=delete)
        copies.erase(resources, tx, ranges.union(erased))
        memory.erase_turns(tx, head, erased)

    return erase


def _delete_runs(resources: Resources, tx: Tx, head: Head) -> None:
    """Drivers and waiters in this process hear of it at once, and others when they next look."""
    runtime = resources.runtime
    for run in records.open_runs(tx, head):
        if run.owner is not None:
            tx.after_commit.append(partial(runtime.leases.revoke, run.id, run.owner))
    tx.after_commit.append(partial(runtime.publish, head.id, list))
    records.delete_all(tx, head)
