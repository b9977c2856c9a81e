"""A user's statements and facts in memory, as columns. It holds no text.

A table never changes, so threads share it with no lock. New items make a new table.
"""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from threadkeep.db import Row, Tx
from threadkeep.memory.statements import topics
from threadkeep.memory.statements.finder import judge_fact
from threadkeep.memory.statements.indexing import Notes, notes_on
from threadkeep.memory.statements.refs import statement_ref
from threadkeep.memory.statements.weights import chance, sentence_inputs, weights
from threadkeep.memory.statements.words import Words
from threadkeep.models.embedders.model_files import DEFAULT, MULTILINGUAL
from threadkeep.scope import Scope
from threadkeep.search import item_format, scan
from threadkeep.search.heads import Head, Space, changed_since
from threadkeep.search.scan import Array

if TYPE_CHECKING:
    from threadkeep.memory.statements.changes import Changes
    from threadkeep.memory.statements.links import Links
    from threadkeep.search.ranking.calibration import Calibration

LABEL_CHARACTERS = 18
"""What an item's number and date add to its text."""

_SOURCES = """
    SELECT old.source_entry, f.id, old.digest <> f.digest, old.version = f.version, f.confirmed
    FROM tk_facts old JOIN tk_facts f
    ON (f.app, f.user_id, f.id) = (old.app, old.user_id, old.id) AND f.valid_to IS NULL
    WHERE old.app = ? AND old.user_id = ? AND old.source_entry IS NOT NULL
"""
_FACT = item_format.KINDS.index("fact")
_NEVER = [-99] * len(topics.LABELS)
_SURE = 30
_FITTED_DIMENSIONS = 384
_ROW_BYTES = 1_000
_LEAD_CHARACTERS = 10


class _Row(NamedTuple):
    """A statement, or a fact if `entry` is 0."""

    id: int
    revision: int
    entry: int
    start: int
    end: int
    lead: int
    lead_start: int
    lead_end: int
    at: int
    utc_offset: int
    speaker: int
    due: int
    due_end: int
    expires: int
    judged: int
    """0 if it only shows what was talked about, or is a fact that holds a secret."""
    english: int
    pinned: int
    importance: int
    """In hundredths."""


class Progress(NamedTuple):
    """How far a table has read a collection. Items after `settled` may yet gain a vector."""

    revision: int = 0
    vector_revision: int = 0
    settled: int = 0

    @classmethod
    def of(cls, head: Head | None, embeds: bool) -> "Progress":
        if head is None:
            return cls()
        settled = head.filled_in(head.space) if embeds else head.revision
        return cls(head.revision, head.vector_revision, settled)


class Table:
    """`collection` and `epoch` are those of the user's memory, which every erasure touches."""

    def __init__(self, head: Head, space: Space | None) -> None:
        self.collection, self.epoch, self.space = head.id, head.epoch, space
        self.of_statements = self.of_facts = Progress()
        self.refs: list[str] = []
        self.packed_terms: list[bytes] = []
        self.columns = np.empty((len(_Row._fields), 0), np.int64)
        self.odds = np.empty((0, len(topics.LABELS)), np.float32)
        """The log odds of each label."""
        self.vectors = np.empty((0, space.dimensions if space else 0), np.int8)
        self.scales = np.empty(0, np.float32)
        """0 for a row with no vector."""
        self.sources: list[Row] = []
        self.nbytes = 0
        self.memo: dict[object, Changes] = {}
        """For what is worked out from it, which goes when it does."""
        self.links: dict[Calibration | None, dict[int, Links]] = {}
        """By row. The next table inherits them, if it only adds rows."""

    def __len__(self) -> int:
        return len(self.refs)

    def __getitem__(self, column: str) -> Array:
        """One of the fields of `_Row`, for every row."""
        found: Array = self.columns[_COLUMNS[column]]
        return found

    @cached_property
    def chances(self) -> Array:
        """The probability of each label (first axis) for each row."""
        found: Array = np.ascontiguousarray(chance(self.odds).T)
        return found

    @cached_property
    def topic(self) -> Array:
        """Each row's likeliest topic."""
        found: Array = self.odds[:, topics.OF_TOPICS].argmax(axis=1)
        return found

    @cached_property
    def peers(self) -> Array:
        """About how many rows are on each row's topic."""
        found: Array = self.chances[topics.OF_TOPICS].sum(axis=1)[self.topic]
        return found

    @cached_property
    def sizes(self) -> Array:
        """The characters that each row takes in a request."""
        own, lead = self["end"] - self["start"], self["lead_end"] - self["lead_start"]
        found: Array = own + lead + LABEL_CHARACTERS + _LEAD_CHARACTERS * (lead > 0)
        return found

    @cached_property
    def costs(self) -> list[int]:
        """`sizes` as a list, from which one at a time is read sooner."""
        found: list[int] = self.sizes.tolist()
        return found

    @cached_property
    def rows_by_ref(self) -> dict[str, int]:
        return dict(zip(self.refs, range(len(self)), strict=True))

    @cached_property
    def fact_rows(self) -> dict[str, int]:
        """By the fact's id."""
        rows = (self["entry"] == 0).nonzero()[0].tolist()
        return {self.refs[row].rpartition(":")[2].partition(".")[0]: row for row in rows}

    @cached_property
    def words(self) -> Words:
        return Words(self.packed_terms)

    def rows_in(self, entry: int, start: int = 0, end: int = 2**62) -> list[int]:
        """The statements that overlap some characters of a turn."""
        starts, ends = self["start"], self["end"]
        rows = (self["entry"] == entry).nonzero()[0].tolist()
        return [row for row in rows if starts[row] < end and ends[row] > start]

    def cosines(self, vector: Array) -> Array:
        """With every row, or 0 for one with no vector."""
        return scan.Probe(vector).cosines(self.vectors, self.scales)

    def with_vectors(self, odds: Array, vectors: Array, english: Array) -> Array:
        """Better odds for some sentences, if there are weights for this embedder."""
        if self.space is None or self.space.dimensions != _FITTED_DIMENSIONS:
            return odds
        # A copy of a model in a folder has the last part of its name.
        model = "/" + self.space.model.rpartition("/")[2]
        if MULTILINGUAL.endswith(model):
            return weights().sentence_multilingual.odds(sentence_inputs(vectors, odds))
        if DEFAULT.endswith(model):
            better = weights().sentence.odds(sentence_inputs(vectors, odds))
            return np.where(english[:, None], better, odds)
        return odds


