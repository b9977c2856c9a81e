"""Runs an ONNX text model in this process, for the local embedder and the local reranker."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, TypeVar

from threadkeep.errors import ConfigError, EmbedderError
from threadkeep.models.embedders.base import Vectors
from threadkeep.models.embedders.model_files import Recipe
from threadkeep.pacing import computing
from threadkeep.threads import Task, after_fork, current_cancellation

T = TypeVar("T")

_THREADS = min(os.cpu_count() or 1, 4)
# Either is enough work to be worth waking a thread for.
_TEXTS_PER_THREAD, _CHARACTERS_PER_THREAD = 4, 200
# A download takes a while to fail, which not every call should pay for.
_RETRY_SECONDS = 60.0
# No token is this long, so cutting a text here first changes nothing but the time.
_LONGEST_TOKEN = 100


class OnnxModel:
    """A loaded model with its tokenizer. `room` is how many tokens of a document it reads."""

    def __init__(self, recipe: Recipe) -> None:
        # onnxruntime starts its telemetry as it is imported, unless this is set by then.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        self.recipe = recipe
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # With no thread pool of its own, a session still works after `os.fork`.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        try:
            self._session = onnxruntime.InferenceSession(
                str(recipe.weights), options, providers=["CPUExecutionProvider"]
            )
            self._encode, self._encode_pair = _load_tokenizer(str(recipe.tokenizer))
        except Exception as error:  # Neither library has a base class for its errors.
            raise ConfigError(
                f"Cannot load the model in {recipe.tokenizer.parent}: {error}"
            ) from error
        self._inputs = [given.name for given in self._session.get_inputs()]
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = ["sentence_embedding" if "sentence_embedding" in outputs else outputs[0]]
        self.room = recipe.max_tokens - len(self._encode(recipe.document_prefix).ids)
        ends = zip(self._encode("").ids[::-1], self._encode("a").ids[::-1], strict=False)
        self._closing_marks = len([*takewhile(lambda pair: pair[0] == pair[1], ends)])

    def count(self, text: str) -> int:
        return len(self._encode(text, add_special_tokens=False))

    def run(self, text: str, after: str | None = None) -> Vectors:
        """The model's output for `text`, or for the pair of `after` and `text`."""
        import numpy as np

        text = text[: self.recipe.max_tokens * _LONGEST_TOKEN]
        encoded = self._encode(text) if after is None else self._encode_pair(after, text)
        ids = np.array([self._cut(encoded.ids)], np.int64)
        types = np.zeros_like(ids) if after is None else np.array([self._cut(encoded.type_ids)])
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": types,
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        outputs = self._session.run(self._output, {name: given[name] for name in self._inputs})
        output: Vectors = outputs[0][0]
        return output

    def _cut(self, tokens: list[int]) -> list[int]:
        """As many as the model reads, with the marks that close a text still at the end."""
        if len(tokens) <= self.recipe.max_tokens:
            return tokens
        closing = tokens[len(tokens) - self._closing_marks :]
        return tokens[: self.recipe.max_tokens - len(closing)] + closing


def _load_tokenizer(path: str) -> tuple[Callable[..., Any], Callable[[str, str], Any]]:
    """Functions that encode a text and a pair, with no padding and no truncation.

    tokenizers 1.0 changed its API, and transformers and litellm still need the older one.
    """
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_file(path)
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        encode = tokenizer.compile().encode
        return encode, lambda first, second: encode((first, second))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer.encode, tokenizer.encode


class Loader:
    """Loads a model on first use. Loaders with the same `shared_as` share one copy."""

    def __init__(self, find: Callable[[], Recipe], shared_as: str | None) -> None:
        self._find, self._shared_as = find, shared_as
        self._model: OnnxModel | None = None
        self._failure: tuple[float, str] | None = None

    def __call__(self) -> OnnxModel:
        if self._model is None:
            with _loading[0]:
                self._model = self._model or _shared.get(self._shared_as) or self._load()
        return self._model

    def _load(self) -> OnnxModel:
        if self._failure is not None and time.monotonic() < self._failure[0]:
            raise EmbedderError(self._failure[1])
        try:
            model = OnnxModel(self._find())
        except EmbedderError as error:
            self._failure = time.monotonic() + _RETRY_SECONDS, str(error)
            raise
        if self._shared_as is not None:
            _shared[self._shared_as] = model
        return model


def run_each(run: Callable[[str], T], texts: Sequence[str]) -> list[T]:
    """`run` on each text by itself, on several cores.

    A quantised model scales by its whole batch, which would make a result depend on its company.
    One text a run also wastes nothing on padding.
    """
    cancellation = current_cancellation()
    results: list[Any] = [None] * len(texts)
    waiting = iter(list(enumerate(texts)))

    def work() -> None:
        for place, text in waiting:
            cancellation.check()
            with computing():
                results[place] = run(text)

    worth = max(len(texts) // _TEXTS_PER_THREAD, sum(map(len, texts)) // _CHARACTERS_PER_THREAD)
    others = [Task(work) for _ in range(min(_THREADS, len(texts), worth) - 1)]
    try:
        work()
    finally:
        for _ in waiting:
            pass
        for task in others:
            task.result()
    return results


_shared: dict[str | None, OnnxModel] = {}
_loading = [threading.Lock()]
after_fork(lambda: _loading.__setitem__(0, threading.Lock()))
