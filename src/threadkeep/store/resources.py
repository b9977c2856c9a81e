"""What an open store owns, and shares with its views."""

from dataclasses import dataclass

from threadkeep.db import Database
from threadkeep.runs.runtime import Runtime


@dataclass(frozen=True, slots=True)
class Resources:
    db: Database
    runtime: Runtime

    def close(self) -> None:
        self.runtime.close()
        self.db.close()