_COLUMNS = {name: place for place, name in enumerate(_Row._fields)}


def updated(
    old: Table | None, tx: Tx, scope: Scope, memory: Head, statements: Head | None, embeds: bool
) -> Table:
    """A table that is at least as new as these heads. It is `old` itself if that one is."""
    space = memory.space if embeds else None
    if old is None or old.space != space:
        old = Table(memory, space)
    of_statements, of_facts = Progress.of(statements, embeds), Progress.of(memory, embeds)
    if old.of_statements[:2] >= of_statements[:2] and old.of_facts[:2] >= of_facts[:2]:
        return old
    space_id, statements_id = space.id if space else 0, statements.id if statements else 0
    new = Table(memory, space)
    found, facts, new.sources = tx.together(
        changed_since(statements_id, old.of_statements.settled, space_id, turns=True),
        changed_since(memory.id, old.of_facts.settled, space_id, turns=False),
        (_SOURCES, (scope.app, scope.user)),
    )
    new.of_statements, new.of_facts = of_statements, of_facts
    _extend(new, old, found + facts, "u" if scope.user else "a")
    return new


def _extend(new: Table, old: Table, items: list[Row], owner: str) -> None:
    """Fill `new` with the rows of `old`, and with items that are new or have changed."""
    read = [(item, found) for item in items if (found := _read(item, owner))]
    rows = np.array([row for _, (row, _, _) in read], np.int64).reshape(-1, len(_Row._fields))
    odds = np.array([scores for _, (_, scores, _) in read], np.float32)
    odds = odds.reshape(-1, len(topics.LABELS)) / np.float32(10)
    vectors, scales = scan.unpack_vectors([item[6] for item, _ in read], new.vectors.shape[1])
    judged = (rows[:, _COLUMNS["judged"]] > 0) & (scales > 0)
    units, english = vectors[judged] * scales[judged, None], rows[judged, _COLUMNS["english"]]
    odds[judged] = new.with_vectors(odds[judged], units, english)
    facts = (rows[:, _COLUMNS["entry"]] == 0) & (rows[:, _COLUMNS["judged"]] > 0)
    odds[facts, topics.LASTING] = odds[facts, topics.TELLS] = _SURE / 10
    replaced = np.isin(old["id"], [item[0] for item in items])
    kept = (~replaced).nonzero()[0] if replaced.any() else slice(None)
    for name, added in (
        ("refs", [f[2] for _, f in read]),
        ("packed_terms", [i[4] for i, _ in read]),
    ):
        before = getattr(old, name)
        before = before if isinstance(kept, slice) else [before[row] for row in kept.tolist()]
        setattr(new, name, before + added)
    if isinstance(kept, slice):
        new.links = {calibration: links.copy() for calibration, links in old.links.copy().items()}
    new.columns = np.concatenate((old.columns[:, kept], rows.T), axis=1)
    new.odds = np.concatenate((old.odds[kept], odds))
    new.vectors = np.concatenate((old.vectors[kept], vectors))
    new.scales = np.concatenate((old.scales[kept], scales))
    new.nbytes = new.vectors.nbytes + _ROW_BYTES * len(new) + 4 * sum(map(len, new.packed_terms))


def _read(item: Row, owner: str) -> tuple[_Row, list[int], str] | None:
    """An item's row, scores and reference. None unless it is a statement or a fact that holds."""
    id, revision, key, packed, _, stored, _ = item
    fields, body = item_format.unpack_fields(packed), item_format.decode_body(stored)
    lead = item_format.Part(0, 0, 0)
    if body.parts:
        own, ref = body.parts[-1], statement_ref(body.parts)
        lead, notes = body.parts[0] if body.parts[1:] else lead, msgspec.convert(body.notes, Notes)
    elif (
        fields.kind == _FACT and fields.until == item_format.LATEST and "proposed" not in body.tags
    ):
        own, ref = item_format.Part(0, 0, len(body.text)), f"{owner}:memory:{key}"
        notes = _notes_on_fact(body, fields.at)
    else:
        return None
    row = _Row(
        *(id, revision, own.entry, own.start, own.end, lead.entry, lead.start, lead.end),
        *(fields.at, notes.utc_offset, fields.speaker, *(notes.due or (0, 0))),
        *(fields.expires, bool(notes.scores), notes.english, bool(body.details.get("pinned"))),
        round(fields.importance * 100),
    )
    return row, notes.scores or _NEVER, ref


def _notes_on_fact(body: item_format.Body, at: int) -> Notes:
    key = (body.details.get("key") or "").replace("_", " ")
    if (statement := judge_fact(f"{key} {body.text}".lstrip())) is None:
        return Notes([], True, 0, None)
    if key and body.details.get("version", 1) > 1:
        statement.scores[topics.CHANGE] = _SURE
    return notes_on(statement, body.text, at, 0)
