"""One search of memory: catches up on turns, works out what the asker may see, and ranks it."""

import time
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.db import Database, Tx
from threadkeep.errors import InvalidInputError
from threadkeep.hits import Hit, Hits
from threadkeep.memory import entities, turn_index, versions
from threadkeep.memory.records import Entity
from threadkeep.memory.sight import Asker, Sight, caught_up
from threadkeep.memory.turn_index import collection_of
from threadkeep.memory.versions import OWNER
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.search import Collection, Filter, Index, items, owners
from threadkeep.search.results import Results
from threadkeep.sessions import forks, heads, ranges
from threadkeep.sessions.heads import SPAN
from threadkeep.sessions.ranges import Ranges
from threadkeep.values import Json, check_count, check_seconds, to_micros

if TYPE_CHECKING:
    from threadkeep.search.ranking import Query


def put_first(tx: Tx, scope: Scope, query: str, hits: Hits) -> None:
    """Put each fact above the turns that its earlier words came from, with their score.

    A query about what held earlier gets those turns first instead.
    """
    own = (hit for hit in hits if not hit.shared and hit.group is None)
    facts = [hit for hit in own if hit.kind == "fact" and hit.version != 1]
    if not facts:
        return
    from threadkeep.search.ranking.query import Query

    wants_newest = Query.parse(query, tx.now).wants_newest
    for fact in facts:
        earlier = versions.select(tx, scope, "id = ? AND version < ?", (fact.id, fact.version))
        sources = {
            items.make_ref(collection_of(scope), str(old.source_entry))
            for old in earlier
            if old.source_entry is not None and old.text.decode() != fact.text
        }
        place = next(i for i, hit in enumerate(hits) if hit.ref == fact.ref)
        source = next((i for i, hit in enumerate(hits) if hit.ref in sources), place)
        if (source < place) == wants_newest:
            upper, lower = sorted((source, place))
            score = hits[upper].score
            hits.insert(upper, replace(hits.pop(lower), score=score))


MemoryKind = Literal["turn", "fact", "entity"]
_KINDS = get_args(MemoryKind)
UNCONFIRMED = "AND confirmed = 0"
"""The condition for the facts that are as private as their source."""


class SearchOptions(TypedDict, total=False):
    """The options of `Memory.search`. Filters apply before the best `k` are taken."""

    kind: MemoryKind | list[MemoryKind] | None
    category: str | list[str] | None
    """Facts of this category, and entities of this type."""
    metadata: dict[str, Json] | None
    """A filter, such as `{"team": "ops", "year": {"$gte": 2024}}`."""
    session: str | None
    """The turns of this session, even if it is private, and the facts that came from them."""
    entity: str | Entity | None
    """This entity and its facts."""
    since: datetime | None
    until: datetime | None
    as_of: datetime | None
    """Search what was known and in force at this time."""
    shared: bool
    """Whether a user's search covers the app's shared facts too. It does by default."""
    groups: bool | list[str]
    """Which of a user's groups it covers: all (the default), none, or those with these ids."""
    proposals: bool
    """Whether unconfirmed proposals are found too."""
    neighbours: int
    """How many turns on each side to put in each turn's `neighbours`."""
    min_relevance: float
    max_characters: int | None
    max_candidates: int | None
    mode: Literal["hybrid", "keyword", "vector"]
    vector: Any
    """The query's vector, if you have it already."""
    explain: bool
    wait: float | None
    """The most seconds to spend on catching up. By default, as long as it takes."""


_PASSED_ON = {"min_relevance", "max_characters", "max_candidates", "wait"}
_PASSED_ON |= {"mode", "vector", "explain"}


class _Plan(Struct):
    collections: list[Collection]
    filter: Filter
    own: Ranges
    """The turns that stand in the asking session."""


def find(
    index: Index, scope: Scope, query: str, k: int, options: SearchOptions, asker: Asker
) -> Hits:
    if unknown := options.keys() - SearchOptions.__annotations__.keys():
        known = ", ".join(SearchOptions.__annotations__)
        raise InvalidInputError(f"Unknown option {min(unknown)!r}. The options are: {known}.")
    kinds = _kinds(options.get("kind"))
    check_count(options.get("neighbours", 0), "neighbours")
    if (wait := options.get("wait")) is not None:
        wait = check_seconds(wait, "wait")
    if (only := options.get("session")) is not None:
        asker = Asker(check_id(only, "session id"))
    began = time.monotonic()
    sight = caught_up(index.db, scope, asker, query, wait and wait / 2, "turn" in kinds)
    left = wait and max(wait - (time.monotonic() - began), 0)
    ranked = rank(index, scope, query, k, options | {"wait": left}, sight)
    with index.db.read() as tx:
        return ranked.read(tx)


class Ranked(Struct):
    """A search of memory whose hits are still to be read."""

    scope: Scope
    query: str
    options: SearchOptions
    plan: _Plan
    results: Results

    def read(self, tx: Tx) -> Hits:
        entries = [match.entry for match in self.results.matches if match.entry]
        tx.prefetch(*turn_index.homes_queries(entries))
        hits = self.results.read(tx)
        if not any(hit.kind == "turn" for hit in hits):
            return hits
        # Privacy is checked again: another process may have indexed more since the plan.
        hits[:] = filter(None, with_sessions(tx, hits, self.plan.own))
        put_first(tx, self.scope, self.query, hits)
        only, reach = self.options.get("session"), self.options.get("neighbours", 0)
        for i, hit in enumerate(hits):
            if hit.kind == "turn" and only:
                hits[i] = hit = replace(hit, session_id=only)
            if hit.kind == "turn" and reach:
                hits[i] = _with_neighbours(tx, self.scope, hit, reach, self.plan)
        return hits


