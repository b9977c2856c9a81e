"""Spares a request from reading the items that its window quotes, while they cannot have changed.

Any process may erase, forget or replace an item, make a session private or end a membership. Each
of those shows in the snapshot that a request starts with.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from threadkeep.hits import Hit
from threadkeep.recall.refs import NEVER, Evidence, References, expiry_of, is_stored, split_ref
from threadkeep.sessions import ranges

if TYPE_CHECKING:
    from threadkeep.memory.snapshot import Snapshot


class KeptHits:
    """The hits that one request of a session leaves for the next."""

    def __init__(self) -> None:
        self.hits: dict[str, Hit] = {}
        self.ends: dict[str, int] = {}
        """When each that is not a turn stops holding, by the database's clock."""
        self._erasures: object = None
        self._writes: object = None

    def check(self, snapshot: "Snapshot") -> None:
        """Drop what may have changed.

        A turn changes only when it is erased, forgotten or private, or passes to another session.
        Anything else can change with any write to a collection.
        """
        sight = snapshot.sight
        own = sight.heads.get(sight.turns)
        erasures = (own and (own.id, own.epoch), sight.exceptions)
        writes = {head.id: (head.epoch, head.revision) for head in sight.heads.values()}
        if erasures != self._erasures:
            self.keep_only(())
        elif writes != self._writes:
            self.keep_only(self.hits.keys() - self.ends.keys())
        self._erasures, self._writes = erasures, writes

    def add(self, snapshot: "Snapshot", ref: str, hit: Hit, end: int) -> None:
        """Keep a hit that was read after the snapshot, if a later one would show its change."""
        if not is_stored(ref) or _is_watched(snapshot, ref, hit):
            self.hits[ref] = hit
            if hit.kind != "turn":
                self.ends[ref] = end

    def keep_only(self, refs: Collection[str]) -> None:
        for ref in self.hits.keys() - refs:
            del self.hits[ref]
            self.ends.pop(ref, None)


def _is_watched(snapshot: "Snapshot", ref: str, hit: Hit) -> bool:
    from threadkeep.memory.recall import is_forgotten
    from threadkeep.memory.search import entry_of
    from threadkeep.search import refs

    sight = snapshot.sight
    collection = refs.split_ref(snapshot.scope, split_ref(ref)[0])[0]
    if collection not in sight.heads or hit.kind != "turn":
        return collection in sight.heads
    forgotten = sight.hidden.forgotten and is_forgotten(ref, sight.hidden)
    entry = entry_of(hit)
    private = ranges.contains(sight.hidden.private, entry) and not ranges.contains(sight.own, entry)
    return collection == sight.turns and not (forgotten or private)


class HitCache:
    """Resolves each reference once, for one request."""

    def __init__(self, references: References, find_stale: bool = False) -> None:
        self._references, self._find_stale = references, find_stale
        self._hits: dict[str, Hit | None] = {}
        self._asked: set[str] = set()
        self._keeping: tuple[KeptHits, Snapshot] | None = None
        self.stale: set[str] = set()
        """With `find_stale`, the references read so far that no longer hold."""

    @classmethod
    def continuing(cls, references: References, kept: KeptHits, snapshot: "Snapshot") -> "HitCache":
        """One that starts with what is still good of `kept`, and adds to that what it reads."""
        if not snapshot.sight.hidden.private:  # Then no read needs to ask what is.
            references = replace(references, reader=None)
        cache = cls(references, find_stale=True)
        kept.check(snapshot)
        cache._keeping = kept, snapshot
        cache._hits.update(kept.hits)
        cache.stale.update(ref for ref, end in kept.ends.items() if end <= snapshot.now)
        return cache

    def get(self, refs: Sequence[str]) -> dict[str, Hit | None]:
        """The hit of each reference as it was recalled, or None if it has been erased."""
        if unread := [ref for ref in refs if ref not in self._hits]:
            read = self._references.read(unread, ends=self._find_stale)
            for ref, (hit, end) in zip(unread, read, strict=True):
                self._add(ref, hit, end)
        self._asked.update(refs)
        return {ref: self._hits[ref] for ref in refs}

    def add(self, found: Iterable[Evidence]) -> None:
        """Take what a search has just found, which needs no reading."""
        for evidence in found:
            stored = is_stored(evidence.ref)
            self._add(evidence.ref, evidence.hit, expiry_of(evidence.hit) if stored else NEVER)

    def finish(self) -> None:
        """Leave for the next request only what this one has asked for."""
        if self._keeping is not None:
            self._keeping[0].keep_only(self._asked)

    def _add(self, ref: str, hit: Hit | None, end: int) -> None:
        self._hits[ref] = hit
        if not end:
            self.stale.add(ref)
        if hit is not None and self._keeping is not None:
            kept, snapshot = self._keeping
            kept.add(snapshot, ref, hit, end)
