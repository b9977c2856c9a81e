"""Embedders behind an API: OpenAI's and those like it, Gemini's, and Titan on Bedrock."""

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from threadkeep.arguments import checked
from threadkeep.errors import ConfigError, EmbedderError
from threadkeep.extras import needs_extra
from threadkeep.models.embedders.base import Embedder
from threadkeep.models.embedders.families import family_of
from threadkeep.models.endpoints import find_endpoint
from threadkeep.models.retries import DEFAULT_RETRIES, Failure, check_retries, with_retries
from threadkeep.models.transport import decode, post
from threadkeep.threads import Task
from threadkeep.values import check_seconds, clean_text

Vector = Sequence[float]

_DIMENSIONS = re.compile(r"@(\d+)(?=@|$)")
_TOO_LONG = re.compile(
    r"context length|context size|too many (input )?tokens|tokens per request|too large|maxLength"
    r"|batch size|maximum (input length|request size|allowed token)|must have less than",
    re.IGNORECASE,
)
_NO_SUCH_MODEL = re.compile(
    r"(invalid|unknown|no such) model|model.{0,80}(is invalid|not found|not exist)"
    r"|not support embeddings",
    re.IGNORECASE,
)


class _Limits(Struct, frozen=True):
    batch_size: int
    batch_tokens: int | None
    max_tokens: int


# OpenAI takes 300,000 tokens a request and 8,192 a text. Our counts are estimates, so stay below.
_OPENAI = _Limits(2048, 200_000, 8000)
_GEMINI = _Limits(100, None, 2000)
# Titan takes one text a call, so its batch is that many calls at once.
_TITAN = _Limits(8, None, 8000)
_UNKNOWN = _Limits(32, None, 512)


class _OpenAIAnswer(Struct):
    class Row(Struct):
        index: int
        embedding: list[float]

    class Counts(Struct):
        prompt_tokens: int | None = None
        total_tokens: int | None = None

    data: list[Row]
    usage: Counts | None = None


class _GeminiAnswer(Struct):
    class Row(Struct):
        values: list[float]

    embeddings: list[Row]


class _TitanAnswer(Struct, rename="camel"):
    embedding: list[float]
    input_text_token_count: int | None = None


