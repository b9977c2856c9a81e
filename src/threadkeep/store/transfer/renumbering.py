"""Gives the ids inside stored rows their new values when sessions move to another database."""

import re
from collections.abc import Mapping

from threadkeep.sessions.heads import SPAN

# A recalled turn or an excerpt of one, as a JSON string in the record of a model call.
_TURN_REF = re.compile(rb'"((?:\d+-\d+@)?[ua]):(memory|turns-\d{1,19}):(\d{1,19})"')


def span_id(old: int, sessions: Mapping[int, int]) -> int | None:
    """The new id of an entry, a run or an event, or None if its session did not come along."""
    session = sessions.get(old // SPAN)
    return None if session is None else session * SPAN + old % SPAN


def record(stored: bytes, sessions: Mapping[int, int]) -> bytes:
    """Point recalled turns at their new entries. The others get ids that no entry has."""

    def renumber(ref: re.Match[bytes]) -> bytes:
        new = span_id(int(ref[3]), sessions)
        if new is None:
            return b'"%b:%b:-%b"' % ref.groups()
        collection = ref[2] if ref[2] == b"memory" else b"turns-%d" % (new // SPAN)
        return b'"%b:%b:%d"' % (ref[1], collection, new)

    return _TURN_REF.sub(renumber, stored)
