"""An embedder for tests: instant, repeatable, and with no model."""

import re
import zlib
from collections.abc import Sequence

from threadkeep.arguments import checked
from threadkeep.models.embedders.base import Embedder
from threadkeep.values import check_count


@checked
class HashingEmbedder(Embedder):
    """Texts are alike as far as they share words and parts of words. It knows no meanings."""

    in_process = True

    def __init__(self, dimensions: int = 256) -> None:
        self.dimensions = check_count(dimensions, "dimensions", 1)
        self.name = f"hashing:{dimensions}"

    def embed_batch(self, texts: Sequence[str], *, query: bool) -> Sequence[Sequence[float]]:
        """Make one vector for each text, from hashes of its words."""
        return [self._vector(text) for text in texts]

    def _vector(self, text: str) -> list[float]:
        vector = [0.0] * self.dimensions
        for word in re.findall(r"\w+", text.casefold()):
            marked = f"<{word}>"
            for piece in (word, *(marked[at : at + 4] for at in range(len(marked) - 3))):
                code = zlib.crc32(piece.encode())
                vector[code % self.dimensions] += 1 if code >> 31 else -1
        return vector
