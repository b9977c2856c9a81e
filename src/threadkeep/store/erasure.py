"""Deletes a session's data from every table that holds any."""

from threadkeep.errors import SessionBusyError
from threadkeep.runs import records
from threadkeep.scope import SessionKey
from threadkeep.sessions import forks, heads, state
from threadkeep.store.resources import Resources


def delete_session(resources: Resources, key: SessionKey) -> bool:
    with resources.db.write() as tx:
        forks.lock_family(tx, key.scope)
        head = heads.find(tx, key, lock=True)
        if head is not None:
            records.delete_all(tx, head)
            state.delete_values(tx, key.scope, head.id)
            forks.clear(tx, head, delete=True)
    resources.db.scrub()
    return head is not None


def clear_session(resources: Resources, key: SessionKey) -> None:
    with resources.db.write() as tx:
        forks.lock_family(tx, key.scope)
        if (head := heads.find(tx, key, lock=True)) is None:
            return
        head.check_writable()
        if line := records.open_runs(tx, head):
            raise SessionBusyError(
                f"Cannot clear {key.name!r}: {line[0].public_id} has not finished. "
                "Wait for it or cancel it first."
            )
        forks.clear(tx, head, delete=False)
    resources.db.scrub()
