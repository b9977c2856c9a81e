"""The default embedder with a memory, so that all contestants and later runs share its work."""

import hashlib
import sqlite3
import threading

import numpy as np

from benchmarks.harness import cached_folder
from threadkeep import LocalEmbedder


class RememberingEmbedder(LocalEmbedder):
    """Never for a figure that times embedding: it makes that look free."""

    def __init__(self):
        super().__init__()
        probe = super().embed_batch(["Another model gives another vector."], query=False)[0]
        path = cached_folder("vectors", probe.round(2).tolist()) / "vectors.db"
        self._saved = sqlite3.connect(path, timeout=120, check_same_thread=False)
        self._saved.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)"
        )
        self._saving = threading.Lock()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._saved.close()

    def embed_batch(self, texts, *, query):
        keys = [hashlib.md5(text.encode(errors="replace")).digest() for text in texts]
        select = "SELECT key, vector FROM vectors WHERE key = ?"
        with self._saving:
            known = dict(row for key in keys for row in self._saved.execute(select, [key]))
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
            vectors = super().embed_batch(list(new.values()), query=query)
            made = [(key, v.astype("f2").tobytes()) for key, v in zip(new, vectors, strict=True)]
            with self._saving, self._saved:
                self._saved.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", made)
            known.update(made)
        return [np.frombuffer(known[key], "f2").astype("f4") for key in keys]
