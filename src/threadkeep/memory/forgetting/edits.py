"""Takes a message that its user has corrected out of recall, until they go back to it."""

import re

from threadkeep.db import Tx
from threadkeep.memory import versions
from threadkeep.memory.forgetting import journal
from threadkeep.memory.forgetting.journal import EDIT
from threadkeep.memory.forgetting.traces import WHOLE, Traces
from threadkeep.memory.versions import OWNER
from threadkeep.sessions import forks, log, ranges
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.log import Entry

# Chinese and Japanese have no spaces, so there a character stands for a word.
_WORD = re.compile(r"[^\W\u3040-\u9fff]+|\w")
_LOOK_BACK = 64
# An edit that stands later in the same session has its position in its id, and holds from there on.
_REPLACED_AT = re.compile(rf"{EDIT}(\d+)_")


def hide_corrected(tx: Tx, head: Head, position: int, text: str) -> None:
    """Hide the messages after `position` that `text` corrects, in a session and in its forks.

    The answers that followed go with each, and the unconfirmed facts that were made of it.
    """
    _hide(tx, head, _endings(tx, head, position), text, EDIT)


def hide_replaced(tx: Tx, head: Head, turns: list[list[Entry]], position: int, text: str) -> None:
    """Hide those of a session's own turns that `text`, its message at `position`, corrects."""
    words = _words(text)
    # A client also sends a message alone if it is very long, and then has most common words.
    alike = [turn for turn in turns if 2 * len(_words(turn[0].message.text)) >= len(words)]
    _hide(tx, head, alike, text, f"{EDIT}{position}_")


def _hide(tx: Tx, head: Head, endings: list[list[Entry]], text: str, prefix: str) -> None:
    journal.lock(tx, head.scope)
    hidden = set(_edited(tx, head).values())
    for first, *later in endings:
        if first.id in hidden or first.message.role != "user":
            continue
        if _is_correction(first.message.text, text):
            hidden.add(first.id)
            answers = [entry.id for entry in later if entry.message.role != "user"]
            made = "valid_to IS NULL AND status IN ('active', 'proposed') AND source_entry = ?"
            found = Traces({id: [WHOLE] for id in (first.id, *answers)})
            found.facts = versions.select(tx, head.scope, made, (first.id,))
            journal.record(tx, head.scope, "user", found, prefix=prefix)


def taken_back(tx: Tx, head: Head, position: int) -> list[str]:
    """The edits of messages that a session has up to `position`, from where it is to go on."""
    if not (edited := _edited(tx, head)):
        return []
    kept = forks.at_positions(forks.standing(tx, head), [(0, position)])
    return [
        id
        for id, entry in edited.items()
        if ranges.contains(kept, entry)
        and not ((at := _REPLACED_AT.match(id)) and int(at[1]) <= position)
    ]


def restore(tx: Tx, head: Head, position: int, edits: list[str]) -> None:
    """Undo these edits. A message that comes back corrects those that had replaced it."""
    journal.lock(tx, head.scope)
    restored = {entry for id, entry in _edited(tx, head).items() if id in edits}
    for id in edits:
        journal.undo(tx, head.scope, id)
    entries = log.read_last(tx, head, _LOOK_BACK, position)
    before = head.floor if len(entries) < _LOOK_BACK else None
    for entry in entries:
        if entry.id in restored and before is not None:
            hide_corrected(tx, head, before, entry.message.text)
        before = entry.position


def _edited(tx: Tx, head: Head) -> dict[str, int]:
    """By forgetting, the entry that was edited."""
    sql = (
        f"SELECT cause, min(entry) FROM tk_forgotten_spans WHERE {OWNER} "
        f"AND substr(cause, 1, {len(EDIT)}) = ? GROUP BY cause"
    )
    return {row[0]: row[1] for row in tx.all(sql, (head.app, head.user_id, EDIT))}


def _endings(tx: Tx, head: Head, position: int) -> list[list[Entry]]:
    """What follows that very message in each session that shares it, or else all of each."""
    shared = [entry.id for entry in log.read_last(tx, head, 1, position)]
    origin = shared[0] // SPAN if shared else min({head.id, *forks.ancestors(tx, head)})
    endings = []
    for relative in forks.family(tx, origin):
        if not shared and relative.floor != head.floor:  # It no longer begins where this one does.
            continue
        entries = log.standing(log.read(tx, relative, position - len(shared), relative.revision))
        start, ending = entries[: len(shared)], entries[len(shared) :]
        if relative.name is not None and ending and [entry.id for entry in start] == shared:
            endings.append(ending)
    return endings


def _is_correction(old: str, new: str) -> bool:
    """A message that keeps little of the old one starts another branch, and both may be true."""
    before, after = _words(old), _words(new)
    return old.split() != new.split() and 2 * len(before & after) >= min(len(before), len(after))


def _words(text: str) -> set[str]:
    return {*_WORD.findall(text.casefold())}
