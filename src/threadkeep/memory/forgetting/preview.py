"""Says what the host's `forget` would erase and take out of recall, and changes nothing."""

from threadkeep.db import Database, Tx
from threadkeep.memory import entities, versions
from threadkeep.memory.forgetting import erase, traces
from threadkeep.memory.forgetting.clauses import Span
from threadkeep.memory.records import ForgetPreview, ForgottenWords
from threadkeep.messages import decode_message
from threadkeep.scope import Scope
from threadkeep.search.items import said
from threadkeep.sessions import heads, ranges, scans
from threadkeep.sessions.heads import SPAN

_EXCERPT_CHARACTERS = 300


def preview(db: Database, scope: Scope, id: str) -> ForgetPreview:
    with db.read() as tx:
        erased, target, users = erase.locate(tx, scope, id)
    found = [traces.find(db, user, target) for user in users]
    others = [fact for each in found for fact in each.facts]
    spans = {entry: parts for each in found for entry, parts in each.spans.items()}
    with db.read() as tx:
        said_too = versions.describe(tx, scope, others)
        return ForgetPreview(
            versions=tuple(versions.describe(tx, scope, erased)),
            entities=tuple(entities.made_by(tx, scope, erased)),
            retracted=tuple(fact for fact in said_too if not fact.confirmed),
            kept=tuple(fact for fact in said_too if fact.confirmed),
            messages=_excerpts(tx, spans),
        )


def _excerpts(tx: Tx, spans: dict[int, list[Span]]) -> tuple[ForgottenWords, ...]:
    homes = {id: heads.find_by_id(tx, id) for id in {entry // SPAN for entry in spans}}
    found = []
    for entry, stored in sorted(scans.messages_by_id(tx, spans).items()):
        message, head = decode_message(stored), homes[entry // SPAN]
        text = " … ".join(said(message)[start:stop] for start, stop in ranges.union(spans[entry]))
        if head and text:
            text = text[:_EXCERPT_CHARACTERS] + "…" * (len(text) > _EXCERPT_CHARACTERS)
            found.append(
                ForgottenWords(head.user_id or None, head.name, entry % SPAN, message.role, text)
            )
    return tuple(found)
