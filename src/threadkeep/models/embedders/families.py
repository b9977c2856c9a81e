"""What each family of embedding models expects of its input, wherever it runs."""

import re
from typing import Literal, TypeAlias

from msgspec import Struct

Pooling: TypeAlias = Literal["mean", "cls", "last"]


class Family(Struct, frozen=True):
    pooling: Pooling = "mean"
    query_prefix: str = ""
    document_prefix: str = ""


_REPRESENT = "Represent this sentence for searching relevant passages: "
_INSTRUCT = "Instruct: Given a web search query, retrieve relevant passages that answer the query\n"

# A new document prefix changes stored vectors, so it needs a migration that drops them.
_FAMILIES = {
    r"\be5-(small|base|large)": Family("mean", "query: ", "passage: "),
    r"\barctic-embed(2|-\w+-v2)": Family("cls", "query: "),
    r"\bbge-\w+-en|\bmxbai-embed-large|\barctic-embed": Family("cls", _REPRESENT),
    r"\bbge-|\bgte-.*(v1\.5|multilingual|modernbert)": Family("cls"),
    r"\bnomic-embed-text": Family("mean", "search_query: ", "search_document: "),
    r"\bembeddinggemma|\bgemini-embedding-2": Family(
        "mean", "task: search result | query: ", "title: none | text: "
    ),
    r"\bqwen3-embedding": Family("last", f"{_INSTRUCT}Query:"),
}


def family_of(name: str) -> Family:
    """By a model's name. An unknown one is mean-pooled, and gets no prefixes."""
    known = (family for pattern, family in _FAMILIES.items() if re.search(pattern, name.lower()))
    return next(known, Family())
