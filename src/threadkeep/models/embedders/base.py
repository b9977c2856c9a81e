"""What the search index asks of an embedder, and the adapter for a plain function."""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from threadkeep.aio import resolve
from threadkeep.arguments import checked
from threadkeep.errors import ConfigError, EmbedderError
from threadkeep.threads import current_cancellation

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Vectors: TypeAlias = "NDArray[np.float32]"
EmbedFunction: TypeAlias = Callable[[str], Sequence[float] | Awaitable[Sequence[float]]]


@checked
class Embedder(ABC):
    """Turns text into vectors. To add your own, set `name` and write `embed_batch`."""

    name: str
    """Recorded with the index. It must change whenever the vectors do."""
    identified: bool = True
    """If false the name proves nothing, and the index compares vectors instead."""
    in_process: bool = False
    """If true it cannot hang on a network, so a call needs no watching."""
    batch_size: int = 64
    batch_tokens: int | None = None

    @property
    def max_tokens(self) -> int:
        """The longest text that is embedded whole."""
        return self._max_tokens

    @max_tokens.setter
    def max_tokens(self, value: int) -> None:
        self._max_tokens = value

    _max_tokens: int = 512

    @abstractmethod
    def embed_batch(self, texts: Sequence[str], *, query: bool) -> Sequence[Sequence[float]]:
        """One vector for each text, in order. None may depend on the other texts."""

    def count_tokens(self, text: str) -> int:
        """An estimate that errs on the high side, for embedders with no tokenizer at hand."""
        return len(text.encode(errors="replace")) // 3 + 1

    def load(self) -> None:  # noqa: B027 - optional
        """Do any slow set-up now, such as a download."""

    def close(self) -> None:  # noqa: B027 - optional
        """Release what the embedder holds."""

    def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """A matrix with a unit vector for each text, or zeros where the model gave zeros."""
        import numpy as np

        rows: list[Sequence[float]] = []
        try:
            for batch in self._batches(texts):
                current_cancellation().check()
                answer = self.embed_batch(batch, query=query)
                if len(answer) != len(batch):
                    raise ValueError(f"it gave {len(answer)} vectors for {len(batch)} texts")
                rows.extend(answer)
        except (EmbedderError, ConfigError):
            raise
        except Exception as error:
            raise EmbedderError(
                f"The embedder {self.name} failed: {type(error).__name__}: {error}"
            ) from error
        try:
            return unit_vectors(rows) if rows else np.empty((0, 0), np.float32)
        except ValueError as error:
            raise EmbedderError(f"The embedder {self.name} gave a bad answer: {error}.") from None

    def _batches(self, texts: Sequence[str]) -> Iterator[Sequence[str]]:
        start = tokens = 0
        for end, text in enumerate(texts):
            cost = self.count_tokens(text) if self.batch_tokens else 0
            full = end - start == self.batch_size or tokens + cost > (self.batch_tokens or 0)
            if full and end > start:
                yield texts[start:end]
                start, tokens = end, 0
            tokens += cost
        if texts:
            yield texts[start:]


def unit_vectors(rows: object) -> Vectors:
    """Check a matrix and scale its rows to length 1. Raises ValueError."""
    import numpy as np

    try:
        matrix = np.asarray(rows, dtype=np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError("a vector must be a flat list of numbers, always of one length")
    lengths = np.sqrt(np.vecdot(matrix, matrix))
    if not all(map(math.isfinite, lengths.tolist())):
        raise ValueError("a vector holds NaN or infinity")
    unit: Vectors = (matrix / np.maximum(lengths, 1e-300)[:, None]).astype(np.float32)
    return unit


class FunctionEmbedder(Embedder):
    """A function, sync or async, from one text to its vector."""

    identified = False

    def __init__(self, function: EmbedFunction) -> None:
        self._function = function
        self.name = f"function:{getattr(function, '__name__', type(function).__name__)}"

    def embed_batch(self, texts: Sequence[str], *, query: bool) -> Sequence[Sequence[float]]:
        vectors: list[Sequence[float]] = []
        for text in texts:
            current_cancellation().check()
            vectors.append(resolve(self._function(text)))
        return vectors