def rank(
    index: Index,
    scope: Scope,
    query: "str | Query",
    k: int,
    options: SearchOptions,
    sight: Sight,
    utc_offset: int = 0,
) -> Ranked:
    """Search with options that are checked, once the turns have been caught up on."""
    plan = _plan(index.db, scope, options, sight)
    bounds: dict[str, Any] = {name: v for name, v in options.items() if name in _PASSED_ON}
    results = index.rank(
        plan.collections,
        query,
        k=k,
        filter=plan.filter,
        utc_offset=utc_offset,
        seen=sight.heads,
        **bounds,
    )
    if not sight.complete:
        results.degraded = results.degraded or "Some turns are still being indexed."
    return Ranked(scope, query if isinstance(query, str) else query.text, options, plan, results)


def entry_of(hit: Hit) -> int:
    """The id of the entry behind a turn, which is its key."""
    return int((hit.ref or "").rpartition(":")[2])


def with_sessions(
    tx: Tx, hits: list[Hit] | list[Hit | None], own: Ranges | None = None
) -> list[Hit | None]:
    """Name each turn's session. Given `own`, other turns of private sessions become None."""
    entries = {i: entry_of(h) for i, h in enumerate(hits) if h and h.kind == "turn"}
    homes = turn_index.homes(tx, entries.values())
    named: list[Hit | None] = list(hits)
    for i, entry in entries.items():
        home, hit = homes[entry], hits[i]
        barred = own is not None and home.private and not ranges.contains(own, entry)
        named[i] = (
            None if barred or hit is None else replace(hit, session_id=home.name, shared=False)
        )
    return named


def _one_or_more(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set) else [value]


def _kinds(kind: object) -> list[Any]:
    kinds = _one_or_more(_KINDS if kind is None else kind)
    for name in kinds:
        if name not in _KINDS:
            raise InvalidInputError(f"kind must be 'turn', 'fact' or 'entity', not {name!r}.")
    return kinds


def _plan(db: Database, scope: Scope, options: SearchOptions, sight: Sight) -> _Plan:
    kinds, only = _kinds(options.get("kind")), options.get("session") is not None
    groups, shared = options.get("groups", True), options.get("shared", True)
    scopes = owners.among(scope, sight.groups, groups=groups, shared=shared)
    collections = [collection_of(searched) for searched in scopes]
    own, hidden = sight.own, sight.hidden
    excluded = hidden.forgotten + sight.held + sight.barred
    withheld = _facts_from(db, scope, ranges.without(hidden.private, own), UNCONFIRMED)
    if not scope.user and "turn" in kinds:
        collections += [collection_of(scope, session) for session in forks.storing(own)]

    tags: dict[str, Json] = {}
    if (category := options.get("category")) is not None:
        tags["category"] = [check_id(name, "category") for name in _one_or_more(category)]
    if (entity := options.get("entity")) is not None:
        with db.read() as tx:
            matches = [entities.find(tx, searched, entity) for searched in scopes]
        tags["entity"] = [match.id for match in matches if match]
    allowed = Filter(
        kinds=None if options.get("kind") is None else kinds,
        tags=tags or None,
        without=None if options.get("proposals") else {"proposed": "yes"},
        metadata=options.get("metadata"),
        keys=_facts_from(db, scope, own) if only else None,
        entries=own if only or not scope.user else None,
        exclude_keys=withheld,
        exclude_entries=ranges.union(excluded),
        since=_micros(options.get("since")),
        until=_micros(options.get("until")),
        as_of=_micros(options.get("as_of")),
    )
    return _Plan(collections, allowed, own)


def _micros(moment: datetime | None) -> int | None:
    return None if moment is None else to_micros(moment)


def _facts_from(db: Database, scope: Scope, entries: Ranges, condition: str = "") -> list[str]:
    if not entries:
        return []
    with db.read() as tx:
        return fact_keys(tx, scope, entries, condition)


def fact_keys(tx: Tx, scope: Scope, entries: Ranges, condition: str) -> list[str]:
    """The index keys of the facts whose source is among these entries, of which there are some."""
    rows = tx.all(
        f"SELECT id, version, source_entry FROM tk_facts WHERE {OWNER} "
        f"AND source_entry > ? AND source_entry <= ? {condition}",
        (scope.app, scope.user, entries[0][0], entries[-1][1]),
    )
    return [f"{id}.{version}" for id, version, entry in rows if ranges.contains(entries, entry)]


def _with_neighbours(tx: Tx, scope: Scope, hit: Hit, reach: int, plan: _Plan) -> Hit:
    """Add the turns around a hit in its session's log, which in a fork may be its parent's."""
    head = heads.find(tx, SessionKey(scope, hit.session_id)) if hit.session_id else None
    if head is None:
        return hit
    entry = entry_of(hit)
    spans = ranges.without(forks.standing(tx, head), list(plan.filter.exclude_entries))
    before = _walk(tx, scope, ranges.common(spans, [(0, entry - 1)])[::-1], reach, -1)
    after = _walk(tx, scope, ranges.without(spans, [(0, entry)]), reach, 1)
    around = [replace(near, session_id=hit.session_id) for near in (*before[::-1], *after)]
    return replace(hit, neighbours=tuple(around))


def _walk(tx: Tx, scope: Scope, spans: Ranges, count: int, step: int) -> list[Hit]:
    """The first `count` indexed turns met on the way through `spans`, forwards or backwards."""
    found: list[Hit] = []
    for after, upto in spans:
        collection, ids = collection_of(scope, after // SPAN), range(after + 1, upto + 1)[::step]
        size = count
        while ids and len(found) < count:
            refs = [items.make_ref(collection, str(id)) for id in ids[:size]]
            found += filter(None, items.resolve(tx, scope, refs))
            ids, size = ids[size:], size * 2
    return found[:count]
