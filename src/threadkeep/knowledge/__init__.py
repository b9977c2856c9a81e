"""Documents: ingesting them, keeping their versions, and searching them."""

from threadkeep.knowledge.api import Knowledge
from threadkeep.knowledge.documents import erase_scope
from threadkeep.knowledge.records import (
    Document,
    IngestFailure,
    IngestProgress,
    IngestReport,
    Receipt,
)
from threadkeep.knowledge.search import Reranker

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
