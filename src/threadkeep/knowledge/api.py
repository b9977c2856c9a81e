"""The documents of an app or of one user, as their program sees them."""

import os
from collections.abc import Callable, Sequence
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Literal, Unpack

import msgspec

from threadkeep import limits
from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.errors import InvalidInputError
from threadkeep.hits import Hits
from threadkeep.knowledge import documents, files, project_files
from threadkeep.knowledge.drafts import DEFAULT_NAMESPACE, AddOptions, Draft, Options
from threadkeep.knowledge.ingest import Ingest
from threadkeep.knowledge.records import Document, IngestProgress, IngestReport, Receipt
from threadkeep.knowledge.search import RERANKED, Reranker, check_reranker, document_filter, rerank
from threadkeep.knowledge.writer import Writer
from threadkeep.pages import Page
from threadkeep.parsers import Parsed
from threadkeep.scope import Scope, check_id
from threadkeep.search import Index, owners
from threadkeep.sessions import history
from threadkeep.values import Json, check_count, clean_text

_ONE_DOCUMENT_ONLY = ("source_uri", "title", "expected_version", "command_id")


@checked
class Knowledge:
    """Documents, kept in versions and searched by chunk.

    Every way to add one takes these options:
        namespace: Keeps ids apart, and can narrow a search. Defaults to "default".
        metadata: JSON to filter by. It is laid over a Markdown file's front matter.
        expires_at: From this time on, the document is not found.
        source_uri, title: What citations show. A file has its own.
        expected_version: Fail with `ConflictError` unless this is the stored one. 0 means none.
        command_id: Makes the call take effect once. Repeating it returns the first receipt.
        wait: False returns before the chunks are embedded.
    """

    def __init__(self, index: Index, scope: Scope, forget_answers: Callable[[str], None]) -> None:
        self._index, self._scope, self._forget_answers = index, scope, forget_answers

    def add(
        self,
        path: str | os.PathLike[str],
        *,
        id: str | None = None,
        sync: bool = False,
        project: str | os.PathLike[str] | None = None,
        password: str | None = None,
        progress: Callable[[IngestProgress], object] | None = None,
        **options: Unpack[AddOptions],
    ) -> IngestReport:
        """Add a file, or the files under a folder. What is unchanged is left as it is.

        A bad file raises `DocumentError`. In a folder, it is listed in the report's `failed`, or
        in `skipped` if it is a picture with no text, a font or a recording.

        Args:
            id: Defaults to the absolute path at which it was first added: a new release of it in
                another place is recognised. For a folder, it is the folder's part of each id.
            sync: Also delete the documents whose files have left the folder.
            project: The folder of a program that adds this path at each start. A document that
                was deleted or replaced meanwhile then stays so, until its file changes.
            password: Opens encrypted PDFs and zips. It is not stored.
        """
        checked, place = Options.check(options), files.locate(path)
        name = None if id is None else check_id(id, "document id")
        home = None if project is None else files.locate(project)
        given = os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111
        ingest = Ingest(self._writer(checked), checked, password, home, Path(given), progress)
        if not place.is_dir():
            # A link's own name says what type it is: its target's may be a bare hash.
            return ingest.file(place, str(place) if place.suffix else given, name)
        for option in _ONE_DOCUMENT_ONLY:
            if options.get(option) is not None:
                raise InvalidInputError(f"{option} is for one document, and {place} is a folder.")
        return ingest.folder(place, name, sync)

    def add_bytes(
        self,
        data: bytes,
        *,
        filename: str,
        id: str | None = None,
        password: str | None = None,
        **options: Unpack[AddOptions],
    ) -> Receipt:
        """Add a file's content. `filename` says what type it is, and is the default `id`.

        If one of a project's files has that name, this is a new version of its document.
        """
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidInputError(f"data must be bytes, not {type(data).__name__}.")
        check_id(filename, "file name")
        checked = Options.check(options)
        if id is None:
            with self._index.db.read() as tx:
                id = project_files.id_for_upload(tx, self._scope, checked.namespace, filename)
        name = check_id(id, "document id")
        return self._save(files.bytes_draft(bytes(data), filename, name, checked, password))

    def add_text(
        self, text: str, *, id: str | None = None, **options: Unpack[AddOptions]
    ) -> Receipt:
        """Add text or Markdown, exactly as it is. With no `id`, it is named after its digest."""
        text, checked = clean_text(text), Options.check(options)
        limits.check("The text", len(text), limits.DOCUMENT_CHARACTERS, "characters")
        digest = sha256(text.encode()).hexdigest()
        name = f"text-{digest[:24]}" if id is None else check_id(id, "document id")
        fingerprint = checked.fingerprint(digest)
        return self._save(Draft(name, checked, fingerprint, lambda: Parsed(text), len(text)))

    def search(
        self,
        query: str,
        k: int = 10,
        *,
        mode: Literal["hybrid", "keyword", "vector"] = "hybrid",
        fusion: Literal["score", "rank"] = "score",
        namespace: str | Sequence[str] | None = None,
        ids: str | Sequence[str] | None = None,
        where: dict[str, Json] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        shared: bool = False,
        groups: bool | Sequence[str] = True,
        min_relevance: float = 0.0,
        reranker: Reranker | None = None,
        vector: Sequence[float] | None = None,
        max_characters: int | None = None,
        max_candidates: int | None = None,
        explain: bool = False,
    ) -> Hits:
        """The `k` best chunks of the current, unexpired documents. Filters apply first.

        Args:
            fusion: How "hybrid" joins keywords and vectors: by "score", or by reciprocal "rank".
            namespace, ids: Search only these. The default is all.
            where: A filter on metadata, such as `{"product": "export", "year": {"$gte": 2024}}`.
            since, until: When the version was stored.
            shared: For a user, search the app's documents too.
            groups: Which of a user's groups to search: all, none, or those with these ids.
            min_relevance: From 0 to 1. An agent's recall uses 0.5.
            reranker: Reorders the best 30 or `3 * k` hits, and its scores replace theirs.
            vector: The query's embedding, if you have it.
            max_characters, max_candidates: Bound the text returned and the chunks scanned.
            explain: Fill each hit's `explanation`.
        """
        check_reranker(reranker)
        wider = min(max(RERANKED, 3 * check_count(k, "k")), max(k, limits.SEARCH_RESULTS))
        with self._index.db.read() as tx:
            scopes = owners.readable(tx, self._scope, groups=groups, shared=shared)
        hits = self._index.search(
            [documents.collection(scope) for scope in scopes],
            query,
            k=k if reranker is None else wider,
            filter=document_filter(namespace, ids, where, since, until),
            mode=mode,
            fusion=fusion,
            vector=vector,
            min_relevance=min_relevance,
            max_characters=max_characters,
            max_candidates=max_candidates,
            explain=explain,
        )
        if reranker is not None:
            best = rerank(reranker, query, hits)[:k]
            hits[:] = [msgspec.structs.replace(hits[place], score=score) for score, place in best]
        return hits

    def get(
        self, id: str, version: int | None = None, *, namespace: str = DEFAULT_NAMESPACE
    ) -> Document | None:
        """A document with its text. A given `version` is found also after a delete."""
        if version is not None:
            check_count(version, "version", 1)
        with self._index.db.read() as tx:
            return documents.get(tx, self._scope, *_checked(namespace, id), version)

    def versions(self, id: str, *, namespace: str = DEFAULT_NAMESPACE) -> list[Document]:
        """Every version of a document, oldest first."""
        with self._index.db.read() as tx:
            return documents.versions(tx, self._scope, *_checked(namespace, id))

    def list(
        self, *, namespace: str | None = None, limit: int | None = None, after: str | None = None
    ) -> Page[Document]:
        """The documents in order of id, expired ones too. The default is every namespace."""
        if namespace is not None:
            check_id(namespace, "namespace")
        with self._index.db.read() as tx:
            return documents.list_documents(tx, self._scope, namespace, limit, after)

    def delete(
        self, id: str, *, namespace: str = DEFAULT_NAMESPACE, expected_version: int | None = None
    ) -> bool:
        """Take a document out of search and listings. Old runs still resolve their citations."""
        namespace, name = _checked(namespace, id)
        with self._index.db.write() as tx:
            documents.lock(tx, self._scope)
            stored = documents.find_one(tx, self._scope, namespace, name)
            documents.check_version(name, stored, expected_version)
            if stored is None or stored.deleted:
                return False
            documents.delete(tx, self._scope, [stored])
            project_files.overrule(tx, self._scope, stored)
        return True

    def erase(self, id: str, *, namespace: str = DEFAULT_NAMESPACE) -> bool:
        """Remove every version of a document for good, also from old runs and the files."""
        namespace, name = _checked(namespace, id)
        with self._index.db.read() as tx:
            stored = documents.find_one(tx, self._scope, namespace, name)
        if stored:  # It needs the words, so it comes first.
            self._forget_answers(documents.ref_prefix(self._scope, stored))
        with self._index.db.write() as tx:
            documents.lock(tx, self._scope)
            if stored := documents.find_one(tx, self._scope, namespace, name):
                documents.erase(tx, self._scope, stored)
                tx.owe_scrub()
                project_files.overrule(tx, self._scope, stored)
        history.evict()  # Any session may have quoted it.
        self._index.db.scrub(if_owed=True)  # Also if an earlier call died here.
        return stored is not None

    aadd = awaitable(add)
    aadd_bytes = awaitable(add_bytes)
    aadd_text = awaitable(add_text)
    asearch = awaitable(search)
    aget = awaitable(get)
    aversions = awaitable(versions)
    alist = awaitable(list)
    adelete = awaitable(delete)
    aerase = awaitable(erase)

    def _writer(self, options: Options) -> Writer:
        return Writer(self._index, self._scope, options.namespace)

    def _save(self, draft: Draft) -> Receipt:
        writer = self._writer(draft.options)
        [receipt] = writer.save([draft])
        writer.embed(draft.options.wait)
        return receipt


def _checked(namespace: str, name: str) -> tuple[str, str]:
    return check_id(namespace, "namespace"), check_id(name, "document id")
