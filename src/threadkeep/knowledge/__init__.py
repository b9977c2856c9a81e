"""Documents: ingesting them, keeping their versions, and searching them."""

from threadkeep.knowledge.documents import erase_scope
from threadkeep.knowledge.records import (
    Document,
    IngestFailure,
    IngestProgress,
    IngestReport,
    Receipt,
)
from threadkeep.knowledge.searching import Reranker
from threadkeep.knowledge.view import Knowledge

__all__ = [
    "Document",
    "IngestFailure",
    "IngestProgress",
    "IngestReport",
    "Knowledge",
    "Receipt",
    "Reranker",
    "erase_scope",
]
