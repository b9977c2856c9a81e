"""Keeps what people do to a project's documents from being undone when it next starts.

A project adds its files at each start. One whose document was deleted, erased or replaced by an
upload is overruled: it is skipped until its bytes change, or it is added by itself.
"""

from collections.abc import Sequence

from threadkeep.db import Tx
from threadkeep.errors import ConflictError
from threadkeep.knowledge import documents
from threadkeep.knowledge.documents import Stored
from threadkeep.knowledge.drafts import hash_of
from threadkeep.scope import Scope

_ROW = "FROM tk_overruled_files WHERE app = ? AND user_id = ? AND key = ?"


def _row(scope: Scope, namespace: str, name: str, file_hash: str) -> tuple[str, str, str]:
    return scope.app, scope.user, hash_of(namespace, name.rpartition("/")[2], file_hash)


def overrule(tx: Tx, scope: Scope, stored: Stored) -> None:
    if stored.file_hash:
        tx.run(
            "INSERT INTO tk_overruled_files (app, user_id, key) VALUES (?, ?, ?) "
            "ON CONFLICT DO NOTHING",
            _row(scope, stored.namespace, stored.name, stored.file_hash),
        )


def reinstate(tx: Tx, scope: Scope, stored: Stored) -> None:
    if stored.file_hash:
        tx.run(f"DELETE {_ROW}", _row(scope, stored.namespace, stored.name, stored.file_hash))


def is_overruled(tx: Tx, scope: Scope, namespace: str, name: str, file_hash: str) -> bool:
    return tx.one(f"SELECT 1 {_ROW}", _row(scope, namespace, name, file_hash)) is not None


def id_for_upload(tx: Tx, scope: Scope, namespace: str, filename: str) -> str:
    """The id of the project's file of this name, which an upload corrects. Or else the name."""
    known = documents.of_files(tx, scope, namespace, [filename.rpartition("/")[2]])
    named = [one for one in known if one.file_hash and one.name.endswith(f"/{filename}")]
    meant: Sequence[Stored] = [one for one in named if not one.deleted] or named[:1]
    own = documents.find_one(tx, scope, namespace, filename) if meant else None
    if not meant or (own and not own.deleted):
        return filename
    if len(meant) > 1:
        raise ConflictError(
            f"Several documents come from a file named {filename!r}. Give the id of the one to "
            f"replace, such as {meant[0].name!r} or {meant[1].name!r}, or a new id."
        )
    return meant[0].name
