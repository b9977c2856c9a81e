"""Overwrites stored entries. Only erasure may: it outranks the rule that a log never changes."""

from collections.abc import Iterable, Mapping

from threadkeep.db import Tx
from threadkeep.messages import Message, encode_message
from threadkeep.runs import audit
from threadkeep.sessions import forks, heads, log
from threadkeep.sessions.heads import SPAN
from threadkeep.store.resources import Resources

# The caller holds `forks.lock_family`, and has not yet taken the lock of facts.


def replace_messages(resources: Resources, tx: Tx, messages: Mapping[int, Message]) -> None:
    """Store other messages under these entry ids, and say so in their sessions' audit chains."""
    _outdate(tx, messages)
    for id, message in messages.items():
        data = encode_message(message, tx.now)
        if log.overwrite(tx, id, "message", data) and (head := heads.find_by_id(tx, id // SPAN)):
            audit.note_erasure(tx, head, resources.runtime.audit_key, id % SPAN, data)


def replace_records(tx: Tx, records: Mapping[int, bytes]) -> None:
    _outdate(tx, records)
    for id, record in records.items():
        log.overwrite(tx, id, "record", record)


def _outdate(tx: Tx, entries: Iterable[int]) -> None:
    for session in sorted({id // SPAN for id in entries}):
        forks.outdate(tx, session)
