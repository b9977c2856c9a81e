"""Finds the session that a stateless client's conversation continues, and how much of it is stored.

An *anchor* is a user's message or a tool's result that both have. What the client sent before it
must be stored too, though it may have left messages out. From the anchor on the two are compared,
up to the first difference. A client never sees the agent's own tool calls, and gets the text of all
the steps of a run as one reply.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.messages import Message
from threadkeep.scope import SessionKey
from threadkeep.sessions import fingerprints, forks, heads, log
from threadkeep.sessions.fingerprints import Conversation, Fingerprint, Sent, files_of, text_of
from threadkeep.sessions.formats.chat import to_openai
from threadkeep.sessions.heads import Head
from threadkeep.sessions.log import Entry

_RECENT_SESSIONS = 5


class Alignment(Struct, frozen=True):
    """The client's first `count` messages are those of `head` up to `position`."""

    head: Head
    position: int
    count: int
    at_end: bool
    """Whether the session has nothing after that position."""
    anchor: int = 0
    """The position from which the two were compared."""
    answered: bool = False
    """Whether the client has a reply that was written here, not just a common opening."""
    ambiguous: bool = False
    """Whether another conversation, which began with the same words, fits as well."""


def align(tx: Tx, conversation: Conversation) -> Alignment | None:
    """The best place to go on from, or None for a conversation that is stored nowhere."""
    inputs = range(conversation.last - 1, -1, -1)
    inputs_back = (i for i in inputs if conversation.messages[i]["role"] != "assistant")
    if (latest := next(inputs_back, None)) is not None:
        found = _from_anchor(tx, conversation, latest, True)
        if found is None or found.count < conversation.last:
            trimmed = _from_anchor(tx, conversation, latest, False)
            found = trimmed if trimmed and (not found or trimmed.count > found.count) else found
        if found:
            return found
    if found := _from_an_end(tx, conversation):
        return found
    # An earlier message has been changed, or the history was made elsewhere.
    earlier = [*inputs_back][::-1]
    pairs = {(conversation.said(i), conversation.history(i)): i for i in earlier}
    known = fingerprints.known(tx, [*{said for said, _ in pairs}])
    unchanged = sorted((pairs[pair] for pair in pairs.keys() & known), reverse=True)[:2]
    for index, exact in [*((i, True) for i in unchanged), *((i, False) for i in earlier[:2])]:
        if found := _from_anchor(tx, conversation, index, exact):
            return found
    return None


def regeneration(tx: Tx, head: Head, mark: Fingerprint, sent: Sequence[Sent]) -> Alignment | None:
    """Where another answer to the request of `mark` begins: after what the agent's tools did."""
    entries = _from_mark(tx, head, mark)
    return compare(head, entries, sent, len(sent) - 1, answered=True) if entries else None


def fork_name(name: str, suffix: str) -> str:
    """The name of a branch of the session that a client has named."""
    return f"{name[:100]}~{suffix}"


def likely_sessions(tx: Tx, conversation: Conversation) -> list[Head]:
    """The branches of the session that is named, or else a few of the user's. Latest first."""
    scope, name = conversation.scope, conversation.name
    if name is None:
        recent = heads.list_sessions(tx, scope.app, scope.user, False, _RECENT_SESSIONS, None)
        return [*filter(None, (heads.find(tx, SessionKey(scope, info.id)) for info in recent))]
    if (named := heads.find(tx, SessionKey(scope, name))) is None:
        return []
    prefix, family = fork_name(name, ""), forks.family(tx, named.id)
    branches = [
        head
        for head in family
        if (head.name or "").startswith(prefix) and head.private >= named.private
    ]
    return sorted([named, *branches], key=lambda head: (head.updated_at, head.id), reverse=True)


def _from_mark(tx: Tx, head: Head, mark: Fingerprint) -> list[Entry]:
    """A fingerprint's message and all after it, unless it has been taken back."""
    entries = log.standing(log.read(tx, head, mark.position - 1, head.revision))
    return entries if entries and entries[0].position == mark.position else []


def _from_anchor(tx: Tx, conversation: Conversation, index: int, exact: bool) -> Alignment | None:
    """Try each place where that message is stored. `exact` takes only those with its history."""
    sent, best, best_end = conversation.messages, None, 0
    history = conversation.history(index) if exact else None
    for mark, head in fingerprints.find(tx, conversation.scope, conversation.said(index), history):
        if not (entries := _from_mark(tx, head, mark)):
            continue
        found = compare(head, entries, sent, index, answered=index > 0 and mark.run is not None)
        # A message alone, such as "yes", says nothing of which conversation this is.
        if index == 0 and not found.count > 1 and not (exact and _may_be_cut_off(entries, sent)):
            continue
        if not exact and not _is_stored(tx, head, mark.position, sent[: index + 1]):
            continue
        if found.count > conversation.last or (found.count == conversation.last and found.at_end):
            return found
        end = next(entry.id for entry in entries if entry.position == found.position)
        if best is None or found.count > best.count:
            best, best_end = found, end
        elif found.count == best.count and end != best_end:
            best = replace(best, ambiguous=True)
    return best


