"""Reads a past model call from the log alone: its account, and the request that it was sent."""

from collections.abc import Sequence

from threadkeep.context.composing import Composer, Resolver
from threadkeep.context.records import Prompt, Record, record_of
from threadkeep.context.report import Review, refusal_review, review_of
from threadkeep.context.tokens import estimate_tokens
from threadkeep.context.transcript import Transcript
from threadkeep.models.base import ModelRequest
from threadkeep.sessions.history import History
from threadkeep.sessions.log import Entry


def reviews(history: History, responses: Sequence[Entry], resolve: Resolver) -> list[Review]:
    """The account of each response's call. It has no rows for a response with no record."""
    records = [record_of(entry) for entry in responses]
    quotes = (q for record in records if record for q in (*record.found, *record.cited))
    refs = list({item.ref: None for item in quotes})
    hits = dict(zip(refs, resolve(refs), strict=True))
    composer = Composer(history, Transcript(estimate_tokens, history.floor), Prompt(), resolve)
    return [
        review_of(record, history.floor, composer.summary_of(record), hits)
        if record
        else refusal_review(entry.message)
        for entry, record in zip(responses, records, strict=True)
    ]


def rebuild(history: History, record: Record, resolve: Resolver) -> ModelRequest:
    """The request as it was sent, except that what has been erased since is a tombstone."""
    after = max(record.layout.start - 1, history.floor)
    transcript = Transcript.of(history, estimate_tokens, after, record.revision)
    composer = Composer(history, transcript, Prompt(), resolve)
    composer.prompt = composer.prompt_of(record) or Prompt()
    composer.summary, composer.correction = composer.summary_of(record), record.correction
    return composer.request(composer.compose(record.layout), record)
