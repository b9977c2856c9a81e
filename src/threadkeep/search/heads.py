"""The rows that say how far things are: a collection's head, and an app's vector spaces."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import Struct

from threadkeep.db import Database, Query, Row, Tx, marks
from threadkeep.scope import Scope
from threadkeep.search import owners
from threadkeep.search.item_format import Collection

T = TypeVar("T")


class Space(Struct, frozen=True):
    """A row of `tk_spaces`."""

    id: int
    model: str
    identified: int
    dimensions: int


class Head(Struct):
    """A row of `tk_collections`, which explains the fields. Change a locked one, then `save` it."""

    id: int
    revision: int
    vector_revision: int
    epoch: int
    size: int
    length: int
    postings: int
    filled: int
    filled_space: int
    upgraded_to: str | None
    space: Space | None = None
    """The app's active space. Only `find_all` reads it."""

    def filled_in(self, space: Space | None) -> int:
        """The revision up to which no vector is missing."""
        return self.filled if space is not None and space.id == self.filled_space else 0


_NAMES = Head.__struct_fields__[:-1]
_COLUMNS = ", ".join(f"c.{name}" for name in _NAMES)
_SPACE = ", ".join(f"s.{name}" for name in Space.__struct_fields__)
_NAMED = "c.app = ? AND c.user_id = ? AND c.name = ?"
_LOCK = f"SELECT {_COLUMNS} FROM tk_collections c WHERE {_NAMED} {{for_update}}"
_SELECT = (
    f"SELECT c.app, c.user_id, c.name, {_COLUMNS}, {_SPACE} FROM tk_collections c "
    "LEFT JOIN tk_spaces s ON s.app = c.app AND s.active = 1 WHERE"
)
_FIND = f"{_SELECT} {_NAMED}"
_SAVE = f"UPDATE tk_collections SET {', '.join(f'{name} = ?' for name in _NAMES[1:])} WHERE id = ?"
MISSING = (
    "FROM tk_items i WHERE i.collection = ? AND i.revision > ? AND i.revision <= ? "
    "AND i.hidden = 0 AND i.digest IS NOT NULL "
    "AND (SELECT 1 FROM tk_vectors v WHERE v.item = i.id AND v.space = ?) IS NULL"
)
"""The items of a collection and a range of revisions that lack a vector in a space."""


def _head(row: Row) -> Head:
    head = Head(*row[: len(_NAMES)])
    if row[len(_NAMES)] is not None:
        head.space = Space(*row[len(_NAMES) :])
    return head


def find_all(tx: Tx, collections: Sequence[Collection]) -> dict[Collection, Head]:
    """The heads of those collections that exist, in the order given."""
    named = {collection.names: collection for collection in collections}
    places: dict[tuple[str, str], list[str]] = {}
    for app, user, name in named:
        places.setdefault((app, name), []).append(user)
    queries = [
        (f"{_SELECT} c.app = ? AND c.name = ? AND c.user_id IN ({marks(some)})", (*place, *some))
        for place, users in places.items()
        for some in batches(users)
    ]
    found = {row[:3]: row[3:] for rows in tx.together(*queries) for row in rows}
    return {collection: _head(found[ns]) for ns, collection in named.items() if ns in found}


def readable_query(scope: Scope, names: Sequence[str]) -> Query:
    """Finds the collections with these names, of every owner that a scope may read."""
    select = f"{_SELECT} c.app = ? AND c.name IN ({marks(names)}) AND c.user_id"
    return owners.of_readable(scope, select, (scope.app, *names))


def read_heads(rows: list[Row]) -> dict[Collection, Head]:
    """The result of `readable_query`."""
    return {Collection(Scope(*row[:2]), row[2]): _head(row[3:]) for row in rows}


def find(tx: Tx, collection: Collection) -> Head | None:
    row = tx.one(_FIND, collection.names)
    return None if row is None else _head(row[3:])


def lock(tx: Tx, collection: Collection) -> Head | None:
    return lock_and_read(tx, collection)[0]


def lock_and_read(
    tx: Tx, collection: Collection, *queries: Query
) -> tuple[Head | None, list[list[Row]]]:
    """Lock a collection and then, in the same round trip, run some queries."""
    found, *results = tx.together((_LOCK, collection.names), *queries)
    return Head(*found[0]) if found else None, results


def lock_or_create(tx: Tx, collection: Collection) -> Head:
    while (head := lock(tx, collection)) is None:
        tx.run(
            "INSERT INTO tk_collections (app, user_id, name, upgraded_to) VALUES (?, ?, ?, NULL) "
            "ON CONFLICT DO NOTHING",
            collection.names,
        )
    return head


def save(tx: Tx, head: Head) -> None:
    tx.run(_SAVE, (*(getattr(head, name) for name in _NAMES[1:]), head.id))


def find_space(tx: Tx, app: str, *, active: bool = True) -> Space | None:
    """The space that searches use, or the one that a reindex is building."""
    row = tx.one(
        f"SELECT {_SPACE} FROM tk_spaces s WHERE app = ? AND active = ?", (app, int(active))
    )
    return None if row is None else Space(*row)


def of_app(db: Database, app: str) -> Iterator[tuple[Collection, Head]]:
    """Every collection of an app. No transaction is open while the caller has one in hand."""
    with db.read() as tx:
        names = tx.all("SELECT user_id, name FROM tk_collections WHERE app = ? ORDER BY id", (app,))
    for some in batches(names, 100):
        with db.read() as tx:
            found = find_all(tx, [Collection(Scope(app, user), name) for user, name in some])
        yield from found.items()


def count_missing(tx: Tx, head: Head, space: Space | None, most: int = 2**62) -> int:
    """How many items, up to `most`, have no vector in a space."""
    after = head.filled_in(space)
    if after >= head.revision:
        return 0
    params = (head.id, after, head.revision, space.id if space else 0, most)
    return int(tx.value(f"SELECT count(*) FROM (SELECT 1 {MISSING} LIMIT ?) m", params))


def batches(values: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """Slices that are short enough to be the parameters of one statement."""
    return (values[start : start + size] for start in range(0, len(values), size))


_MISSING_VECTORS = """
    SELECT CAST(coalesce(sum((
        SELECT count(*) FROM tk_items i WHERE i.collection = c.id
        AND i.revision > CASE WHEN c.filled_space = s.id THEN c.filled ELSE 0 END
        AND i.hidden = 0 AND i.digest IS NOT NULL
        AND (SELECT 1 FROM tk_vectors v WHERE v.item = i.id AND v.space = s.id) IS NULL
    )), 0) AS BIGINT)
    FROM tk_collections c JOIN tk_spaces s ON s.app = c.app AND s.active = 1
    WHERE c.app = ? AND (c.filled < c.revision OR c.filled_space <> s.id)
"""


def count_missing_vectors(tx: Tx, app: str) -> int:
    """How many of an app's items lack their vector. It reads only collections that are behind."""
    return int(tx.value(_MISSING_VECTORS, (app,)))


def changed_since(collection: int, revision: int, space: int, *, turns: bool) -> Query:
    """The id, revision, key, fields, terms, body and vector of the items past a revision."""
    sql = (
        "SELECT i.id, i.revision, i.key, i.fields, i.terms, i.body, "
        "(SELECT v.vector FROM tk_vectors v WHERE v.item = i.id AND v.space = ?) "
        "FROM tk_items i WHERE i.collection = ? AND i.revision > ?"
    )
    return sql if turns else f"{sql} AND i.entry IS NULL", (space, collection, revision)
