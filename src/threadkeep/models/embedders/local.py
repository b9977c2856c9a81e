"""Runs an ONNX sentence model in this process."""

import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadkeep.errors import ConfigError, EmbedderError
from threadkeep.models.embedders.base import Embedder, Vectors
from threadkeep.models.embedders.model_files import DEFAULT, Pooling, Recipe, find_recipe
from threadkeep.threads import Task, after_fork, current_cancellation

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

_THREADS = min(os.cpu_count() or 1, 4)
_TEXTS_PER_THREAD = 4
# A download takes a while to fail, which not every call should pay for.
_RETRY_SECONDS = 60.0


class LocalEmbedder(Embedder):
    """An ONNX sentence model, by hub name or folder. A download happens once, on first use.

    Pooling and prefixes come from the model's sentence-transformers files, or else from what its
    family is known to need. The arguments override both, and `file` picks among its ONNX files.
    """

    in_process = True

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT,
        *,
        file: str | None = None,
        pooling: Pooling | None = None,
        query_prefix: str | None = None,
        document_prefix: str | None = None,
    ) -> None:
        if pooling not in (None, "mean", "cls", "last"):
            raise ConfigError(f"pooling must be 'mean', 'cls' or 'last', not {pooling!r}.")
        self._source = os.fspath(model)
        folder = Path(self._source).expanduser()
        options = (file, pooling, query_prefix, document_prefix)
        # A folder's content can change under its name, and the same model can move.
        self.identified = not folder.is_dir() and options == (None,) * 4
        self.name = folder.resolve().name if folder.is_dir() else self._source
        self._key = (str(folder.resolve()) if folder.is_dir() else self._source, *options)
        self._loaded: _Model | None = None
        self._failure: tuple[float, str] | None = None

    @property
    def _model(self) -> "_Model":
        if self._loaded is None:
            with _loading[0]:
                self._loaded = self._loaded or _models.get(self._key) or self._load()
        return self._loaded

    def _load(self) -> "_Model":
        if self._failure is not None and time.monotonic() < self._failure[0]:
            raise EmbedderError(self._failure[1])
        try:
            model = _Model(find_recipe(*self._key))
        except EmbedderError as error:
            self._failure = time.monotonic() + _RETRY_SECONDS, str(error)
            raise
        if self.identified:
            _models[self._key] = model
        return model

    @property
    def max_tokens(self) -> int:
        return self._model.room

    @max_tokens.setter
    def max_tokens(self, value: int) -> None:
        raise ConfigError("A local model's max_tokens comes from its files.")

    def load(self) -> None:
        _ = self._model

    def count_tokens(self, text: str) -> int:
        return self._model.count(text)

    def embed_batch(self, texts: Sequence[str], *, query: bool) -> Sequence[Any]:
        # One text a run: a quantised model scales by the whole batch, which would make a vector
        # depend on its company. It also wastes nothing on padding.
        model, cancellation = self._model, current_cancellation()
        vectors: list[Any] = [None] * len(texts)
        waiting = iter(list(enumerate(texts)))

        def work() -> None:
            for place, text in waiting:
                cancellation.check()
                vectors[place] = model.run(text, query)

        others = [Task(work) for _ in range(min(_THREADS, len(texts) // _TEXTS_PER_THREAD) - 1)]
        try:
            work()
        finally:
            for _ in waiting:
                pass
            for task in others:
                task.result()
        return vectors


class _Model:
    def __init__(self, recipe: Recipe) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        self._recipe = recipe
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # With no thread pool of its own, a session still works after `os.fork`.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        try:
            self._session = onnxruntime.InferenceSession(
                str(recipe.weights), options, providers=["CPUExecutionProvider"]
            )
            tokenizer = Tokenizer.from_file(str(recipe.tokenizer))
            tokenizer.padding = tokenizer.truncation = None
            self._tokenizer: CompiledTokenizer = tokenizer.compile()
        except Exception as error:  # Neither library has a base class for its errors.
            raise ConfigError(
                f"Cannot load the embedding model in {recipe.tokenizer.parent}: {error}"
            ) from error
        self._truncation = Truncation(recipe.max_tokens)
        self._inputs = [given.name for given in self._session.get_inputs()]
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = ["sentence_embedding" if "sentence_embedding" in outputs else outputs[0]]
        self.room = recipe.max_tokens - len(self._tokenizer.encode(recipe.document_prefix))

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def run(self, text: str, query: bool) -> Vectors:
        import numpy as np

        recipe = self._recipe
        prefix = recipe.query_prefix if query else recipe.document_prefix
        # No token is this long, so cutting first changes nothing but the time.
        text = prefix + text[: recipe.max_tokens * 100]
        ids = np.array([self._tokenizer.encode(text, truncation=self._truncation).ids], np.int64)
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        states = self._session.run(self._output, {name: given[name] for name in self._inputs})[0][0]
        if states.ndim == 2:
            pooled = {"cls": states[:1], "last": states[-1:], "mean": states}[recipe.pooling]
            states = pooled.mean(axis=0)
        vector: Vectors = states
        return vector


# Stores that name the same hub model share it.
_models: dict[tuple[str | None, ...], _Model] = {}
_loading = [threading.Lock()]
after_fork(lambda: _loading.__setitem__(0, threading.Lock()))
