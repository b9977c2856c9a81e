"""The receipts that make a command id take effect once."""

import msgspec

from threadkeep.db import Tx
from threadkeep.errors import CommandConflictError
from threadkeep.knowledge.drafts import Draft, hash_of
from threadkeep.knowledge.records import Receipt
from threadkeep.scope import Scope


def replay(tx: Tx, scope: Scope, draft: Draft) -> Receipt | None:
    """The original receipt, if the draft's command has already taken effect."""
    if (command_id := draft.options.command_id) is None:
        return None
    row = tx.one(
        "SELECT request, receipt FROM tk_document_commands "
        "WHERE app = ? AND user_id = ? AND command_id = ?",
        (scope.app, scope.user, command_id),
    )
    if row is None:
        return None
    if row[0] != _request(draft):
        use = "with another request" if row[0] else "for a document that has since been erased"
        raise CommandConflictError(f"The command id {command_id!r} was used {use}. Use a new one.")
    return msgspec.json.decode(row[1], type=Receipt)


def record(tx: Tx, scope: Scope, draft: Draft, uid: str, receipt: Receipt) -> None:
    if (command_id := draft.options.command_id) is not None:
        tx.run(
            "INSERT INTO tk_document_commands (app, user_id, command_id, uid, request, receipt) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            (scope.app, scope.user, command_id, uid, _request(draft), msgspec.json.encode(receipt)),
        )


def _request(draft: Draft) -> str:
    options = draft.options
    return hash_of(options.namespace, draft.name, draft.fingerprint, options.expected_version)
