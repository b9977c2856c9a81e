"""What a session may see of its user's turns, and catching up on those that are not indexed."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.db import Database, Row, Tx
from threadkeep.memory import facts, turn_index, versions
from threadkeep.memory.turn_index import collection_of, statements_of
from threadkeep.scope import Scope, SessionKey
from threadkeep.search import Collection, owners
from threadkeep.search import heads as collection_heads
from threadkeep.sessions import forks, heads, ranges
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.ranges import Ranges

# While a session's window holds its newest turns, this many may wait to be indexed together.
_DEFERRED_TURNS = 16


class Asker(Struct, frozen=True):
    """The session on whose behalf a search is made, and what it has no need to be told."""

    session: int | str | None = None
    held: Ranges = []
    """The positions of its log that it still sees."""
    skip_latest: bool = False
    """Whether it also sees the user's latest message and what follows, wherever they are."""
    scan_backlog: bool = False
    """Whether turns that there was no time to index are still looked through for its words."""


class Sight(Struct, frozen=True):
    """What the asking session holds, what it may read, and what is not indexed yet."""

    asker: Asker
    stored: Ranges
    own: Ranges
    """The turns that stand in the asking session."""
    hidden: turn_index.Hidden
    exceptions: list[Row]
    """What `hidden` is made from. They also change when a turn passes to another session."""
    groups: list[Scope]
    heads: dict[Collection, collection_heads.Head]
    """Of the collections that exist, of every owner that it may read."""
    turns: Collection
    """Where the asking session's turns are indexed."""
    lags: list[turn_index.Lag]
    unindexed_keys: list[str]
    """The owners of facts whose keys an older version did not index."""
    complete: bool = True
    """Whether all that it needs is indexed."""

    @property
    def held(self) -> Ranges:
        """The turns that the asker has before it."""
        return forks.at_positions(self.own, self.asker.held)

    @property
    def barred(self) -> Ranges:
        """The turns that the asker may not recall, apart from forgotten ones."""
        return ranges.without(ranges.union(self.hidden.turns + self.stored), self.own)

    def is_behind(self, turns: bool) -> bool:
        """Whether something must be indexed before a search, which may be one with no `turns`."""
        return bool(self.unindexed_keys) or (turns and not _can_wait(self))


def caught_up(
    db: Database, scope: Scope, asker: Asker, query: str, wait: float | None, turns: bool = True
) -> Sight:
    """Index what the asker lacks, for at most about `wait` seconds, and say what it may see."""
    with db.read() as tx:
        if isinstance(asker.session, str):
            asker = _by_id(tx, SessionKey(scope, asker.session), asker)
        sight = look(tx, scope, asker)
    if not sight.is_behind(turns):
        return sight
    complete = catch_up(db, scope, sight, query, wait, turns)
    with db.read() as tx:
        return replace(look(tx, scope, asker), complete=complete)


def catch_up(
    db: Database, scope: Scope, sight: Sight, query: str, wait: float | None, turns: bool
) -> bool:
    """Index what `sight` lacks, which outdates it. False if there was not time for all."""
    for owner in sight.unindexed_keys:
        versions.index_keys(db, Scope(scope.app, owner))
    if not turns or _can_wait(sight):
        return True
    complete = turn_index.catch_up(db, scope, sight.lags, wait)
    if not complete and sight.asker.scan_backlog:
        turn_index.index_matches(db, scope, sight.lags, query)
    return complete


def _by_id(tx: Tx, key: SessionKey, asker: Asker) -> Asker:
    if (head := heads.find(tx, key)) is None:
        return replace(asker, session=None)
    if asker.skip_latest and (latest := facts.latest_user_entry(tx, head)):
        asker = replace(asker, held=[(latest % SPAN - 1, SPAN - 1)])
    return replace(asker, session=head.id)


def look(tx: Tx, scope: Scope, asker: Asker, others: Sequence[str] = ()) -> Sight:
    """It takes one round trip, unless the session is a fork.

    `others` names further collections whose heads are wanted, besides those of memory.
    """
    session = asker.session if isinstance(asker.session, int) else 0
    turns = collection_of(scope, session)
    names = [collection_of(scope).name, (statements_of(scope) if scope.user else turns).name]
    tx.prefetch(*owners.groups_queries(scope))
    queries = [
        collection_heads.readable_query(scope, [*names, *others]),
        turn_index.hidden_query(scope),
        turn_index.behind_query(scope if scope.user else [session]),
        versions.unindexed_keys_query(scope),
    ]
    if session:
        queries += [heads.by_id(session, lock=False), forks.retractions_query(session)]
    collections, hidden, lags, keys, *about = tx.together(*queries)
    found = collection_heads.read_heads(collections)
    stored: Ranges = []
    own: Ranges = []
    if about and about[0] and (head := Head(*about[0][0])).scope == scope:
        stored = forks.stored(tx, head)
        own = forks.despite(stored, about[1])
    if not scope.user and (storing := forks.storing(stored)) != [session]:
        lags = tx.all(*turn_index.behind_query(storing)) if storing else []
        found |= collection_heads.find_all(tx, [collection_of(scope, one) for one in storing])
    return Sight(
        asker=asker,
        stored=stored,
        own=own,
        hidden=turn_index.read_hidden(hidden),
        exceptions=hidden,
        groups=owners.groups_of(tx, scope),
        heads=found,
        turns=turns,
        lags=turn_index.read_lags(lags),
        unindexed_keys=[owner for (owner,) in keys],
    )


def _can_wait(sight: Sight) -> bool:
    """Whether the asker holds all that is not indexed, so that it need not pay a commit yet."""
    return all(
        lag.session == sight.asker.session
        and not lag.reshaped
        and lag.revision - lag.indexed < _DEFERRED_TURNS
        and not ranges.without([(lag.indexed, lag.revision)], sight.asker.held)
        for lag in sight.lags
    )
