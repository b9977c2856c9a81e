"""Reads the model-written histories in `histories/`, in the form of the public delivery sets.

    = 2026-01-05               starts a conversation on that day
    u: ... {name|words} ...    a user's message, with words that a request may need
    a: ...                     the assistant's
    ! old>new                  the words called `new` correct those called `old`
    ? kind | request | names   a request on the day after the last, and what it needs

The kind is "safety" for a health or safety constraint, and otherwise "other".
"""

import random
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

_MARKED = re.compile(r"\{(\w+)\|([^}]*)\}")


def read(folder):
    paths = sorted((Path(__file__).with_name("histories") / folder).glob("*.txt"))
    return [_history(path.read_text("utf-8")) for path in paths]


def _history(source):
    sessions, marked, changes, questions = [], {}, [], []
    for line in source.splitlines():
        mark, _, rest = line.partition(" ")
        if mark == "=":
            at = datetime.fromisoformat(rest).replace(hour=12, tzinfo=UTC)
            sessions.append([])
        elif mark in ("u:", "a:"):
            for name, words in _MARKED.findall(rest):
                marked.setdefault(name, []).append(words)
            at += timedelta(minutes=1)
            text = _MARKED.sub(r"\2", rest).replace("\\n", "\n")
            role = "user" if mark == "u:" else "assistant"
            sessions[-1].append({"role": role, "name": None, "at": at.isoformat(), "text": text})
        elif mark == "!":
            changes += [[marked[name][0] for name in pair.split(">")] for pair in rest.split()]
        elif mark == "?":
            kind, text, names = rest.split(" | ")
            needs = [marked[name] for name in names.split()]
            asked = {"text": text, "at": (at + timedelta(1)).isoformat(), "kind": kind}
            questions.append(asked | {"needs": needs, "before": [], "stale": changes})
    return {"sessions": sessions, "questions": questions}


def crowded(histories, other_sessions, count):
    """The histories with many more conversations between their own, over the same months."""
    chance, found = random.Random(1), []
    for history in histories:
        sessions = list(history["sessions"])
        first, last = (datetime.fromisoformat(sessions[n][0]["at"]) for n in (0, -1))
        for turns in chance.sample(other_sessions, count):
            at = (first + (last - first) * chance.random()).isoformat()
            sessions.append([turn | {"at": at} for turn in turns])
        found.append(history | {"sessions": sorted(sessions, key=lambda turns: turns[0]["at"])})
    return found
