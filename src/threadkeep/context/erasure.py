"""Changes the records of model calls so that they hold nothing erased, and still read back."""

from collections.abc import Callable

from msgspec.structs import replace

from threadkeep.context.record import Prompt, Summary, decode_record, encode_record
from threadkeep.sessions.heads import SPAN

# When the record that holds a prompt goes, at most this many others have to be pointed elsewhere.
_POINTERS_PER_COPY = 64


def without_summary(stored: bytes, erased_from: int, tells: Callable[[str], bool]) -> bytes | None:
    """The record without its summary, if that covers a position or `tells` something. Else None."""
    record = decode_record(stored)
    if record is None or not isinstance(summary := record.summary, Summary):
        return None
    goes = summary.upto >= erased_from or tells(summary.text)
    return encode_record(replace(record, summary=None)) if goes else None


class RecordMender:
    """Mends one log's records, oldest first, before its positions up to `floor` are erased.

    A summary that covers `erased_from` goes, and the next turn writes one from what is left.
    `record_at` gives the stored record at a position.
    """

    def __init__(
        self, floor: int, erased_from: int, record_at: Callable[[int], bytes | None]
    ) -> None:
        self._floor, self._erased_from, self._record_at = floor, erased_from, record_at
        self._copies: dict[int, tuple[int, int]] = {}

    def mend(self, id: int, stored: bytes) -> bytes | None:
        """The new form of an entry's record, or None if it needs no change."""
        if (record := decode_record(stored)) is None:
            return None
        mended, summary = record, record.summary
        if isinstance(summary, Summary) and (
            summary.after < self._floor or summary.upto >= self._erased_from
        ):
            mended = replace(mended, summary=None)
        if isinstance(record.prompt, int) and record.prompt <= self._floor:
            mended = replace(mended, prompt=self._moved(record.prompt, id % SPAN))
        return None if mended == record else encode_record(mended)

    def _moved(self, holder: int, position: int) -> Prompt | int:
        """The prompt that `holder` had, or the position of a record that has it now."""
        copy, pointers = self._copies.get(holder, (0, _POINTERS_PER_COPY))
        if pointers < _POINTERS_PER_COPY:
            self._copies[holder] = copy, pointers + 1
            return copy
        record = decode_record(self._record_at(holder) or b"")
        if record is None or not isinstance(record.prompt, Prompt):
            return holder
        self._copies[holder] = position, 0
        return record.prompt
