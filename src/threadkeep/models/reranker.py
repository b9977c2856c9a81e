"""Rerankers: a cross-encoder in this process, or one behind a `/rerank` endpoint."""

import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from threadkeep.arguments import checked
from threadkeep.errors import ConfigError, ModelError
from threadkeep.models.embedders.model_files import RERANKER, find_recipe
from threadkeep.models.embedders.onnx_model import Loader, run_each
from threadkeep.models.endpoints import Endpoint, check_key, check_url
from threadkeep.models.retries import DEFAULT_RETRIES, Failure, check_retries, with_retries
from threadkeep.models.transport import post
from threadkeep.values import check_seconds, clean_text

_BATCH_SIZE = 1000


@checked
class LocalReranker:
    """An ONNX cross-encoder, by hub name or folder. `reranker="local"` is the default one.

    A download happens once, on first use. `file` picks among the model's ONNX files.
    """

    def __init__(
        self, model: str | os.PathLike[str] = RERANKER, *, file: str | None = None
    ) -> None:
        folder = Path(model).expanduser()
        self._name = str(folder.resolve()) if folder.is_dir() else os.fspath(model)
        shared_as = None if folder.is_dir() or file else self._name
        self._model = Loader(partial(find_recipe, self._name, file), shared_as)

    def __call__(self, query: str, texts: Sequence[str]) -> list[float]:
        """One score from 0 to 1 for each text, in order. Higher is better."""
        model, query = self._model(), clean_text(query, "The query")
        # A long query must leave half of the room to the text.
        query = query[: model.room * 3]
        while model.count(query) > model.room // 2:
            query = query[: len(query) * 3 // 4]

        def score(text: str) -> float:
            logits = model.run(clean_text(text, "A text"), after=query)
            if logits.shape != (1,):
                raise ConfigError(f"{self._name} is not a cross-encoder: it gives no score.")
            return (1 + math.tanh(logits[0] / 2)) / 2

        return run_each(score, texts)


class _Score(Struct):
    index: int
    relevance_score: float


class _Answer(Struct):
    """Voyage calls the list `data`."""

    results: list[_Score] = []
    data: list[_Score] = []


@checked
class HttpReranker:
    """A reranker behind a `/rerank` endpoint, such as Cohere's, Jina's, vLLM's or llama.cpp's.

    Args:
        url: The endpoint, such as "http://localhost:8080/v1/rerank". `/rerank` may be left out.
        model: Sent if given.
        api_key: Sent as a bearer token if given. No variable is read.
        timeout: Seconds for one request.
        retries: As for `ProviderModel`.
    """

    def __init__(
        self,
        url: str,
        model: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 60.0,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        url = check_url(url, "the reranker")
        self._endpoint = Endpoint(
            provider="reranker",
            prefix="reranker",
            model=model or "default",
            url=url,
            key=check_key(api_key, "the reranker"),
        )
        self._path = "" if "/rerank" in urlsplit(url).path else "/rerank"
        self._model = {"model": model} if model else {}
        self._timeout, self._retries = check_seconds(timeout, "timeout"), check_retries(retries)

    def __call__(self, query: str, texts: Sequence[str]) -> list[float]:
        """One score for each text, in order. Higher is better. Raises `ModelError`."""
        query, texts = clean_text(query, "The query"), [clean_text(t, "A text") for t in texts]
        scores: list[float] = []
        try:
            for start in range(0, len(texts), _BATCH_SIZE):
                batch = texts[start : start + _BATCH_SIZE]
                scores += with_retries(partial(self._score, query, batch), self._retries)
        except Failure as failure:
            message = failure.describe(self._endpoint)
            error = ModelError(message, retryable=failure.curable, status=failure.status)
        else:
            return scores
        raise error

    def _score(self, query: str, texts: Sequence[str]) -> list[float]:
        body = {**self._model, "query": query, "documents": texts}
        answer = post(self._endpoint, self._path, body, _Answer, self._timeout)
        rows = sorted(answer.results or answer.data, key=lambda row: row.index)
        if [row.index for row in rows] != [*range(len(texts))]:
            raise Failure("it did not give one score for each text", final=True)
        return [row.relevance_score for row in rows]