@checked
class RemoteEmbedder(Embedder):
    """A provider's embedding model, with options. Making one uses no network.

    Args:
        name: Such as "openai:text-embedding-3-small", or "openai-compatible:MODEL@URL".
        dimensions: Asks for shorter vectors. It is sent only if given.
        max_tokens: The longest text that the model reads. 512 for a server of unknown make.
        batch_size: The most texts in one request.
        query_prefix: Goes before each query. By default, what the model's family needs.
        document_prefix: The same for stored texts.
        timeout: Seconds for one request.

    `base_url`, `api_key`, `region` and `retries` are those of `ProviderModel`.
    """

    def __init__(
        self,
        name: str,
        *,
        dimensions: int | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        region: str | None = None,
        max_tokens: int | None = None,
        batch_size: int | None = None,
        query_prefix: str | None = None,
        document_prefix: str | None = None,
        timeout: float = 60.0,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        self._endpoint = endpoint = find_endpoint(name, base_url, api_key, region)
        sizes = {"dimensions": dimensions, "max_tokens": max_tokens, "batch_size": batch_size}
        for option, value in sizes.items():
            if value is not None and value < 1:
                raise ConfigError(f"{option} must be a whole number above 0, not {value!r}.")
        match endpoint.provider:
            case "anthropic":
                raise ConfigError("Anthropic has no embedding models. Choose another embedder.")
            case "bedrock":
                if "titan-embed" not in endpoint.model:
                    raise ConfigError(
                        f"{endpoint.name} is not a Titan embedding model, the only kind supported "
                        "on Bedrock. Try bedrock:amazon.titan-embed-text-v2:0."
                    )
                with needs_extra("bedrock", endpoint.name):
                    import boto3  # noqa: F401
                limits, self._request = _TITAN, self._titan
            case "gemini":
                limits, self._request = _GEMINI, self._gemini
            case _:
                known = endpoint.provider == "openai" and endpoint.official
                known |= endpoint.model.startswith(("text-embedding-3", "text-embedding-ada"))
                limits, self._request = _OPENAI if known else _UNKNOWN, self._openai
        self.name = f"{endpoint.provider}:{endpoint.model}" + (f"@{dimensions}" * bool(dimensions))
        # Such a server may answer to any name, with whichever model it has loaded.
        self.identified = limits is not _UNKNOWN and document_prefix is None
        family = family_of(endpoint.model)
        self._query_prefix = family.query_prefix if query_prefix is None else query_prefix
        self._document_prefix = (
            family.document_prefix if document_prefix is None else document_prefix
        )
        self.batch_size = batch_size or limits.batch_size
        self.batch_tokens = limits.batch_tokens
        self.max_tokens = max_tokens or limits.max_tokens
        self._dimensions, self._timeout = dimensions, check_seconds(timeout, "timeout")
        self._retries = check_retries(retries)
        self._tokens, self._counted, self._answered = 0, True, False
        self._bedrock: dict[int, Any] = {}

    def __repr__(self) -> str:
        return f"RemoteEmbedder({self.name!r})"

    @property
    def tokens_used(self) -> int | None:
        """The input tokens that the provider reported. None once an answer has left them out."""
        return self._tokens if self._counted else None

    def embed_batch(self, texts: Sequence[str], *, query: bool) -> Sequence[Vector]:
        # The APIs refuse an empty string.
        """Make one vector for each text, by asking the provider."""
        sendable = [clean_text(text, "A text") if text.strip() else "(empty)" for text in texts]
        try:
            vectors = self._embed(sendable, query)
        except Failure as failure:
            # A search goes on with keywords while an embedder is down, but not if there is none.
            missing = not self._answered and _no_such_model(failure)
            error = (ConfigError if missing else EmbedderError)(failure.describe(self._endpoint))
        else:
            self._answered = True
            return vectors
        raise error

    def _embed(self, texts: Sequence[str], query: bool) -> list[Vector]:
        """Token counts are estimates. What proves too long is halved, so that none is cut off."""
        if self._request == self._titan and len(texts) > 1:
            return self._embed_apart(texts, query)

        prefix = self._query_prefix if query else self._document_prefix

        def attempt() -> list[Vector]:
            try:
                return self._request([prefix + text for text in texts], query)
            except Failure as failure:
                failure.final |= _too_long(failure)
                raise

        try:
            vectors = with_retries(attempt, self._retries)
        except Failure as failure:
            if not _too_long(failure) or (len(texts) == 1 and len(texts[0]) < 64):
                raise
            if half := len(texts) // 2:
                return self._embed(texts[:half], query) + self._embed(texts[half:], query)
            half = len(texts[0]) // 2
            first, second = self._embed([texts[0][:half], texts[0][half:]], query)
            return [[(a + b) / 2 for a, b in zip(first, second, strict=True)]]
        if self._dimensions and any(len(vector) != self._dimensions for vector in vectors):
            raise EmbedderError(f"{self.name} did not give the dimensions that were asked for.")
        return vectors

    def _embed_apart(self, texts: Sequence[str], query: bool) -> list[Vector]:
        self._bedrock_client()
        tasks = [Task(partial(self._embed, [text], query)) for text in texts]
        try:
            return [task.result()[0] for task in tasks]
        finally:
            for task in tasks:
                task.cancellation.request()

    def _openai(self, texts: Sequence[str], query: bool) -> list[Vector]:
        body = {"model": self._endpoint.model, "input": texts, **self._size("dimensions")}
        answer = post(self._endpoint, "/embeddings", body, _OpenAIAnswer, self._timeout)
        rows = sorted(answer.data, key=lambda row: row.index)
        if [row.index for row in rows] != [*range(len(texts))]:
            raise Failure("it did not give one vector for each text", final=True)
        usage = answer.usage
        self._count(usage.prompt_tokens or usage.total_tokens if usage else None)
        return [row.embedding for row in rows]

    def _gemini(self, texts: Sequence[str], query: bool) -> list[Vector]:
        model = "models/" + self._endpoint.model.removeprefix("models/")
        common = {"model": model, **self._size("outputDimensionality")}
        if not family_of(model).query_prefix:  # Later models read their task from the text.
            common["taskType"] = "RETRIEVAL_QUERY" if query else "RETRIEVAL_DOCUMENT"
        body = {"requests": [{**common, "content": {"parts": [{"text": text}]}} for text in texts]}
        path = f"/v1beta/{model}:batchEmbedContents"
        answer = post(self._endpoint, path, body, _GeminiAnswer, self._timeout)
        self._count(None)
        return [row.values for row in answer.embeddings]

    def _titan(self, texts: Sequence[str], query: bool) -> list[Vector]:
        from threadkeep.models import aws

        body = msgspec.json.encode({"inputText": texts[0], **self._size("dimensions")})
        with aws.failures():
            reply = self._bedrock_client().invoke_model(modelId=self._endpoint.model, body=body)
            answer = decode(reply["body"].read(), _TitanAnswer)
        self._count(answer.input_text_token_count)
        return [answer.embedding]

    def _bedrock_client(self) -> Any:
        from threadkeep.models import aws

        if (process := os.getpid()) not in self._bedrock:
            with aws.failures():
                self._bedrock[process] = aws.bedrock_client(self._endpoint, self._timeout)
        return self._bedrock[process]

    def _size(self, field: str) -> dict[str, int]:
        return {field: self._dimensions} if self._dimensions else {}

    def _count(self, tokens: int | None) -> None:
        if tokens is None:
            self._counted = False
        else:
            self._tokens += tokens


def remote_embedder(spec: str) -> Embedder:
    """The embedder for `provider:model`, which `@DIMENSIONS` and then `@URL` may follow."""
    found = _DIMENSIONS.search(spec)
    return RemoteEmbedder(_DIMENSIONS.sub("", spec, 1), dimensions=int(found[1]) if found else None)


def _too_long(failure: Failure) -> bool:
    # llama.cpp answers 500 to a text that is longer than its batch.
    return failure.status == 413 or (
        failure.status in (400, 422, 500) and bool(_TOO_LONG.search(failure.detail))
    )


def _no_such_model(failure: Failure) -> bool:
    return failure.status == 404 or bool(failure.status and _NO_SUCH_MODEL.search(failure.detail))
