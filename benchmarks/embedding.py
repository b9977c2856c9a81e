"""The default embedder with a memory, so that all contestants and later runs share its work."""

import hashlib

import numpy as np

from benchmarks.harness import RESULTS
from threadkeep.models.embedders.local import LocalEmbedder

SAVED = RESULTS.parent / "vectors.npz"


class RememberingEmbedder(LocalEmbedder):
    """For measuring quality only: it makes embedding look free."""

    def __enter__(self):
        self._known = {}
        if SAVED.exists():
            with np.load(SAVED) as saved:
                self._known = dict(zip(saved["keys"].tolist(), saved["vectors"], strict=True))
        self._saved = len(self._known)
        return self

    def __exit__(self, *_):
        if len(self._known) > self._saved:
            SAVED.parent.mkdir(parents=True, exist_ok=True)
            np.savez(SAVED, keys=list(self._known), vectors=list(self._known.values()))

    def embed_batch(self, texts, *, query):
        keys = [hashlib.sha1(f"{self.name} {text}".encode()).hexdigest() for text in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._known}
        if new:
            vectors = super().embed_batch(list(new.values()), query=query)
            self._known.update(zip(new, vectors, strict=True))
        return [self._known[key] for key in keys]