def _from_an_end(tx: Tx, conversation: Conversation) -> Alignment | None:
    """For a history with no anchor: trimmed to one reply, or of a session begun otherwise."""
    history = conversation.messages[:-1]
    if not history or history[-1]["role"] != "assistant":
        return None
    for head in likely_sessions(tx, conversation):
        ends_alike = any(same(history[-1], last.message) for last in log.read_last(tx, head, 1))
        if ends_alike and _is_stored(tx, head, head.revision, history):
            return Alignment(head, head.revision, len(history), True, head.revision)
    return None


def compare(
    head: Head, entries: list[Entry], sent: Sequence[Sent], index: int, *, answered: bool
) -> Alignment:
    """Go on from an anchor, which is `entries[0]` and `sent[index]`, while the two agree."""
    results = {str(message.get("tool_call_id")) for message in sent[index + 1 :]}

    def in_reply(message: Message) -> bool:
        theirs = any(result.call_id in results for result in message.tool_results)
        return message.role != "user" and not theirs

    kept, count = 1, index + 1
    while count < len(sent):
        end = next((n for n in range(kept, len(entries)) if not in_reply(entries[n].message)), None)
        stored = entries[kept:end]
        following = (sent[n] for n in range(count, len(sent)))
        reply = [*takewhile(lambda message: message["role"] == "assistant", following)]
        if reply and not _same_reply(reply, [entry.message for entry in stored]):
            # Only its words are replaced. What the agent's tools did stays known.
            kept += len(stored) - (bool(stored) and stored[-1].message.role == "assistant")
            break
        answered |= bool(reply) and any(entry.run is not None for entry in stored)
        kept, count = kept + len(stored), count + len(reply)
        if end is None or not same(sent[count], entries[end].message):
            break
        kept, count = kept + 1, count + 1
    if count == len(sent):  # Another answer is wanted, and that must repeat no side effect.
        kept += _own_steps(entries[kept:])
    position, anchor = entries[kept - 1].position, entries[0].position
    return Alignment(head, position, count, kept == len(entries), anchor, answered)


def _own_steps(reply: list[Entry]) -> int:
    """How many entries at the start of a reply are the agent's own calls and all their results."""
    steps, unanswered = 0, set[str]()
    for count, entry in enumerate(reply, 1):
        if entry.run is None or entry.run != reply[0].run or entry.message.role == "user":
            break
        unanswered |= {call.id for call in entry.message.tool_calls}
        unanswered -= {result.call_id for result in entry.message.tool_results}
        if entry.message.role == "tool" and not unanswered:
            steps = count
    return steps


def _may_be_cut_off(entries: list[Entry], sent: Sequence[Sent]) -> bool:
    """Whether the client's reply to a first message is missing, or could be the start of ours."""
    if any(entry.message.role == "user" for entry in entries[1:]):
        return False
    if sent[1]["role"] != "assistant" or entries[-1].message.role != "assistant":
        return True
    ours = "".join(entry.message.text for entry in entries if entry.message.role == "assistant")
    return bool(entries[-1].message.tool_calls) or _squash(ours).startswith(
        _squash(text_of(sent[1]))
    )


def _is_stored(tx: Tx, head: Head, upto: int, sent: Sequence[Sent]) -> bool:
    """Whether a session has all these messages up to a position, in this order."""
    stored = _backwards(tx, head, upto, 2 * len(sent) + 8)
    return all(any(same(message, each) for each in stored) for message in reversed(sent))


def _backwards(tx: Tx, head: Head, upto: int, count: int) -> Iterator[Message]:
    while entries := log.read_last(tx, head, count, upto):
        yield from (entry.message for entry in reversed(entries))
        upto, count = entries[0].position - 1, 2 * count


def same(sent: Sent, stored: Message) -> bool:
    """Clients drop the files of older messages, and that is no edit."""
    if sent["role"] != stored.role:
        return False
    if stored.role == "assistant":  # What earlier steps of its run said may come before it.
        text, calls = _squash(stored.text), {call.id for call in stored.tool_calls}
        alike = bool(text or calls) and _squash(text_of(sent)).endswith(text)
        return alike and _calls_of(sent) <= calls and bool(text or _calls_of(sent))
    if _squash(text_of(sent)) != _squash(stored.text):
        return False
    if stored.role == "tool":
        return any(result.call_id == sent.get("tool_call_id") for result in stored.tool_results)
    files = files_of(sent)
    return not files or [files] == [files_of(item) for item in to_openai([stored])]


def _same_reply(sent: Sequence[Sent], stored: Sequence[Message]) -> bool:
    """A client may keep only the last steps of a run, or lack what a person added after them."""
    steps = [_squash(message.text) for message in stored if message.role == "assistant"]
    ends = accumulate(reversed(steps), lambda later, step: step + later)
    calls = {call.id for message in stored for call in message.tool_calls}
    text = "".join(_squash(text_of(message)) for message in sent)
    return text in {*accumulate(steps), *ends} and all(_calls_of(each) <= calls for each in sent)


def _squash(text: str) -> str:
    """Clients trim text, and join its parts in their own ways."""
    return "".join(text.split())


def _calls_of(sent: Sent) -> set[str]:
    calls = sent.get("tool_calls")
    listed = calls if isinstance(calls, list) else []
    return {str(call.get("id")) for call in listed if isinstance(call, dict)}
