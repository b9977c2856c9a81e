"""What an open store owns, and shares with its views."""

from collections.abc import Mapping
from dataclasses import dataclass

from threadkeep.artifacts import Blobs
from threadkeep.db import Database
from threadkeep.models.prices import Price
from threadkeep.runs.runtime import Runtime
from threadkeep.search import Index
from threadkeep.sessions import history


@dataclass(frozen=True, slots=True)
class Resources:
    db: Database
    runtime: Runtime
    blobs: Blobs
    index: Index
    prices: Mapping[str, Price]

    def close(self) -> None:
        self.runtime.close()
        self.index.close()
        self.blobs.close()
        self.db.close()
        history.evict(self.db)
