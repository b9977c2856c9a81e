"""Reads recorded references again. Search is imported only once there is one to read."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from threadkeep.hits import Hit
from threadkeep.scope import Scope

if TYPE_CHECKING:
    from threadkeep.search import Index


class References(Struct, frozen=True):
    """Those of one scope. With no store, `index` gives None."""

    index: Callable[[], "Index | None"]
    scope: Scope

    def resolve(self, refs: Sequence[str], current: bool = False) -> list[Hit | None]:
        """None for each that is erased or, with `current`, that no longer holds."""
        if not refs:
            return []
        from threadkeep.context.evidence import resolve_refs

        return resolve_refs(self.index(), self.scope, refs, current=current)
