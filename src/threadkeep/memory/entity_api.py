"""Entities, as their user's program sees them."""

from collections.abc import Iterable

from threadkeep.awaiting import awaitable
from threadkeep.memory import entities, erasure, finding, versions
from threadkeep.memory.records import Entity
from threadkeep.paging import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope, check_id
from threadkeep.search import Index
from threadkeep.values import Json

_Entities = list[Entity]


class Entities:
    """People, projects and systems. Names match whatever their case, accents and punctuation."""

    def __init__(self, index: Index, scope: Scope) -> None:
        self._index, self._scope, self._db = index, scope, index.db

    def add(
        self,
        name: str,
        *,
        type: str | None = None,
        aliases: Iterable[str] | None = None,
        description: str | None = None,
        attributes: dict[str, Json] | None = None,
        expected_version: int | None = None,
    ) -> Entity:
        """Make an entity, or change what is given of the one with this name or alias.

        `aliases` replaces the earlier ones. `attributes` is merged in, and None removes a key.
        """
        with self._db.write() as tx:
            given = (type, aliases, description, attributes, expected_version)
            return entities.save(tx, self._scope, name, *given)

    def get(self, name: str) -> Entity | None:
        """The entity with this name, alias or id."""
        with self._db.read() as tx:
            return entities.find(tx, self._scope, name)

    def list(
        self, *, type: str | None = None, limit: int | None = None, after: str | None = None
    ) -> Page[Entity]:
        """Entities, by name."""
        where, params = "name > ?", ["" if after is None else read_cursor(after, str)]
        if type is not None:
            where += " AND type = ?"
            params.append(check_id(type, "entity's type"))
        with self._db.read() as tx:
            where += " ORDER BY name LIMIT ?"
            found = entities.select(tx, self._scope, where, [*params, fetch_size(limit)])
        return page_of(found, limit, lambda entity: entity, lambda entity: entity.name)

    def search(self, query: str, k: int = 10, *, type: str | None = None) -> _Entities:
        """The entities that best match by name, description or attributes."""
        options: finding.SearchOptions = {"kind": "entity", "category": type, "shared": False}
        hits = finding.find(self._index, self._scope, query, k, options, finding.Asker())
        with self._db.read() as tx:
            return [e for h in hits for e in entities.select(tx, self._scope, "id = ?", (h.id,))]

    def forget(self, name: str) -> bool:
        """Erase an entity, and say whether it existed. Its facts stay, without the link."""
        with self._db.write() as tx:
            versions.lock(tx, self._scope)
            if entity := entities.find(tx, self._scope, name):
                entities.erase(tx, self._scope, entity.id)
        erasure.remove_copies(self._db)
        return entity is not None

    aadd = awaitable(add)
    aget = awaitable(get)
    alist = awaitable(list)
    asearch = awaitable(search)
    aforget = awaitable(forget)
