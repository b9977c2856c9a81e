"""Conversations whose messages form a tree: each has a name, and follows an earlier one.

The session's log holds the messages of every branch, in the order in which they were said.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.db import Database, Row, Tx
from threadkeep.db.views import SESSIONS
from threadkeep.errors import ConflictError, NotFoundError
from threadkeep.messages import Message, encode_message
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.sessions import forks, heads, log
from threadkeep.sessions.heads import Head


class Tree(Struct, frozen=True):
    """A framework's record of a conversation. Its `details` change apart from its `revision`."""

    revision: str
    label: bytes | None
    updated_at: int
    record: bytes
    details: bytes


class Node(Struct, frozen=True):
    name: str
    parent: str | None
    message: Message


class Path(Struct, frozen=True):
    """Stored messages, each following the one before. `names` starts with the first's parent."""

    names: list[str | None]
    messages: list[bytes]


_COLUMNS = "t.revision, t.label, t.updated_at, t.record, t.details"


def read(db: Database, key: SessionKey) -> Tree | None:
    with db.read() as tx:
        row = tx.one(
            f"SELECT {_COLUMNS} FROM {SESSIONS} s JOIN tk_trees t ON t.session = s.id "
            "WHERE s.app = ? AND s.user_id = ? AND s.name = ?",
            (key.scope.app, key.scope.user, key.name),
        )
    return None if row is None else Tree(*row)


def newest(db: Database, scope: Scope, label: bytes | None, limit: int | None) -> list[Tree]:
    """A scope's trees, or those with a label, most recently saved first."""
    condition, params = ("", ()) if label is None else ("AND label = ?", (label,))
    with db.read() as tx:
        rows = tx.all(
            f"SELECT {_COLUMNS} FROM tk_trees t WHERE app = ? AND user_id = ? {condition} "
            "ORDER BY updated_at DESC LIMIT ?",
            (scope.app, scope.user, *params, 2**62 if limit is None else limit),
        )
    return [Tree(*row) for row in rows]


def write(
    db: Database,
    key: SessionKey,
    tree: Tree,
    nodes: Sequence[Node],
    tip: str | None,
    expected: str | None,
) -> None:
    """Add nodes and replace the record, whose history ends at `tip`. Stored details are kept.

    A new tree that goes on from another's node becomes a fork of that tree's session.
    """
    stem = nodes[0].parent if nodes else tip
    with db.write() as tx:
        if expected is None and stem is not None:
            head = _fork(tx, key, stem)
        else:
            head = heads.lock(tx, key)
        head.check_writable()
        _check(tx, head, expected)
        positions: dict[str | None, int] = {}
        rows = []
        for number, node in enumerate(nodes, head.revision + 1):
            follows = positions.get(node.parent) or _position(tx, head, node.parent)
            rows.append((head.id, number, check_id(node.name, "entry id"), follows))
            positions[node.name] = number
        if tip not in positions:
            _position(tx, head, tip)
        if nodes:
            log.append(tx, head, [encode_message(node.message, tx.now) for node in nodes])
            tx.many(
                "INSERT INTO tk_tree_nodes (session, position, name, follows) VALUES (?, ?, ?, ?)",
                rows,
            )
        heads.save(tx, head)
        record = (tree.revision, tree.label, tree.updated_at, tree.record, tree.details)
        tx.run(
            "INSERT INTO tk_trees (session, app, user_id, revision, label, updated_at, record, "
            "details) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session) DO UPDATE SET "
            "revision = excluded.revision, label = excluded.label, "
            "updated_at = excluded.updated_at, record = excluded.record",
            (head.id, head.app, head.user_id, *record),
        )


def change_details(
    db: Database, key: SessionKey, expected: str, change: Callable[[bytes], bytes]
) -> Tree:
    with db.write() as tx:
        head = heads.find(tx, key, lock=True)
        tree = _check(tx, head, expected) if head else None
        if head is None or tree is None:
            raise ConflictError(f"{key.name!r} has been deleted.")
        tree = replace(tree, details=change(tree.details))
        tx.run("UPDATE tk_trees SET details = ? WHERE session = ?", (tree.details, head.id))
    return tree


def check_revision(tx: Tx, head: Head | None, expected: str) -> None:
    """Raise `ConflictError` unless the locked session holds a tree at that revision."""
    if head is None:
        raise ConflictError("The conversation has been deleted.")
    _check(tx, head, expected)


def read_path(db: Database, scope: Scope, tip: str, limit: int | None) -> Path:
    """The history that ends at `tip`, or its last `limit` messages."""
    with db.read() as tx:
        if (found := _locate(tx, scope, tip)) is None:
            raise NotFoundError(f"There is no message {tip!r}. Its conversation may be deleted.")
        head, position = found
        wanted = position if limit is None else min(limit, position)
        # One more node than is wanted gives the first message's parent.
        steps: list[Row] = []
        while position and len(steps) <= wanted:
            for row in tx.all(
                "SELECT position, name, follows FROM tk_tree_nodes "
                "WHERE session = ? AND position <= ? ORDER BY position DESC LIMIT ?",
                (head.id, position, wanted + 1 - len(steps)),
            ):
                if row[0] == position:
                    steps.append(row)
                    position = row[2]
        parent = steps.pop()[1] if len(steps) > wanted else None
        steps.reverse()
        messages: list[bytes] = []
        start = 0
        for end, step in enumerate(steps, 1):
            if end == len(steps) or steps[end][0] != step[0] + 1:
                messages += [
                    row[3] for row in log.read_rows(tx, head, steps[start][0] - 1, step[0])
                ]
                start = end
    return Path([parent, *(step[1] for step in steps)], messages)


def _check(tx: Tx, head: Head, expected: str | None) -> Tree | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM tk_trees t WHERE session = ?", (head.id,))
    if (row and row[0]) != expected:
        raise ConflictError(f"{head.name!r} has changed. Load it again, then retry.")
    return None if row is None else Tree(*row)


def _locate(tx: Tx, scope: Scope, name: str, *, lock: bool = False) -> tuple[Head, int] | None:
    """A session that has the node, and its position, which is the same in all that have it."""
    row = tx.one(
        "SELECT n.session, n.position FROM tk_tree_nodes n CROSS JOIN tk_trees t "
        "WHERE n.name = ? AND t.session = n.session AND t.app = ? AND t.user_id = ? LIMIT 1",
        (name, scope.app, scope.user),
    )
    head = heads.find_by_id(tx, row[0], lock=lock) if row else None
    return (head, row[1]) if head and row else None


def _position(tx: Tx, head: Head, name: str | None) -> int:
    if name is None:
        return 0
    rows = tx.all("SELECT session, position FROM tk_tree_nodes WHERE name = ?", (name,))
    for session, position in rows:
        if session == head.id:
            return int(position)
    raise ConflictError(f"{head.name!r} has no message {name!r}. Load it again.")


def _fork(tx: Tx, key: SessionKey, stem: str) -> Head:
    forks.lock_family(tx, key.scope)
    if (found := _locate(tx, key.scope, stem, lock=True)) is None:
        raise ConflictError(f"The conversation that {key.name!r} forks from has been deleted.")
    source, position = found
    head = forks.fork(tx, source, key.name, position)
    tx.run(
        "INSERT INTO tk_tree_nodes (session, position, name, follows) SELECT ?, position, name, "
        "follows FROM tk_tree_nodes WHERE session = ? AND position <= ?",
        (head.id, source.id, head.base),
    )
    return head
