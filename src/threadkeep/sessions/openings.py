"""Finds the session whose first message a stateless client has changed or sent again.

No stored message of the user's comes before a first one, so it has no anchor to be aligned from.
"""

from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.sessions import fingerprints, forks, log, ranges
from threadkeep.sessions.alignment import Alignment, compare, likely_sessions, same
from threadkeep.sessions.fingerprints import Conversation, text_of
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.log import Entry

_FIRST_TURNS = 64
_DISTINCTIVE = 40
"""Fewer characters than this, such as "OK" and "Thanks", may be alike in any two conversations."""


def first_entries(tx: Tx, head: Head, count: int) -> list[Entry]:
    """The standing messages among `count` positions from a session's first message on."""
    if not (spans := forks.standing(tx, head)):
        return []
    start = spans[0][0] % SPAN
    entries = log.standing(log.read(tx, head, start, min(start + count, head.revision)))
    return [entry for entry in entries if ranges.contains(spans, entry.id)]


def before_first_request(tx: Tx, head: Head, conversation: Conversation) -> Alignment | None:
    """The end of a greeting or of examples, if the request is the one that began this session."""
    sent = conversation.messages
    entries = first_entries(tx, head, len(sent))
    if len(entries) < len(sent) or any(entry.run is not None for entry in entries[:-1]):
        return None
    if not all(same(message, entry.message) for message, entry in zip(sent, entries, strict=True)):
        return None
    return Alignment(head, entries[-1].position - 1, conversation.last, False)


def changed(tx: Tx, conversation: Conversation) -> Alignment | None:
    """Where a session's first message begins, if the client has another in its place.

    What stands around it shows that: the answer that was written here, or a session's greeting.
    """
    sent, named = conversation.messages, conversation.name is not None
    inputs = (i for i, message in enumerate(sent) if message["role"] != "assistant")
    first, second = next(inputs), next(inputs, None)
    if sent[first]["role"] != "user" or (second is None and not (named and first)):
        return None
    candidates = likely_sessions(tx, conversation)
    if second is not None and second < conversation.last:
        found = fingerprints.find(tx, conversation.scope, conversation.said(second))
        candidates += [head for _, head in found]
    for head in candidates:
        if not named and bool(head.private) != conversation.private:
            continue
        entries = first_entries(tx, head, first + _FIRST_TURNS)
        if len(entries) <= first or (old := entries[first]).message.role != "user":
            continue
        greeted = all(same(sent[i], entries[i].message) for i in range(first))
        if not greeted or same(sent[first], old.message):
            continue
        rest = compare(head, entries[first:], sent, first, answered=False)
        alike = sum(len(text_of(message)) for message in sent[first + 1 : rest.count])
        if second is None or (rest.answered and (named or alike >= _DISTINCTIVE)):
            position = entries[first - 1].position if first else head.floor
            return replace(rest, position=position, count=first, at_end=False, answered=True)
    return None


def restarted(tx: Tx, conversation: Conversation, found: Alignment) -> list[list[Entry]]:
    """The turns that the client's first message has replaced in a named session.

    A message that comes alone is appended, for a client may send only what is new. If the next
    request has a history that starts with it, it was a first message, as were others sent alone.
    """
    sent, head = conversation.messages, found.head
    if conversation.name is None or found.anchor <= head.floor + 1 or len(sent) < 3:
        return []
    if sent[0]["role"] != "user" or any(each["role"] != "assistant" for each in sent[1:-1]):
        return []
    marks = fingerprints.find(tx, head.scope, conversation.said(0), conversation.history(0))
    if not any((mark.session, mark.position) == (head.id, found.anchor) for mark, _ in marks):
        return []
    entries = log.standing(log.read(tx, head, head.floor, found.anchor))
    alone = {
        entry.id: Conversation(
            head.scope,
            conversation.name,
            [sent[0] | {"content": entry.message.text}],
            conversation.private,
        )
        for entry in entries
        if entry.message.role == "user"
    }
    known = fingerprints.known(tx, [each.said(0) for each in alone.values()])
    turns: list[list[Entry]] = []
    for entry in entries:
        each = alone.get(entry.id)
        if not turns or (each and (each.said(0), each.history(0)) in known):
            turns.append([])
        turns[-1].append(entry)
    return turns[:-1]
