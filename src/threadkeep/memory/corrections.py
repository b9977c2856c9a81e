"""Adds to the hits of a search whatever may have replaced them."""

from msgspec.structs import replace

from threadkeep.hits import Hit, Hits
from threadkeep.memory.sight import Asker
from threadkeep.memory.snapshot import Snapshot
from threadkeep.scope import Scope
from threadkeep.search import Index


def with_corrections(
    index: Index, scope: Scope, hits: Hits, asker: Asker, wait: float | None
) -> Hits:
    """Each hit comes after the later statements and facts that may replace it."""
    if not hits or not scope.user or scope.group is not None:
        return hits
    from threadkeep.memory.known import Known  # It loads numpy.

    snapshot = Snapshot.take(index.db, scope, asker).caught_up(index.db, asker, "", wait)
    if (known := Known.open(index, snapshot, wait)) is None:
        return hits
    shown = [known.changes.shown_by(hit.ref or "") for hit in hits]
    # A hit that has a correction's words stands for it.
    found: dict[int, Hit | None] = {
        row: hit for hit, one in zip(hits, shown, strict=True) for row in one.rows
    }
    later = dict.fromkeys(row for one in shown for row in one.later)
    unread = [row for row in later if row not in found and not known.in_window[row]]
    found.update(zip(unread, known.read(unread), strict=True))
    ordered: dict[str | None, Hit] = {}
    for hit, one in zip(hits, shown, strict=True):
        marked = {link.row for link in one.next if link.marked}
        for row in one.later:
            if new := found.get(row):
                new = ordered.get(new.ref) or replace(new, score=max(new.score, hit.score))
                older = (hit.ref,) if hit.ref and row in marked else ()
                ordered[new.ref] = replace(new, later_than=new.later_than + older)
        ordered.setdefault(hit.ref, hit)
    return Hits(ordered.values(), hits.degraded, hits.scanned)
